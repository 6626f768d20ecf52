"""Rank correlations between two stacks of distances, each with one row per molecule or window."""

from typing import NamedTuple

import numpy as np

from gce_eval.arrays import Array
from gce_eval.kernels.sorting import sort_by, sort_float16_levels, sort_with_order, sort_within_ties
from molblocks.jit import kernel

_IS_BELOW = np.tri(32, k=-1, dtype=np.int32)
"""Row d marks the digits below d. It is passed as an argument, since loops of a constant length lose SIMD."""


class Ranking(NamedTuple):
    """Two lists of distances over the same pairs, sorted once for all the rank statistics."""

    x: Array
    y: Array
    y_by_x: Array
    """The values of y in the order of the sorted x."""
    order: Array
    """For each entry of the sorted y, its position in the sorted x."""
    spearman: Array
    kendall: Array
    """Kendall's tau-b. Both correlations are NaN for fewer than two pairs, or if one side is constant."""

    @property
    def x_by_y(self) -> Array:
        return gather(self.x, self.order)


def rank(x: Array, y: Array) -> Ranking:
    return rank_sorted(*sort_by(x, y))


def rank_sorted(sorted_x: Array, y_by_x: Array, *, y_is_float16: bool = False) -> Ranking:
    """Rank two lists that are already in the order of x. This reorders `y_by_x` where x is tied."""
    # With ties in x ordered by y, and a stable sort by y, only discordant pairs end up inverted.
    sort_within_ties(sorted_x, y_by_x)
    sorted_y, order = sort_float16_levels(y_by_x) if y_is_float16 else sort_with_order(y_by_x)
    x_ranks, y_ranks = gather(centred_ranks(sorted_x), order), centred_ranks(sorted_y)
    spearman, kendall = _correlations(sorted_x, x_ranks, y_ranks, order, _IS_BELOW)
    return Ranking(sorted_x, sorted_y, y_by_x, order, spearman, kendall)


def gather(values: Array, order: Array) -> Array:
    """Return each row of `values` in the order of the same row of `order`, twice as fast as NumPy does."""
    result = np.empty(order.shape, values.dtype)
    _gather(values, order, result)
    return result


@kernel
def _gather(values: Array, order: Array, result: Array) -> None:
    for row in range(len(order)):
        for i in range(order.shape[1]):
            result[row, i] = values[row, order[row, i]]


@kernel
def centred_ranks(ordered: Array) -> Array:
    """Return the average ranks of sorted rows, centred on 0 and doubled so that they are whole numbers."""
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
def _correlations(
    sorted_x: Array, x_ranks: Array, y_ranks: Array, order: Array, is_below: Array
) -> tuple[Array, Array]:
    """Return Spearman's rho and Kendall's tau-b for each row. Both sets of ranks are in the order of y."""
    rows, size = order.shape
    spearman, kendall, total = np.empty(rows), np.empty(rows), size * (size - 1) // 2
    for row in range(rows):
        x, y = x_ranks[row], y_ranks[row]
        xy = xx = yy = 0.0
        for i in range(size):
            xy, xx, yy = xy + float(x[i]) * y[i], xx + float(x[i]) * x[i], yy + float(y[i]) * y[i]
        x_ties, y_ties = _tied_pairs(sorted_x[row], sorted_x[row]), _tied_pairs(y, y)
        surplus = total - x_ties - y_ties + _tied_pairs(x, y) - 2 * _inversions(order[row], is_below)
        spearman[row] = xy / np.sqrt(xx * yy)
        kendall[row] = surplus / np.sqrt(float(total - x_ties) * (total - y_ties))
    return spearman, kendall


@kernel
def _tied_pairs(a: Array, b: Array) -> int:
    """Count the pairs of entries that are equal in both lists. Such entries must be adjacent."""
    tied = run = 0
    for i in range(1, len(a)):
        run = (run + 1) * ((a[i] == a[i - 1]) & (b[i] == b[i - 1]))  # A branch here is hard to predict.
        tied += run
    return tied


@kernel
def _inversions(permutation: Array, is_below: Array) -> int:
    """Count the pairs in descending order, each at the highest digit in which its two values differ."""
    # The last digit is in base 64, so one word of bits says which of its values have been seen.
    inversions, seen = 0, np.zeros(len(permutation) // 64 + 1, np.uint64)
    for i in range(len(permutation)):
        word, bit = np.uint64(permutation[i] >> 6), np.uint64(permutation[i] & 63)
        inversions += _count_bits(seen[word] >> bit)
        seen[word] |= np.uint64(1) << bit
    # The other digits are in base 32. `greater` counts the earlier values that exceed a value in this digit.
    shift = 6
    while (len(permutation) - 1) >> shift:
        greater = np.zeros(((len(permutation) >> shift) // 32 + 1, 32), np.int32)
        for i in range(len(permutation)):
            leading, digit = np.uint64(permutation[i] >> shift + 5), np.uint64(permutation[i] >> shift & 31)
            inversions += greater[leading, digit]
            for other in range(is_below.shape[1]):
                greater[leading, other] += is_below[digit, other]
        shift += 5
    return inversions


@kernel
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # The compiler turns this loop into one instruction.
        word &= word - np.uint64(1)
        count += 1
    return count
