"""Work that hundreds of tiny releases would repeat is done once in the tests' process, or left to a few of them.

A remembered chart or verdict is the real one, for exactly the same input. Commands that a test starts as processes
take no shortcut.
"""

import json
import os
from contextlib import contextmanager

import filelock
import pytest
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from tallyveil.expectations import suite
from tallyveil.report import release
from tallyveil.runtime.compiled import is_kept


def remembered_chart(draw):
    drawn = {}

    def chart(facts):
        if (key := json.dumps(facts)) not in drawn:
            drawn[key] = draw(facts)
        return drawn[key]

    return chart


def remembered_verdicts(validate):
    """Each expectation is of one column, so those that share their terms and their values share their verdicts."""
    judged = {}

    def verdicts(expectations, table):
        groups, found = {}, {}
        for each in expectations:
            terms = json.dumps([each["type"], each["kwargs"] | {"column": None}])
            groups.setdefault(terms, []).append(each)
        for group in groups.values():
            key = json.dumps(group), table.filter([each["kwargs"].get("column") for each in group]).to_csv()
            if key not in judged:
                judged[key] = validate(group, table)
            found |= judged[key]
        return found

    return verdicts


def compiled_in_turn(compile_, locks):
    """A worker waits for a kernel that another is compiling, and then finds it in the cache.

    A kernel's lock is taken before its callees', so no two workers wait for each other.
    """

    def in_turn(kernel, signature):
        if not is_kept(kernel):
            return compile_(kernel, signature)
        with global_compiler_lock, filelock.FileLock(locks / f"{kernel.py_func.__qualname__}.lock", is_singleton=True):
            return compile_(kernel, signature)

    return in_turn


CHARTS = {name: remembered_chart(getattr(release, name)) for name in ("_budget_chart", "_family_chart")}


@contextmanager
def charts(drawn):
    """Draw the charts of a release's report, or leave them blank, which saves a fifth of a tiny release's time."""
    with pytest.MonkeyPatch.context() as patch:
        for name, chart in CHARTS.items():
            patch.setattr(release, name, chart if drawn else lambda facts: "")
        yield


def compile_in_turn(patch, shared):
    """`shared` is a folder that all the workers of a run have."""
    patch.setattr(Dispatcher, "compile", compiled_in_turn(Dispatcher.compile, shared))


def take(patch):
    patch.setattr(suite, "_validate", remembered_verdicts(suite._validate))
    patch.setattr(os, "fsync", os.fstat)  # only a power cut could tell, and a closed file still fails
