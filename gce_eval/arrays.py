"""Small array helpers.

Throughout the package, embeddings take one of two forms. Vectors are float32 or float64, and fingerprints are
bits packed into uint64.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Reader = Callable[[slice | Array], Array]
EPS = 1e-12
BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no bfloat16, so this stands in for it. Its bits are the upper half of a float32."""


def is_fingerprint(rows: Array) -> bool:
    return bool(rows.dtype == np.uint64)


def starts_of(counts: Array) -> Array:
    """Return the index at which each run starts, when runs of these lengths are laid end to end."""
    return np.asarray(counts.cumsum() - counts)


def expand(starts: Array, counts: Array) -> Array:
    """Return every index in the runs that have these starts and lengths."""
    return np.asarray(np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum()))


def chunks(count: int, row_bytes: int, megabytes: int = 1) -> Iterator[slice]:
    """Split `count` rows into slices of this size. The default fits into the processor's cache."""
    step = max(1, (megabytes << 20) // row_bytes)
    return (slice(at, min(at + step, count)) for at in range(0, count, step))


def finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def mean_and_median(values: Array) -> tuple[float, float]:
    """Return the mean and the median of the finite values. Both are NaN if there are none."""
    kept = finite(values)
    return (float(kept.mean()), float(np.median(kept))) if len(kept) else (np.nan, np.nan)
