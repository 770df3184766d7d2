"""A release for another process to run through `runpy`. It can wait after the nth call of one function."""

from importlib import import_module
from itertools import count

import tallyveil


def run(config, out, home, pause, pipe, constants):
    for (module, name), value in constants.items():
        setattr(import_module(module), name, value)
    if pause:
        module, name, call = pause
        function, calls = getattr(import_module(module), name), count(1)

        def paused(*arguments, **options):
            result = function(*arguments, **options)
            if next(calls) == call:
                pipe.send("paused")
                pipe.recv()
            return result

        setattr(import_module(module), name, paused)
    tallyveil.release(config, out, home=home, say=pipe.send)


run(**globals()["arguments"])
