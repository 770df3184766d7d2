"""After installing, compile the largest kernels side by side, while the command starts."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tallyveil.cli.terminal import say
from tallyveil.engines import engine_of
from tallyveil.runtime.compiled import is_cached, is_kept
from tallyveil.runtime.workers import Progress, start_helper
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification


@contextmanager
def compiling(specification: Specification, options: Options) -> Iterator[Callable[[Progress], None]]:
    """Gives the function that waits for them. A kernel that is left out, or fails, compiles when it is first called."""
    needed = engine_of(specification.persons, options.estimator).rehearsals(options)
    missing = {kernel: run for kernel, run in needed.items() if not is_cached(kernel)}
    if missing:
        again = "Later releases skip this." if all(map(is_kept, missing)) else "Set NUMBA_CACHE_DIR to keep the result."
        say(f"Compiling for this machine, which adds up to a minute. {again}")
    context = multiprocessing.get_context("spawn")
    processes = [
        context.Process(target=_rehearse, args=(run,), daemon=True)
        for kernel, run in missing.items()
        if run and is_kept(kernel)
    ]

    def wait(progress: Progress) -> None:
        for process in processes:
            progress("compile", 0, 1)
            process.join()
        if processes:
            progress("compile", 1, 1)

    for process in processes:
        process.start()
    try:
        yield wait
    finally:
        for process in processes:
            process.terminate()
            process.join()


def _rehearse(run: Callable[[], None]) -> None:
    start_helper()
    run()
