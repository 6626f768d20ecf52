"""Sorting and rank correlation of stacked rows. NumPy's SIMD sort beats a kernel's, so it does that part."""

from typing import NamedTuple

import numpy as np

from gce_eval.arrays import Array
from molblocks.jit import kernel


class Ranking(NamedTuple):
    """Two sets of distances over the same pairs, sorted once for every rank statistic."""

    x: Array
    y: Array
    y_by_x: Array
    spearman: Array
    kendall: Array
    """Tau-b. Both are NaN for fewer than two pairs or a constant side."""


def rank(x: Array, y: Array) -> Ranking:
    sorted_x, order = stable_sort(x)
    y_by_x = along(y, order)
    # Sorting the pairs that x has ordered leaves ties in y ordered by x, as Kendall's count needs.
    sorted_y, order = stable_sort(y_by_x)
    rising = centred_ranks(sorted_x)
    x_ranks = along(rising, order)
    keys = (x_ranks + (x.shape[1] - 1)) >> 1
    return Ranking(sorted_x, sorted_y, y_by_x, *_correlations(centred_ranks(sorted_y), x_ranks, rising, keys))


def rank_rounded(x: Array, y: Array) -> Ranking:
    """`rank` of one row, if x holds float32 values and y is float16: both then fit in one sort key."""
    keys = x.view(np.int64) | y.view(np.uint16)
    keys.sort()
    codes = keys.astype(np.uint16).astype(np.int32)
    sorted_x, counts = np.bitwise_xor(keys, codes, out=keys).view(np.float64), np.bincount(codes[0])
    levels = np.arange(len(counts), dtype=np.uint16).view(np.float16).astype(np.float64)[None]
    ranks = (2 * counts.cumsum() - counts - x.shape[1]).astype(np.int32)[None]
    correlations = _correlations(centred_ranks(sorted_x), along(ranks, codes), ranks.repeat(counts, 1), codes)
    return Ranking(sorted_x, levels.repeat(counts, 1), along(levels, codes), *correlations)


def stable_sort(values: Array) -> tuple[Array, Array]:
    """Each row's sorted values and stable order, for float64 values that are not negative."""
    # A plain sort is several times faster than an argsort, so the index rides in the mantissa's low bits.
    index_mask = (1 << values.shape[1].bit_length()) - 1
    order = values.view(np.int64) & ~index_mask
    order |= np.arange(values.shape[1], dtype=np.int32)
    order.sort()
    if not np.bitwise_or.reduce(values.view(np.int64), axis=None) & index_mask:  # as with float32 values
        return (order & ~index_mask).view(np.float64), np.bitwise_and(order, index_mask, out=order)
    order &= index_mask
    ordered = along(values, order)
    if not _mend_order(ordered, order):
        repair = np.argsort(ordered, kind="stable")
        return along(ordered, repair), along(order, repair)
    return ordered, order


@kernel
def _mend_order(values: Array, order: Array) -> bool:
    """An insertion sort, for the few values that differ in the low bits alone. Gives up if they are many."""
    moves_left = values.size
    for row in range(len(values)):
        for i in range(1, values.shape[1]):
            while i and values[row, i] < values[row, i - 1]:
                values[row, i], values[row, i - 1] = values[row, i - 1], values[row, i]
                order[row, i], order[row, i - 1] = order[row, i - 1], order[row, i]
                i, moves_left = i - 1, moves_left - 1
            if moves_left < 0:
                return False
    return True


def along(values: Array, order: Array) -> Array:
    """Each row of `values` in the order of the same row of `order`; twice as fast as NumPy's `take`."""
    result = np.empty(order.shape, values.dtype)  # NumPy asks for huge pages, and numba does not
    _gather(values, order, result)
    return result


@kernel
def _gather(values: Array, order: Array, result: Array) -> None:
    for row in range(len(order)):
        for i in range(order.shape[1]):
            result[row, i] = values[row, np.uint64(order[row, i])]


@kernel
def centred_ranks(ordered: Array) -> Array:
    """Twice the average rank less twice the mean rank, a whole number, of rows that are sorted."""
    ranks, size = np.empty(ordered.shape, np.int32), ordered.shape[1]
    for row in range(len(ordered)):
        values, start, end = ordered[row], 0, size
        for i in range(size):
            ranks[row, i] = start = i if values[i] != values[i - 1] else start
        for i in range(size - 1, -1, -1):
            ranks[row, i] += end - size
            end = i if values[i] != values[i - 1] else end
    return ranks


@kernel
def _correlations(rising: Array, other: Array, other_sorted: Array, other_keys: Array) -> tuple[Array, Array]:
    """Spearman and Kendall of two lists of ranks. `other_keys` are small integers that sort as `other`."""
    rows, size = rising.shape
    spearman, kendall, total = np.empty(rows), np.empty(rows), size * (size - 1) // 2
    for row in range(rows):
        x, y, sorted_y = rising[row], other[row], other_sorted[row]
        xy = xx = yy = 0.0
        for i in range(size):
            xy, xx, yy = xy + float(x[i]) * y[i], xx + float(x[i]) * x[i], yy + float(y[i]) * y[i]
        x_ties, y_ties = _tied_pairs(x, x), _tied_pairs(sorted_y, sorted_y)
        surplus = total - x_ties - y_ties + _tied_pairs(x, y) - 2 * _inversions(other_keys[row])
        spearman[row] = xy / np.sqrt(xx * yy)
        kendall[row] = surplus / np.sqrt(float(total - x_ties) * (total - y_ties))
    return spearman, kendall


@kernel
def _tied_pairs(a: Array, b: Array) -> int:
    """Pairs that are equal in both lists, given that such entries lie together."""
    tied = run = 0
    for i in range(1, len(a)):
        run = (run + 1) * ((a[i] == a[i - 1]) & (b[i] == b[i - 1]))
        tied += run
    return tied


@kernel
def _inversions(values: Array) -> int:
    """Pairs in descending order. Each is counted at the highest base-4 digit in which its values differ."""
    inversions, shift, largest = 0, 0, values.max()
    while largest >> shift:
        # For each leading part of a value: the earlier values that exceed it in its last digit alone.
        greater = np.zeros((largest >> shift) + 4, np.int32)
        for i in range(len(values)):
            part = np.uint64(values[i] >> shift)
            digit = part & np.uint64(3)
            inversions += greater[part]
            for smaller in range(3):
                greater[part - digit + np.uint64(smaller)] += np.uint64(smaller) < digit
        shift += 2
    return inversions
