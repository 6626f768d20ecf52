"""Loops over the pairs i < j of a distance matrix, for which NumPy would need large temporary arrays."""

import math

import numpy as np

from gce_eval.arrays import EPS, Array
from molblocks.jit import kernel

_SAME_X = 1e-15  # Isotonic regression pools inputs that are closer than this.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(10, 0, -1))
_HALVINGS = 8
_VANISHING = 40.0  # Adding exp(-40) to 1 changes nothing, so larger exponents are cut to this.


@kernel
def gaussian(pairs: Array, squared_width: Array, result: Array) -> None:
    """Write exp(-pairs² / width²) - 1 into `result`.

    A Taylor series of a much smaller exponent is squared repeatedly. That uses SIMD on every processor, while
    NumPy's `exp` does so only with AVX-512.
    """
    for row in range(len(pairs)):
        values, out, scale = pairs[row], result[row], 1 / squared_width[row]
        for i in range(len(values)):
            exponent = values[i] * values[i] * scale
            small, less_one = -(_VANISHING if exponent > _VANISHING else exponent) / 2**_HALVINGS, 0.0
            for term in _TAYLOR:
                less_one = (less_one + term) * small
            for _ in range(_HALVINGS):
                less_one *= less_one + 2  # This squares 1 + less_one, which doubles the exponent.
            out[i] = (less_one + 1) - 1  # This rounds a tiny result to 0, as `exp(x) - 1` would.


@kernel
def row_sums(pairs: Array, n: int) -> Array:
    """Return the row sums of symmetric n × n matrices with a zero diagonal, each given as a row of pairs."""
    sums = np.zeros((len(pairs), n))
    for matrix in range(len(pairs)):
        start = 0
        for i in range(n):
            later, row, total = sums[matrix, i + 1 :], pairs[matrix, start : start + n - i - 1], 0.0
            for j in range(len(row)):
                total += row[j]
                later[j] += row[j]
            sums[matrix, i] += total
            start += len(row)
    return sums


@kernel
def isotonic_r2(sorted_x: Array, y_by_x: Array) -> Array:
    """Return each row's R² for the best non-decreasing fit of y on x, found by pooling adjacent violators."""
    rows, size = sorted_x.shape
    r2, sums, counts = np.zeros(rows), np.empty(size), np.empty(size, np.int64)
    for row in range(rows):
        x, y = sorted_x[row], y_by_x[row]
        blocks = start = 0
        while start < size:
            total, count = np.float64(y[start]), 1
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
        start, residual, variation, mean = 0, 0.0, 0.0, sums[:blocks].sum() / size
        for block in range(blocks):
            fitted = sums[block] / counts[block]
            for value in y[start : start + counts[block]]:
                residual += (value - fitted) ** 2
                variation += (value - mean) ** 2
            start += counts[block]
        r2[row] = 1 - residual / (variation + EPS)
    return r2


@kernel
def count_below(ordered: Array, queries: Array) -> tuple[Array, Array]:
    """Count the values below each query, and those up to and including it. Both lists must be sorted."""
    below, up_to = np.empty(len(queries), np.int64), np.empty(len(queries), np.int64)
    low = high = 0
    for i, query in enumerate(queries):
        while low < len(ordered) and ordered[low] < query:
            low += 1
        while high < len(ordered) and ordered[high] <= query:
            high += 1
        below[i], up_to[i] = low, high
    return below, up_to


@kernel
def largest_cdf_gap(a: Array, b: Array) -> float:
    """Return the Kolmogorov-Smirnov distance between two sorted lists of the same length.

    It is the smallest shift of positions after which neither list exceeds the other, divided by the length.
    """
    lag = 0
    for i in range(len(a)):
        while lag <= i and (b[i - lag] > a[i] or a[i - lag] > b[i]):
            lag += 1
    return lag / len(a)
