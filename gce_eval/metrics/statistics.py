"""The statistics that the axes share.

Most work on a stack: the first axis counts molecules or windows, the second the pairs i < j of a matrix.
"""

from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

from gce_eval.arrays import EPS, Array
from gce_eval.kernels import passes


def isotonic_r2(sorted_x: Array, y_by_x: Array, *, guarded: bool) -> Array:
    """Return the R² of the best non-decreasing fit of y on x. If `guarded`, a near-constant x gives NaN."""
    r2 = passes.isotonic_r2(sorted_x, y_by_x)
    lowest, highest = sorted_x[:, [0, -1]].astype(np.float64).T
    return np.where(guarded & (highest - lowest <= 1e-8 + 1e-5 * abs(highest)), np.nan, r2)


def curve_areas(sorted_scores: Array, hits: Array) -> tuple[float, float]:
    """Return the ROC area and the average precision, which are NaN if either class is empty.

    `hits` are the scores of the positive class, also sorted.
    """
    total = len(sorted_scores)
    if not 0 < len(hits) < total:
        return np.nan, np.nan
    below, up_to = passes.count_below(sorted_scores, hits)
    roc = ((below + up_to).mean() - len(hits)) / (2 * (total - len(hits)))
    precision = (len(hits) - passes.count_below(hits, hits)[0]) / (total - below)
    return float(roc), float(precision.mean())


def quantile(ordered: Array, share: float, start: Any = 0, count: Any = None) -> Any:
    """Return the interpolated quantile of a sorted list, or of each run given by `start` and `count`."""
    position = ((len(ordered) if count is None else count) - 1) * share
    low, high = np.floor(position).astype(int), np.ceil(position).astype(int)
    return ordered[start + low] + (ordered[start + high] - ordered[start + low]) * (position - low)


def bandwidth(ordered: Array) -> Array:
    """Return the root of the median square of each sorted row's positive values, or 1 if it has none."""
    size, zeros = ordered.shape[1], (ordered > 0).argmax(axis=1, keepdims=True)
    middle = np.minimum((size + zeros - [1, 0]) // 2, size - 1)
    median_square = np.square(np.take_along_axis(ordered, middle, axis=1)).mean(axis=1)
    return np.where(ordered[:, -1] > 0, np.sqrt(median_square + EPS), 1.0)


def joint_bandwidth(a: Array, b: Array) -> Array:
    """Return the `bandwidth` of two sorted lists taken together, without merging them."""

    def value_at(position: int) -> float:
        # Find how many of the `position` smaller values come from `a`.
        counts = range(max(0, position - len(b)), min(position, len(a)))
        from_a = counts.start + bisect_left(counts, True, key=lambda i: a[i] >= b[position - i - 1])
        return float(min([*a[from_a:][:1], *b[position - from_a :][:1]]))

    size, zeros = len(a) + len(b), bisect_right(a, 0) + bisect_right(b, 0)
    middle = [min((size + zeros - 1) // 2, size - 1), min((size + zeros) // 2, size - 1)]
    return bandwidth(np.array([[value_at(position) for position in middle]]))


def gaussian(pairs: Array, squared_width: Array) -> Array:
    """Return the Gaussian kernel exp(-pairs² / width²) minus 1, with a width for each row.

    Subtracting 1 makes the diagonal 0, so that it need not be stored, and centring later cancels it.
    """
    result = np.empty(pairs.shape)
    passes.gaussian(pairs, squared_width, result)
    return result


def rbf(pairs: Array, sigma: Array) -> Array:
    return gaussian(pairs, 2 * sigma**2 + EPS)


def _centred_products(a: Array, b: Array, n: int) -> list[Array]:
    """Doubly centre two matrices that have a zero diagonal, and return the sums of AB, A² and B²."""
    first, second = ((pairs, passes.row_sums(pairs, n)) for pairs in (a, b))
    return [
        2 * np.vecdot(x, y) - 2 * np.vecdot(x_sums, y_sums) / n + x_sums.sum(1) * y_sums.sum(1) / n**2
        for (x, x_sums), (y, y_sums) in ((first, second), (first, first), (second, second))
    ]


def alignment(kernel_a: Array, kernel_b: Array, n: int, if_flat: float = 0.0) -> Array:
    """Return the centred alignment of two results of `gaussian`, or `if_flat` where one is constant."""
    ab, aa, bb = _centred_products(kernel_a, kernel_b, n)
    return np.where(aa * bb > 0, ab / (np.sqrt(aa * bb) + 1e-20), if_flat)


def distance_correlation(a: Array, b: Array, n: int) -> Array:
    """Return the toolkit's dCor, which is the square of Székely's distance correlation."""
    ab, aa, bb = (product / n**2 for product in _centred_products(a, b, n))
    defined = (aa > 1e-20) & (bb > 1e-20)
    return np.where(defined, np.clip(ab / np.sqrt(np.where(defined, aa * bb, 1)), 0, 1), 0.0)
