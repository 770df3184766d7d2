"""The exact sampler against OpenDP's discrete Gaussian, at the preset's block-level `detailed` variance.

python benchmarks/sampler.py
"""

import time
from collections.abc import Callable
from pathlib import Path

import opendp.prelude as dp

from tallyveil.privacy.accounting import noise_for
from tallyveil.privacy.bits import RandomBits
from tallyveil.privacy.sampler import sample
from tallyveil.spec.config import config_from

OURS, THEIRS = 3_000_000, 50_000


def rate(draw: Callable[[], object], count: int) -> float:
    """Draws a second of CPU: the best of five runs."""
    times = []
    for _ in range(5):
        start = time.process_time()
        draw()
        times.append(time.process_time() - start)
    return count / min(times)


def main() -> None:
    settings = {"dataset": "benchmark", "preset": "us-2020-redistricting", "input": {"persons": "-", "units": "-"}}
    specification = config_from(settings, Path()).specification
    spending = specification.persons.budget.spending(specification.hierarchy.leaf_depth, 1)
    noise = noise_for(specification.mechanism, next(amount for query, amount in spending if query.name == "detailed"))
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T=int)), dp.l2_distance(T=int)
    gaussian, zeros = dp.m.make_gaussian(*space, noise.variance**0.5), [0] * THEIRS
    ours, theirs = rate(lambda: sample(noise, OURS, RandomBits()), OURS), rate(lambda: gaussian(zeros), THEIRS)
    print(f"variance {noise.variance:.2f}: Tallyveil {ours:,.0f} draws a second, OpenDP {theirs:,.0f}")
    print(f"ratio {ours / theirs:,.0f}")


if __name__ == "__main__":
    main()
