"""A 95% interval for a mean, by resampling whole molecules."""

from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from gce_eval.arrays import Array

_RESAMPLES, _SEED = 2000, 0
_MOST_UNITS = 1000  # more molecules are dealt at random into this many groups, which are resampled instead
_FEWEST_UNITS = 8  # of fewer, too many resamples have hardly any spread, and Student's t stands alone


def interval(values: Array, molecules: Array) -> tuple[float, float, float]:
    """The mean of the finite values and its symmetric bootstrap-t interval. `molecules` numbers their owners.

    Plain percentiles of the resampled means are too narrow for ten trajectories.
    """
    defined = np.isfinite(values)
    if not defined.any():
        return np.nan, np.nan, np.nan
    mean, units = float(values[defined].mean()), molecules[defined]
    counts, sums = np.bincount(units), np.bincount(units, values[defined] - mean)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if len(counts) > _MOST_UNITS:
        groups = np.random.default_rng(_SEED).permutation(len(counts)) % _MOST_UNITS
        counts, sums = np.bincount(groups, counts), np.bincount(groups, sums)
    if (n := len(counts)) < 2:
        return mean, np.nan, np.nan
    factor = stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1))
    if n >= _FEWEST_UNITS:
        total, size, ss, sc, cc = np.array([sums, counts, sums**2, sums * counts, counts**2]) @ _weights(n).T
        spread = ss - 2 * total / size * sc + (total / size) ** 2 * cc
        varied = spread > 1e-9 * ss
        if varied.any():
            factor = max(factor, np.quantile(abs(total[varied]) / np.sqrt(spread[varied]), 0.95))
    margin = float(factor * np.linalg.norm(sums) / counts.sum())
    return mean, mean - margin, mean + margin


@lru_cache(maxsize=16)
def _weights(n: int) -> Array:
    """How often each resample draws each unit."""
    return np.random.default_rng(_SEED).multinomial(n, np.full(n, 1 / n), _RESAMPLES).astype(np.float64)
