"""What is wrong with the input. A Great Expectations suite gives the verdict."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from tallyveil.expectations.suite import load_suite, run_suite

EXAMPLES = 5


@dataclass
class _Fault:
    count: int = 0
    lines: list[int] = field(default_factory=list)
    values: list[str] = field(default_factory=list)


class InputFaults(Exception):
    """`reasons` has columns, rules and line numbers. `values` quotes the records."""

    def __init__(self, reasons: str, values: str = "") -> None:
        super().__init__()
        self.reasons, self.values = reasons, values


class Faults:
    """Counts breaches of the rules of `expectations/input.json`, and keeps the first few of each."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.causes: set[str] = set()  # What may lie behind the breaches. It must quote no record.
        self._faults: dict[tuple[str, str, str, str], _Fault] = defaultdict(_Fault)

    def add(
        self, rule: str, file: str, column: str, count: int, examples: Iterable[tuple[int, object]], setting: str = ""
    ) -> None:
        """`setting` is the part of the configuration that `count` households break. It must quote no record."""
        fault = self._faults[rule, file, column, setting]
        fault.count += count
        for line, value in examples:
            if len(fault.lines) < EXAMPLES and line not in fault.lines:
                fault.lines.append(int(line))
                fault.values.append(repr(value))

    def __bool__(self) -> bool:
        return bool(self._faults) or not all(self.rows.values())

    def judge(self) -> None:
        """Raise `InputFaults` unless the suite passes."""
        suite = load_suite("input")
        counts = {expectation["kwargs"]["column"]: 0 for expectation in suite}
        for (rule, *_), fault in self._faults.items():
            counts[rule] += fault.count
        table = pd.DataFrame([counts | {"rows": min(self.rows.values())}])
        reasons, values = [], []
        for check in run_suite(suite, table):
            if check.passed:
                continue
            found = [(key, fault) for key, fault in self._faults.items() if key[0] == check.name]
            for (_, file, column, setting), fault in found:
                lines = ", ".join(map(str, fault.lines)) + (" and more" if fault.count > EXAMPLES else "")
                place = f"{file}, {f'column {column}, ' if column else ''}line {lines}"
                many = "1 household breaks" if fault.count == 1 else f"{fault.count:,} households break"
                reasons.append(f"{place}: {f'{many} {setting}. ' if setting else ''}{check.rule}")
                values.append(f"{place}: {', '.join(fault.values)}")
            if not found:
                empty = ", ".join(name for name, rows in self.rows.items() if not rows)
                reasons.append(f"{check.error or empty}: {check.rule}")
        if reasons:
            raise InputFaults("\n".join([*reasons, *sorted(self.causes)]), "\n".join(values))
