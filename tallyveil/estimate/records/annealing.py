"""The cooling schedule and the acceptance rule of simulated annealing (Kirkpatrick, Gelatt and Vecchi 1983).

At temperature T, a move that changes the objective by d is accepted with probability min(1, exp(-d / T)) (Metropolis
and others 1953). As the part u of the sweeps that is left falls from 1 to 0:

    T = COLDEST (HOTTEST / COLDEST)^u,    relaxation s = u^(1/2),
    penalty = LAST_PENALTY (FIRST_PENALTY / LAST_PENALTY)^s

The random numbers decide only post-processing, so they are quick and need not be secure.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tallyveil.estimate.records import tuning
from tallyveil.runtime.compiled import compiled, inlined

Rng = NDArray[np.uint64]


@dataclass(frozen=True)
class CoolingStage:
    """The settings of one sweep over the records, or of one `part` of a sweep that is cut into `parts`.

    An area with n leaves has its weights divided by n to the power of `relaxation`. At full weight, the ancestors would
    make every move costly, and the leaves would freeze far from their targets. So the leaves cool first, and the levels
    above them come to full weight last, along with the rules. A whole sweep proposes `moves` for each person.
    """

    temperature: float
    relaxation: float
    moves: float = 0
    part: int = 0
    parts: int = 1

    @property
    def penalty(self) -> float:
        """The cost of one step of a household's violation of the rules. With no relaxation, nothing outweighs it."""
        return (
            tuning.LAST_PENALTY * (tuning.FIRST_PENALTY / tuning.LAST_PENALTY) ** self.relaxation
            if self.relaxation
            else tuning.FORBIDDING
        )


def cooling_schedule(sweeps: int, moves: float = 0) -> list[CoolingStage]:
    """A stage for each sweep, by the formulas above. The last is greedy: its temperature is 0."""
    left = np.linspace(1, 0, sweeps - 1).tolist()
    cooling = [
        CoolingStage(tuning.COLDEST * (tuning.HOTTEST / tuning.COLDEST) ** part, part**0.5, moves) for part in left
    ]
    return [*cooling, CoolingStage(0.0, 0.0, moves)]


def seeded_rng(*seed: int) -> Rng:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64) | np.uint64(1)


@inlined
def uniform(rng: Rng) -> float:
    """A random number in [0, 1), by xorshift64* (Vigna 2016)."""
    bits = rng[0]
    bits ^= bits >> np.uint64(12)
    bits ^= bits << np.uint64(25)
    bits ^= bits >> np.uint64(27)
    rng[0] = bits
    return float((bits * np.uint64(0x2545F4914F6CDD1D)) >> np.uint64(11)) * 2.0**-53


@compiled
def below(rng: Rng, count: int) -> int:
    return int(uniform(rng) * count)


@inlined
def accepts(rng: Rng, change: float, temperature: float) -> bool:
    """The Metropolis rule. At a temperature of 0, only a gain is accepted."""
    if change < -1e-9:
        return True
    return bool(change < 20 * temperature and uniform(rng) < np.exp(-change / temperature))
