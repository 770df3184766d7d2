"""Load Great Expectations on another core while a command does its work, and let it judge there."""

import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from tallyveil.runtime.workers import cores, start_helper


@contextmanager
def judging_aside() -> Iterator[None]:
    """Enter it before the command's own imports. If the other process fails, the suite is run in this one."""
    if cores() == 1 or "great_expectations" in sys.modules:
        yield
        return
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_judge, args=(theirs,), daemon=True)
    with theirs:
        process.start()
    from tallyveil.expectations.suite import ASIDE

    def ask(*question: Any) -> Any:
        with suppress(EOFError, OSError):
            ours.send(question)
            return ours.recv()
        return None

    token = ASIDE.set(ask)
    try:
        yield
    finally:
        ASIDE.reset(token)
        process.kill()
        process.join()
        ours.close()


def _judge(pipe: Connection) -> None:
    start_helper()
    # The library takes this for SQLAlchemy not being installed. It would import it, and the suites judge data frames.
    sys.modules["sqlalchemy"] = None  # type: ignore[assignment]
    with pipe, suppress(Exception):  # the command then meets the same error, and knows where its text may go
        from tqdm import tqdm  # type: ignore[import-untyped]

        from tallyveil.expectations.suite import load_library, run_suite

        tqdm.set_lock(threading.RLock())  # the library's progress bars would take a semaphore, which a kill leaks
        load_library()
        while True:
            pipe.send(run_suite(*pipe.recv()))
