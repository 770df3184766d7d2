"""Valid cases of every shape, each made from its seed, and their trial: release each wave, and judge it."""

import json
from dataclasses import dataclass, field
from unittest import mock

import generated_households
import generated_persons
from drafts import Draft, Wave
from judge import Judge

import tallyveil
from tallyveil.errors import GateFailed, InputRefused, TallyveilError
from tallyveil.steps import validate

# Each kind of case, and how often it is drawn.
MAKERS = {
    generated_persons.cube: 0.15,
    generated_persons.programme: 0.12,
    generated_persons.chain: 0.2,
    generated_households.households: 0.33,
    generated_households.chain: 0.2,
}


@dataclass(frozen=True)
class Case:
    """Releases of the same people, each of which extends the one before. `method` holds the releases' settings."""

    features: frozenset[str]
    waves: list[Wave]
    method: dict


@dataclass(frozen=True)
class Verdict:
    """`outcome` is `right`, `wrong`, `stopped by the gate` or `refused`, which is before the charge.

    `reasons` are those of the first wave that was not right. `judges` has one for each wave that was published.
    """

    outcome: str
    judges: list[Judge] = field(repr=False)
    wave: int = 0
    reasons: list = field(default_factory=list)

    def __str__(self):
        if not self.reasons:
            return self.outcome
        more = f" (and {len(self.reasons) - 1} more)" if len(self.reasons) > 1 else ""
        return f"{self.outcome} in wave {self.wave}: {' '.join(str(self.reasons[0]).split())}{more}"


def generate(seed, people=None):
    """The case of this seed. It has from 800 to 3,000 people, unless `people` gives their number."""
    draft = Draft(seed)
    make, drawn = draft.one(MAKERS, list(MAKERS.values())), int(draft.random.integers(800, 3_000))
    method = {"seed": seed, "estimator": draft.feature(draft.one(["bayes", "bureau"], [0.65, 0.35]))}
    method["solver"] = "pyomo" if make is generated_persons.cube and draft.chance(0.15, "pyomo") else "auto"
    make(draft, people or drawn)
    return Case(frozenset(draft.features), draft.waves, method)


def try_case(case, folder):
    """Release and judge each wave until one is not right. Any other failure after the charge is raised."""
    judges = []
    for number, (wave, config) in enumerate(zip(case.waves, write_case(case, folder), strict=True), 1):
        out = folder / f"out-{number}"
        if failure := _release(config, out, case.method):
            return Verdict(failure[0], judges, number, failure[1])
        judges.append(Judge(wave.config, wave.inputs, out, judges[-1] if judges else None))
        if faults := judges[-1].faults():
            return Verdict("wrong", judges, number, faults)
    return Verdict("right", judges)


def write_case(case, folder):
    """Write each wave's input and configuration, whose first line is the command that releases it."""
    options, paths = " ".join(f"--{name} {value}" for name, value in case.method.items()), []
    for number, wave in enumerate(case.waves, 1):
        files = {name: f"{name}-{number}.parquet" for name in wave.inputs}
        for name, frame in wave.inputs.items():
            frame.to_parquet(folder / files[name], index=False)
        config = wave.config | {"input": files} | ({"extends": f"out-{number - 1}"} if number > 1 else {})
        paths.append(folder / f"wave-{number}.toml")
        paths[-1].write_text(f"# tallyveil release {paths[-1].name} --out out-{number} {options}\n{_toml(config)}")
    return paths


def _release(config, out, method):
    """Run all five steps, without writing a report. Give the outcome and its reasons if nothing is published."""
    gates, charged = [], False
    settings = method | {"home": out.with_name("workspace"), "say": lambda message: None}
    without_report = mock.patch.multiple(
        validate, facts_of=lambda manifest, *_: gates.append(manifest.gate), write_report=lambda *_: None
    )
    try:
        with without_report, tallyveil.open_release(config, out, **settings) as steps:
            steps.prepare()
            steps.measure()
            charged = True
            steps.reconcile()
            steps.validate()
            steps.publish()
    except GateFailed as error:
        failed = [check for gate in gates for check in gate.checks if not check.passed]
        return "stopped by the gate", [f"{check.name} at {list(check.places)}" for check in failed] or [error]
    except TallyveilError as error:
        if charged:
            raise
        return "refused", [error.reasons() if isinstance(error, InputRefused) else error]
    return None


def _toml(section, path=()):
    """A configuration as text, with a line for each key, attribute and table."""
    nested = {key: value for key, value in section.items() if isinstance(value, dict)}
    if path:
        nested = {key: value for key, value in nested.items() if key in ("attributes", "recodes", "budget")}
    text = "".join(f"{key} = {_inline(value)}\n" for key, value in section.items() if key not in nested)
    return text + "".join(
        f"\n[{'.'.join([*path, key])}]\n{_toml(value, (*path, key))}" for key, value in nested.items()
    )


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(_inline, value)) + "]" if isinstance(value, list) else json.dumps(value)
