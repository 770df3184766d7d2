"""How strongly a release protects, in the terms that `check`, the run and the report all use."""

import math
from dataclasses import dataclass
from fractions import Fraction

from tallyveil.findings import Finding, Note
from tallyveil.privacy.accounting import Guarantee, Mechanism, guarantee_of
from tallyveil.privacy.power import most_power, most_right
from tallyveil.spec.schema import BudgetSection
from tallyveil.spec.specification import Specification

FALSE_POSITIVES = 0.01
NEXT_TO_NONE = "next to none"
# Each word holds up to this power.
WORDS = {"strong": 0.1, "moderate": 0.75, "weak": 0.999, NEXT_TO_NONE: 1.0}


@dataclass(frozen=True)
class Strength:
    """`power` is the most true positives that any test can have at `FALSE_POSITIVES`, and gives the `word`.

    `guess` is the best chance of telling which of two equally likely records is a person's.
    """

    rho: float
    epsilon: float
    delta: float
    power: float
    guess: float
    word: str

    @classmethod
    def of(cls, guarantee: Guarantee) -> "Strength":
        power = most_power(guarantee, FALSE_POSITIVES)
        word = next(word for word, most in WORDS.items() if power <= most)
        return cls(float(guarantee.rho), guarantee.epsilon, float(guarantee.delta), power, most_right(guarantee), word)


def delta_for_totals(specification: Specification) -> Fraction:
    """Charges add up as rho, which needs a delta to give an epsilon. Pure DP has none."""
    return specification.guarantee.delta or BudgetSection().delta


def strength_of(specification: Specification, persons: int = 1, spent: Fraction = Fraction(0)) -> Strength:
    """The protection of so many changed persons: in this release, or in all that the data set has `spent` with it."""
    if spent <= specification.guarantee.rho:
        return Strength.of(specification.group_guarantee(persons))
    return Strength.of(guarantee_of(Mechanism.GAUSSIAN, persons**2 * spent, delta_for_totals(specification)))


def in_hundred(power: float) -> str:
    """Rounded up, so that it stays a bound."""
    return f"up to {math.ceil(power * 100)}" if power <= 0.99 else f"up to {math.ceil(power * 1000) / 10:g}"


def best_guess(guess: float) -> str:
    """A strength's `guess`, in words that need no training."""
    return (
        "Someone who knows everyone else's answers, and must pick yours out of two, is right 50 times in 100 by luck. "
        f"With these counts, {in_hundred(guess)}."
    )


def unprotected(specification: Specification) -> str:
    """What the exact figures give away, whatever the strength. The test's bound holds only where they are equal."""
    names, depth = specification.hierarchy.names, specification.persons.invariant_depth
    shown = ["that a person was counted", *([f"in which {names[depth]}"] if depth else [])]
    shown += [f"what each {names[-1]}'s units imply"] * bool(specification.residence)
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    return f"That leaves out what exact figures can show: {listed.replace('_', ' ')}."


def weakness(specification: Specification, spent: Fraction) -> list[Finding]:
    """A note where the release, or else the data set's total, gives next to no protection."""
    subjects = {"this release": Fraction(0), "this release and the data set's earlier ones together": spent}
    for subject, rho in subjects.items():
        if (strength := strength_of(specification, spent=rho)).word == NEXT_TO_NONE:
            text = (
                f"The protection of {subject} is {NEXT_TO_NONE}. At rho {strength.rho:.4g} (epsilon "
                f"{strength.epsilon:.4g}), the guarantee allows a test for one person's record that is almost never "
                "wrong. Lower the budget: `tallyveil plan` shows what that costs in accuracy."
            )
            return [Finding(Note.weak_protection, text, public=True)]
    return []
