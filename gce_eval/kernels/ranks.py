"""Sort stacks of distances, each with one row per molecule or window, and correlate their ranks.

The sort is a stable bucket sort. NumPy's cannot move a second array along, and its speed differs fivefold
with the instruction set. Distances are spread smoothly, so dealing them twice into buckets nearly sorts them.
"""

from typing import NamedTuple

import numpy as np

from gce_eval.arrays import Array, starts_of
from molblocks.jit import kernel

_IS_BELOW = np.tri(32, k=-1, dtype=np.int32)
"""Row d marks the digits below d. As an argument and not a constant, it lets the compiler use SIMD."""
_CACHED_ENTRIES = 50_000
_FEW_BUCKETS = 256  # Many buckets are slow when the entries do not fit into the processor's cache.
_SHORT_RUN = 24  # An insertion sort is faster than buckets up to this length.
_LARGEST = 1e308
_ONE = np.uint64(1)  # With an unsigned index, numba need not check for a negative one.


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


def sort_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """Sort each row of `keys`, and return it with the same row of `values` in the new order."""
    # NumPy asks for huge pages and numba does not, so large arrays are allocated outside the kernels.
    sorted_keys, moved = np.empty(keys.shape, keys.dtype), np.empty(keys.shape, values.dtype)
    _sort_rows(keys, values, sorted_keys, moved)
    return sorted_keys, moved


def sort_with_order(keys: Array) -> tuple[Array, Array]:
    """Sort each row, and return it with the position that each of its entries had."""
    return sort_by(keys, np.tile(np.arange(keys.shape[1], dtype=np.uint32), (len(keys), 1)))


def sort_float16_levels(keys: Array) -> tuple[Array, Array]:
    """Sort like `sort_with_order`, but faster, one row of non-negative keys that were rounded to float16."""
    levels = keys[0].view(np.uint32) >> 13
    counts, order = np.bincount(levels), np.empty(keys.shape, np.uint32)
    _place_by_level(levels, starts_of(counts), order[0])
    values = (np.arange(len(counts), dtype=np.uint32) << 13).view(np.float32)
    return values.repeat(counts)[None], order


@kernel
def _place_by_level(levels: Array, next_free: Array, order: Array) -> None:
    for i in range(len(levels)):
        order[np.uint64(next_free[levels[i]])] = i
        next_free[levels[i]] += 1


@kernel
def _sort_rows(keys: Array, values: Array, sorted_keys: Array, moved: Array) -> None:
    for row in range(len(keys)):
        _sort(keys[row], values[row], sorted_keys[row], moved[row])


@kernel
def sort_within_ties(sorted_keys: Array, values: Array) -> None:
    """Sort `values` in place within each run of equal keys."""
    for row in range(len(values)):
        keys, some, start = sorted_keys[row], values[row], 0
        for end in range(1, len(keys) + 1):
            if end == len(keys) or keys[end] != keys[end - 1]:
                if end - start > _SHORT_RUN:
                    run = some[start:end].copy()
                    _sort(run, run, some[start:end], np.empty_like(run))
                elif end - start > 1:
                    for i in range(start + 1, end):
                        for j in range(i, start, -1):
                            some[j - 1], some[j] = min(some[j - 1], some[j]), max(some[j - 1], some[j])
                start = end


@kernel
def _sort(keys: Array, values: Array, sorted_keys: Array, moved: Array) -> None:
    """Spread the entries over buckets, split each crowded bucket again, and finish by insertion sort."""
    crowded = [(0, len(keys))]
    while crowded and len(keys):
        start, end = crowded.pop()
        to_keys, to_values = sorted_keys[start:end], moved[start:end]
        if end - start == len(keys):
            borders = _deal(keys, values, to_keys, to_values)
        else:
            borders = _deal(to_keys.copy(), to_values.copy(), to_keys, to_values)
        for bucket in range(len(borders) - 1):
            if borders[bucket + 1] - borders[bucket] > _SHORT_RUN:
                crowded.append((start + borders[bucket], start + borders[bucket + 1]))
    for i in range(len(keys) - 1):
        if sorted_keys[i + 1] < sorted_keys[i]:
            key, value, at = sorted_keys[i + 1], moved[i + 1], np.uint64(i + 1)
            while at and key < sorted_keys[at - _ONE]:
                sorted_keys[at], moved[at] = sorted_keys[at - _ONE], moved[at - _ONE]
                at -= _ONE
            sorted_keys[at], moved[at] = key, value


@kernel
def _deal(keys: Array, values: Array, to_keys: Array, to_values: Array) -> Array:
    """Copy the entries into evenly spaced buckets, and return the borders of the buckets.

    If all keys are equal, no borders are returned, because nothing is left to sort.
    """
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    spread = min(np.float64(high), _LARGEST) - low
    if not spread > 0:
        for i in range(len(keys)):
            to_keys[i], to_values[i] = keys[i], values[i]
        return np.zeros(0, np.uint32)
    count = 2 * len(keys) if len(keys) < _CACHED_ENTRIES else _FEW_BUCKETS
    # Bucket 0 stays empty, so that the first border is still 0 when each has moved to its bucket's end.
    buckets, borders, total = np.empty(len(keys), np.uint32), np.zeros(count + 1, np.uint32), 0
    for i in range(len(keys)):
        share = (np.float64(keys[i]) - low) / spread
        buckets[i] = 1 + np.int32((share if share < 1 else 1.0) * (count - 1))
    for i in range(len(keys)):
        borders[buckets[i]] += 1
    for bucket in range(len(borders)):
        borders[bucket], total = total, total + borders[bucket]
    for i in range(len(keys)):
        at = borders[buckets[i]]
        borders[buckets[i]] = at + 1
        to_keys[at], to_values[at] = keys[i], values[i]
    return borders
