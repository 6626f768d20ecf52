"""Find where each conformer of the baseline is in the candidate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from checks.comparing.rows import UNMATCHED, RowDiff, Side, pair_up
from checks.engine.signatures import RECORD, ConfigSignatures, Records
from molblocks.shapes import are_alike, occur_among
from schemas.validation.columns import Integers, Mask

CHUNK = 1 << 16
CONFORMERS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class ConformerDiff:
    """Each conformer's fate, in the candidate's flat order. Only `is_removed` is in the baseline's."""

    old_index: NDArray[np.int32]
    """Each conformer's place in the baseline, or UNMATCHED if it was added."""
    is_same: Mask
    """Whether it has that old conformer's atoms, bonds and coordinates, and so keeps its embedding."""
    is_removed: Mask
    reshuffled: Integers
    """The rows that kept their length but hold a conformer that the baseline has in another place."""
    renumbered: int
    """The number of unchanged conformers that are now in another row, or at another position in their row."""


class Matched(NamedTuple):
    """A config whose files differ between the revisions, with its rows and conformers matched."""

    candidate: Side
    baseline: Side
    rows: RowDiff
    conformers: ConformerDiff


def rows_of(starts: Integers, flat: Integers) -> Integers:
    """Return the row of each conformer. Searching only the rows in their range is twice as quick."""
    first, last = np.searchsorted(starts, [flat.min(initial=starts[-1]), flat.max(initial=0)], "right")
    return int(first) - 1 + np.searchsorted(starts[first:last], flat, side="right")


def _bucket(
    store: ConfigSignatures, number: int, buckets: int, among: Mask | None = None
) -> tuple[Integers, Records]:
    """Return the indices and records of one share of the conformers, small enough to fit in memory.

    The share depends on the heavy atoms, so equal conformers fall in the same one in both revisions.
    """
    indices, records = [np.zeros(0, np.int64)], [np.zeros(0, RECORD)]
    for start in range(0, store.conformer_count, CHUNK):
        chunk = store.conformers(slice(start, start + CHUNK))
        chosen = (chunk["atoms"] % buckets == number) & (
            True if among is None else among[start : start + CHUNK]
        )
        indices.append(start + np.flatnonzero(chosen))
        records.append(chunk[chosen])
    return np.concatenate(indices), np.concatenate(records)


def diff_conformers(candidate: Side, baseline: Side, row_diff: RowDiff) -> ConformerDiff:
    """Match the conformers of two revisions, given how their rows match."""
    size, match = candidate.signatures.conformer_count, row_diff.match
    old_index = np.full(size, UNMATCHED, np.int32)
    is_same, is_other, is_moved = np.zeros((3, size), np.bool_)
    is_taken = np.zeros(baseline.signatures.conformer_count, np.bool_)

    # First, compare each conformer with the one at the same position in the matching row.
    lengths_or_zero = np.append(baseline.lengths, 0)
    for start in range(0, size, CHUNK):
        flat = np.arange(start, min(start + CHUNK, size))
        rows = rows_of(candidate.starts, flat)
        slot = flat - candidate.starts[rows]
        if row_diff.is_twin[rows].all():
            old_index[flat] = old = baseline.starts[match[rows]] + slot
            is_same[flat] = is_taken[old] = True
            continue
        ours, old_lengths = candidate.signatures.conformers(flat), lengths_or_zero[match[rows]]
        here = slot < old_lengths
        flat, ours, rows, old_lengths = flat[here], ours[here], rows[here], old_lengths[here]
        old_index[flat] = old = baseline.starts[match[rows]] + slot[here]
        theirs = baseline.signatures.conformers(old)
        is_same[flat] = same = ours["exact"] == theirs["exact"]
        is_taken[old[same]] = True
        both_sound = ~np.isnan(ours["shape"][:, 0] + theirs["shape"][:, 0])
        is_other[flat] = (
            both_sound & (old_lengths == candidate.lengths[rows]) & ~are_alike(ours["shape"], theirs["shape"])
        )

    same_in_own_place = int(is_same.sum())

    # Then search the whole baseline for those that differ there.
    buckets = 0 if is_same.all() else 1 + max(size, len(is_taken)) // CONFORMERS_AT_A_TIME
    for number in range(buckets):
        flat, ours = _bucket(candidate.signatures, number, buckets, ~is_same)
        old, theirs = _bucket(baseline.signatures, number, buckets)
        other = is_other[flat]
        is_moved[flat[other]] = occur_among(
            ours["atoms"][other], ours["shape"][other], theirs["atoms"], theirs["shape"]
        )
        free = np.flatnonzero(~is_taken[old])
        pairs = pair_up(ours["exact"], theirs["exact"][free])
        flat, old = flat[pairs != UNMATCHED], old[free[pairs[pairs != UNMATCHED]]]
        old_index[flat], is_same[flat], is_taken[old] = old, True, True

    # The rest were changed in place. If the old conformer lives on elsewhere, the new one counts as added.
    for start in range(0, size, CHUNK):
        flat = start + np.flatnonzero(
            ~is_same[start : start + CHUNK] & (old_index[start : start + CHUNK] != UNMATCHED)
        )
        displaced = is_taken[old_index[flat]]
        is_taken[old_index[flat]] = True
        old_index[flat[displaced]] = UNMATCHED
    reshuffled = np.unique(rows_of(candidate.starts, np.flatnonzero(is_moved)))
    return ConformerDiff(old_index, is_same, ~is_taken, reshuffled, int(is_same.sum()) - same_in_own_place)
