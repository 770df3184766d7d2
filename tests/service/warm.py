"""`tallyveil`, with served runs that are forked from a process which has already made a release.

Prefect starts each run in a new interpreter, and loading the libraries is most of a tiny release's time. Here each run
is still a process of its own, under the real runner. `Office.start(warm=False)` gives the command as it is installed.
"""

import gc
import multiprocessing
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import tallyveil
from tallyveil.cli import main

real_context = multiprocessing.get_context


def context(method=None):
    """The web server is started before the flows are loaded, and stays as it is."""
    return real_context("forkserver" if "tallyveil.flows.service" in sys.modules else method)


def warm_up():
    from service.series import deliver, write_register

    gc.disable()
    import_module("tallyveil.flows.service")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        deliver(folder / "persons.csv", 20)
        config = write_register(folder, persons="persons.csv")
        tallyveil.release(config, folder / "out", seed=1, home=folder / "workspace", say=lambda message: None)
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["service.warm"])
    multiprocessing.get_context = context
    main()
elif __name__ == "service.warm":  # as the fork server imports it
    warm_up()
