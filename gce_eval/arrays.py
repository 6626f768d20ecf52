"""Embeddings come in two forms: vectors are float32 or float64, and fingerprints are bits in uint64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPS = 1e-12


def is_fingerprint(rows: Array) -> bool:
    return bool(rows.dtype == np.uint64)


def starts_of(counts: Array) -> Array:
    """Where runs of these lengths begin, if they follow one another."""
    return np.asarray(counts.cumsum() - counts)


def expand(starts: Array, counts: Array) -> Array:
    """Every place in the runs that begin at `starts`."""
    return np.asarray(np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum()))


def finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def mean_and_median(values: Array) -> tuple[float, float]:
    """Of the finite values; NaN if there are none."""
    kept = finite(values)
    return (float(kept.mean()), float(np.median(kept))) if len(kept) else (np.nan, np.nan)
