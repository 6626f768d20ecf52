"""A 95% interval for a mean, by resampling whole molecules."""

from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from gce_eval.arrays import Array

_RESAMPLES, _SEED = 2000, 0
_MAX_UNITS = 1000
"""Any more molecules are dealt at random into this many groups, and the groups are resampled instead."""
_MIN_UNITS = 8
"""With fewer molecules, too many resamples have hardly any spread, so only Student's t is used."""


def interval(values: Array, molecules: Array) -> tuple[float, float, float]:
    """Return the mean of the finite values, and the bounds of its symmetric bootstrap-t interval.

    `molecules` numbers the molecule behind each value. Plain percentiles of the resampled means would be
    simpler, but are too narrow for ten trajectories.
    """
    defined = np.isfinite(values)
    if not defined.any():
        return np.nan, np.nan, np.nan
    mean, units = float(values[defined].mean()), molecules[defined]
    counts, sums = np.bincount(units), np.bincount(units, values[defined] - mean)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if len(counts) > _MAX_UNITS:
        groups = np.random.default_rng(_SEED).permutation(len(counts)) % _MAX_UNITS
        counts, sums = np.bincount(groups, counts), np.bincount(groups, sums)
    if (n := len(counts)) < 2:
        return mean, np.nan, np.nan
    factor = stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1))
    if n >= _MIN_UNITS:
        # One matrix product gives each resample's totals, from which its mean and its spread follow.
        total, size, ss, sc, cc = np.array([sums, counts, sums**2, sums * counts, counts**2]) @ _weights(n).T
        spread = ss - 2 * total / size * sc + (total / size) ** 2 * cc
        varied = spread > 1e-9 * ss
        if varied.any():
            factor = max(factor, np.quantile(abs(total[varied]) / np.sqrt(spread[varied]), 0.95))
    margin = float(factor * np.linalg.norm(sums) / counts.sum())
    return mean, mean - margin, mean + margin


@lru_cache(maxsize=16)
def _weights(n: int) -> Array:
    """Return how often each resample draws each of n molecules."""
    return np.random.default_rng(_SEED).multinomial(n, np.full(n, 1 / n), _RESAMPLES).astype(np.float64)
