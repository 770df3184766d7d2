"""Run a Great Expectations suite on a check table, without the library's false passes.

DuckDB reduces the data to a check table, and the suite judges that table. A misspelt expectation, an empty
suite, an empty table, a null and an error inside the library would each pass unnoticed; here each fails.
"""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from importlib.resources import files
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Check:
    """One expectation's verdict. It quotes no value from the table."""

    name: str
    rule: str
    passed: bool
    error: str = ""


# Runs a suite in another process that has loaded the library, or gives None if that process has failed.
ASIDE: ContextVar[Callable[..., list[Check] | None]] = ContextVar("aside", default=lambda expectations, table: None)


def load_suite(name: str) -> list[dict[str, Any]]:
    """The expectations of `name`.json. Each has a `meta` with the check's `name` and its `rule` in words.

    The file states an expectation once for all its `rules`. Each judges the column of its name, or that in `columns`.
    """
    return [
        {
            "type": group["type"],
            "kwargs": {"column": group.get("columns", {}).get(check, check), **group["kwargs"]},
            "meta": {"name": check, "rule": rule},
        }
        for group in json.loads(files(__package__).joinpath(f"{name}.json").read_bytes())
        for check, rule in group["rules"].items()
    ]


def run_suite(expectations: list[dict[str, Any]], table: pd.DataFrame) -> list[Check]:
    """One verdict for each expectation, in order."""
    if not expectations:
        return [Check("suite", "The suite has checks.", False, "the suite is empty")]
    if judged := ASIDE.get()(expectations, table):
        return judged
    results = _validate(expectations, table) if len(table) else {}
    checks = []
    for expectation in expectations:
        name, column = expectation["meta"]["name"], expectation["kwargs"].get("column")
        if not len(table):
            error = "there was nothing to check"
        elif name not in results:
            error = "the check did not run"
        elif column is not None and (column not in table or table[column].isna().any()):
            error = "the check has no value to judge"
        else:
            error = ""
        checks.append(Check(name, expectation["meta"]["rule"], not error and results[name], error))
    return checks


def load_library() -> None:
    """Import Great Expectations, with its telemetry off. That takes seconds, so it can be done while waiting."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    import_module("great_expectations")


def _validate(expectations: list[dict[str, Any]], table: pd.DataFrame) -> dict[str, bool]:
    """Rules that share an expectation are judged at once, as rows of one column: the library's cost is by the call."""
    load_library()
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("checks").add_dataframe_asset("checks")
    source, alike = asset.add_batch_definition_whole_dataframe("checks"), defaultdict(list)
    for each in expectations:
        alike[json.dumps({"type": each["type"], "kwargs": each["kwargs"] | {"column": "value"}})].append(each)
    verdicts: dict[str, bool] = {}
    for shared, rules in alike.items():
        values = table.reindex(columns=[rule["kwargs"]["column"] for rule in rules]).to_numpy().ravel()
        names = [rule["meta"]["name"] for rule in rules] * len(table)
        batch = source.get_batch({"dataframe": pd.DataFrame({"value": values})})
        suite = gx.ExpectationSuite(name="checks", expectations=[json.loads(shared)])
        for result in batch.validate(suite, result_format="COMPLETE").results:
            # A failure that names no row, as an error inside the library does, fails them all.
            failed = result.result.get("unexpected_index_list") or (() if result.success is True else range(len(names)))
            for row, name in enumerate(names):
                verdicts[name] = verdicts.get(name, True) and row not in failed
    return verdicts
