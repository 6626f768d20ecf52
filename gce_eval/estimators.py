"""The statistics that the axes share.

Each works on a stack: the first axis counts molecules or windows, the second the pairs i < j in row-major
order. Sorting is left to NumPy, whose SIMD sort beats a kernel's; kernels then make one pass.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.jit import kernel

Array = NDArray[Any]
EPS = 1e-12
_SAME_X = 1e-15  # isotonic regression pools inputs that are closer than this


@kernel
def along(values: Array, order: Array) -> Array:
    """Each row of `values` in the order of the same row of `order`; twice as fast as NumPy's `take`."""
    result = np.empty_like(values)
    for row in range(len(values)):
        for i in range(values.shape[1]):
            result[row, i] = values[row, np.uint64(order[row, i])]
    return result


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
    if (ordered[:, 1:] < ordered[:, :-1]).any():  # some values differ in those bits alone
        repair = np.argsort(ordered, kind="stable")
        return along(ordered, repair), along(order, repair)
    return ordered, order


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
    x_ranks = along(centred_ranks(sorted_x), order)
    correlations = _rank_correlations(centred_ranks(sorted_y), x_ranks, (x_ranks + (x.shape[1] - 1)) >> 1)
    return Ranking(sorted_x, sorted_y, y_by_x, *correlations)


def rank_rounded(x: Array, y: Array) -> Ranking:
    """`rank` of one row, if x holds float32 values and y is float16: both then fit in one sort key."""
    codes = y.view(np.uint16)
    counts = np.bincount(codes[0])
    levels = np.arange(len(counts), dtype=np.uint16).view(np.float16).astype(np.float64)
    keys = x.view(np.int64) | codes
    keys.sort()
    codes = keys.astype(np.uint16).astype(np.int32)
    sorted_x = np.bitwise_xor(keys, codes, out=keys).view(np.float64)
    y_ranks = (2 * counts.cumsum() - counts - x.shape[1]).astype(np.int32)[codes]
    y_by_x = levels[codes]
    correlations = _rank_correlations(centred_ranks(sorted_x), y_ranks, codes)
    return Ranking(sorted_x, levels.repeat(counts)[None], y_by_x, *correlations)


@kernel
def centred_ranks(ordered: Array) -> Array:
    """Twice the average rank less twice the mean rank, a whole number, of rows that are sorted."""
    ranks = np.empty(ordered.shape, np.int32)
    size = ordered.shape[1]
    for row in range(len(ordered)):
        start = 0
        for end in range(1, size + 1):
            if end == size or ordered[row, end] != ordered[row, start]:
                for place in range(start, end):
                    ranks[row, place] = start + end - size
                start = end
    return ranks


@kernel
def _count_inversions(values: Array, bits: int) -> int:
    """Pairs in descending order. Afterwards equal values lie together.

    A stable partition by each bit, highest first, keeps the values that agree above that bit together;
    among them, each 0 is inverted with the 1s before it. No branch and no random access slows the passes.
    """
    inversions, with_one = 0, np.empty_like(values)
    for bit in range(bits - 1, -1, -1):
        zeros = ones = earlier_ones = previous = 0
        for i in range(len(values)):
            value = values[i]
            one = (value >> bit) & 1
            earlier_ones = earlier_ones if (value ^ previous) >> bit < 2 else 0
            inversions += earlier_ones & (one - 1)
            values[np.uint64(zeros)] = with_one[np.uint64(ones)] = previous = value
            zeros, ones, earlier_ones = zeros + 1 - one, ones + one, earlier_ones + one
        tail = values[zeros:]
        for i in range(ones):
            tail[i] = with_one[i]
    return inversions


@kernel
def _tied_pairs(a: Array, b: Array) -> int:
    """Pairs that are equal in both lists, given that such entries lie together."""
    tied = run = 0
    for i in range(1, len(a)):
        run = (run + 1) * ((a[i] == a[i - 1]) & (b[i] == b[i - 1]))
        tied += run
    return tied


@kernel
def _rank_correlations(rising_ranks: Array, other_ranks: Array, other_keys: Array) -> tuple[Array, Array]:
    """`other_keys` are small integers in the order of `other_ranks`; they are overwritten."""
    rows, size = rising_ranks.shape
    spearman, kendall, total = np.empty(rows), np.empty(rows), size * (size - 1) // 2
    for row in range(rows):
        x, y, keys = rising_ranks[row], other_ranks[row], other_keys[row]
        xy = xx = yy = 0.0
        largest = 1
        for i in range(size):
            xy, xx, yy = xy + float(x[i]) * y[i], xx + float(x[i]) * x[i], yy + float(y[i]) * y[i]
            largest = max(largest, keys[i])
        discordant = _count_inversions(keys, int(np.log2(largest)) + 1)
        x_ties, y_ties = _tied_pairs(x, x), _tied_pairs(keys, keys)
        surplus = total - x_ties - y_ties + _tied_pairs(x, y) - 2 * discordant
        spearman[row] = xy / np.sqrt(xx * yy)
        kendall[row] = surplus / np.sqrt(float(total - x_ties) * (total - y_ties))
    return spearman, kendall


@kernel
def isotonic_r2(sorted_x: Array, y_by_x: Array, guarded: bool) -> Array:
    """R² of the best non-decreasing fit of y on x. Guarded: NaN where x hardly varies."""
    rows, size = sorted_x.shape
    result = np.full(rows, np.nan)
    sums, counts = np.empty(size), np.empty(size, np.int64)
    for row in range(rows):
        x, y = sorted_x[row], y_by_x[row]
        if guarded and x[-1] - x[0] <= 1e-8 + 1e-5 * abs(x[-1]):
            continue
        blocks = start = 0
        while start < size:
            total, count = y[start], 1
            while start + count < size and x[start + count] - x[start] < _SAME_X:
                total += y[start + count]
                count += 1
            start += count
            while blocks and sums[blocks - 1] * count >= total * counts[blocks - 1]:
                blocks -= 1
                total += sums[blocks]
                count += counts[blocks]
            sums[blocks], counts[blocks] = total, count
            blocks += 1
        mean, residual, spread, start = y.sum() / size, 0.0, 0.0, 0
        for block in range(blocks):
            fitted = sums[block] / counts[block]
            for i in range(start, start + counts[block]):
                residual += (y[i] - fitted) ** 2
                spread += (y[i] - mean) ** 2
            start += counts[block]
        result[row] = 1 - residual / (spread + EPS)
    return result


def curve_areas(sorted_scores: Array, positive_scores: Array) -> tuple[float, float]:
    """ROC area and average precision, from all scores and the positives' alone; NaN if a class is empty."""
    hits, total = np.sort(positive_scores), len(sorted_scores)
    if not 0 < len(hits) < total:
        return np.nan, np.nan
    below, up_to = (np.searchsorted(sorted_scores, hits, side) for side in ("left", "right"))
    roc = ((below + up_to).mean() - len(hits)) / (2 * (total - len(hits)))
    return float(roc), float(((len(hits) - np.searchsorted(hits, hits)) / (total - below)).mean())


def quantile(ordered: Array, share: float, start: Any = 0, count: Any = None) -> Any:
    """The interpolated quantile of a sorted list, or of its runs that begin at `start`."""
    position = ((len(ordered) if count is None else count) - 1) * share
    low, high = np.floor(position).astype(int), np.ceil(position).astype(int)
    return ordered[start + low] + (ordered[start + high] - ordered[start + low]) * (position - low)


def bandwidth(ordered: Array, joined_with: Array | None = None) -> Array:
    """Root of the median square of each sorted row's positive values; 1 if it has none."""
    return _bandwidth(ordered, np.empty((len(ordered), 0)) if joined_with is None else joined_with)


@kernel
def _bandwidth(first: Array, second: Array) -> Array:
    result = np.ones(len(first))
    for row in range(len(first)):
        a, b = first[row], second[row]
        i = j = 0
        while i < len(a) and a[i] <= 0:
            i += 1
        while j < len(b) and b[j] <= 0:
            j += 1
        count, low, high = len(a) - i + len(b) - j, 0.0, 0.0
        if count:
            for _ in range(count // 2 + 1):  # merge up to the middle
                if j == len(b) or (i < len(a) and a[i] <= b[j]):
                    low, high, i = high, a[i], i + 1
                else:
                    low, high, j = high, b[j], j + 1
            result[row] = np.sqrt((high**2 if count % 2 else (low**2 + high**2) / 2) + EPS)
    return result


@kernel
def _centring_shifts(pairs: Array, n: int) -> Array:
    """s such that the centred matrix is M[i, j] - s[i] - s[j]."""
    sums, pair = np.zeros(n), 0
    for i in range(n):
        rest, row, total = sums[i + 1 :], pairs[pair : pair + n - i - 1], 0.0
        for j in range(len(row)):
            total += row[j]
            rest[j] += row[j]
        sums[i] += total
        pair += len(row)
    grand_mean = sums.sum() / n / n
    for i in range(n):
        sums[i] = sums[i] / n - grand_mean / 2
    return sums


@kernel
def _centred_products(a: Array, b: Array, n: int) -> Array:
    """ΣA'B', ΣA'² and ΣB'² of symmetric n × n matrices, with a zero diagonal, given as their pairs."""
    result = np.empty((3, len(a)))
    for row in range(len(a)):
        shift_a, shift_b = _centring_shifts(a[row], n), _centring_shifts(b[row], n)
        ab = aa = bb = 0.0
        pair = 0
        for i in range(n):
            u, v = 2 * shift_a[i], 2 * shift_b[i]
            ab, aa, bb = ab + u * v / 2, aa + u * u / 2, bb + v * v / 2
            for j in range(i + 1, n):
                u, v = a[row, pair] - shift_a[i] - shift_a[j], b[row, pair] - shift_b[i] - shift_b[j]
                ab, aa, bb = ab + u * v, aa + u * u, bb + v * v
                pair += 1
        result[0, row], result[1, row], result[2, row] = 2 * ab, 2 * aa, 2 * bb
    return result


@kernel
def gaussian(pairs: Array, squared_width: Array) -> Array:
    """exp(-M² / width²) - 1, with a width for each row. Centring removes the 1; the diagonal is then 0.

    A series at 1/256 of the exponent, squared eight times, vectorises; the C library's exp does not.
    """
    result = np.empty_like(pairs)
    for row in range(len(pairs)):
        scale = -1 / squared_width[row]
        for pair in range(pairs.shape[1]):
            x, series = max(pairs[row, pair] ** 2 * scale, -40.0) / 256, 0.0
            for order in range(11, 0, -1):
                series = x * (1 / order) * (1 + series)
            for _ in range(8):
                series *= 2 + series
            result[row, pair] = series
    return result


def rbf(pairs: Array, sigma: Array) -> Array:
    return gaussian(pairs, 2 * sigma**2 + EPS)


def alignment(kernel_a: Array, kernel_b: Array, n: int, if_flat: float = 0.0) -> Array:
    """Centred alignment of two results of `gaussian`; `if_flat` where one is constant."""
    ab, aa, bb = _centred_products(kernel_a, kernel_b, n)
    return np.where(aa * bb > 0, ab / (np.sqrt(aa * bb) + 1e-20), if_flat)


def distance_correlation(a: Array, b: Array, n: int) -> Array:
    """The toolkit's dCor: the square of Székely's."""
    ab, aa, bb = _centred_products(a, b, n) / n**2
    defined = (aa > 1e-20) & (bb > 1e-20)
    return np.where(defined, np.clip(ab / np.sqrt(np.where(defined, aa * bb, 1)), 0, 1), 0.0)


def finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def mean_and_median(values: Array) -> tuple[float, float]:
    """Of the finite values; NaN if there are none."""
    kept = finite(values)
    return (float(kept.mean()), float(np.median(kept))) if len(kept) else (np.nan, np.nan)
