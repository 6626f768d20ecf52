"""A stable bucket sort that moves a second array along with the keys.

NumPy's sort cannot move a second array, and its speed differs fivefold with the instruction set that it
picks. Distances are spread smoothly, so dealing them twice into evenly spaced buckets nearly sorts them.
"""

import numpy as np

from gce_eval.arrays import Array, starts_of
from molblocks.jit import kernel

_CACHED_ENTRIES = 50_000
_FEW_BUCKETS = 256  # More entries than fit the processor's cache are slow to deal into many buckets.
_SHORT_RUN = 24  # An insertion sort is faster than buckets up to this length.
_LARGEST = 1e308
_ONE = np.uint64(1)  # An unsigned index spares numba its test for counting from the end.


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
    """Do as `sort_with_order` for one row of non-negative float32 keys that were rounded to float16."""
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
    """Deal the entries, deal each crowded bucket again, and finish with an insertion sort."""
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
