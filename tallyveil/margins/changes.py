"""The 90% interval of a count's change from the period before.

The two counts have the variances V0 and V1, which their intervals give. The later one has drawn on the earlier, so they
share much of their error. Let D be the expected square of the true change, before the new measurements are seen. With
b = V0 / (V0 + D), the smoother of the Kalman filter gives the true change, for a published change c,

    the mean (1 - b) c,    the variance (1 - b)^2 V1 + (1 - b) V0.

Where the past was not used, D is unknown and b = 0, as for independent errors. The interval always holds c.

Source: Rauch, Tung and Striebel (1965).
"""

import numpy as np

from tallyveil.estimate.past.following import Drift
from tallyveil.margins.ends import SLACK, Z
from tallyveil.runtime.arrays import Floats

# A change whose square is over so many times V0 + V1 is real, whatever was expected. Less widens more intervals.
SURPRISING = 1.0


def variance_of(low: Floats, high: Floats, standard_errors: float) -> Floats:
    """The variance behind a count's interval, whose ends were rounded inward."""
    variance: Floats = (((high - low) / 2 + (0.5 - SLACK) * (high > low)) / standard_errors) ** 2
    return variance


def change_ends(change: Floats, before: Floats, now: Floats, drift: Drift) -> tuple[Floats, Floats]:
    """The interval's ends, from c, V0, V1 and the drift. They are NaN where any of those is."""
    square = drift.mean**2 + drift.variance + np.maximum(change**2 - SURPRISING * (before + now), 0) + 1e-9
    rest = square / (square + before)
    mean, variance = rest * change, rest**2 * now + rest * before
    reach = Z * np.sqrt(variance) + SLACK
    return np.minimum(np.ceil(mean - reach), change), np.maximum(np.floor(mean + reach), change)
