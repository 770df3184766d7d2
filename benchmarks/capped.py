"""Run jobs in a process of their own, and stop any that passes a cap on time or memory."""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

GIB = 1 << 30


@dataclass(frozen=True)
class Outcome:
    """`result` is None where `fault` says why there is none."""

    result: Any
    fault: str
    seconds: float
    gib: float


class Capped:
    """The process is kept between jobs, so that imports and compiled code are loaded once."""

    def __init__(self, seconds: float, gib: float) -> None:
        self.seconds, self.gib = seconds, gib
        self._start()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Outcome:
        self._pipe.send((function, arguments))
        start, peak, watched = time.monotonic(), 0.0, psutil.Process(self._process.pid)
        while not self._pipe.poll(0.05):
            peak = max(peak, watched.memory_info().rss / GIB)
            if peak > self.gib or time.monotonic() - start > self.seconds:
                return self._restart("too much memory" if peak > self.gib else "too slow", start, peak)
        try:
            return Outcome(*self._pipe.recv(), time.monotonic() - start, peak)
        except EOFError:
            return self._restart("the process died", start, peak)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _restart(self, fault: str, start: float, peak: float) -> Outcome:
        self._process.kill()
        self._start()
        return Outcome(None, fault, time.monotonic() - start, peak)


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((function(*arguments), ""))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {error}"))
