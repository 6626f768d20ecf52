"""Match the rows of two revisions of a config by key, and see what changed."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.fingerprints import Fingerprints, Indices, Signatures, fold
from molblocks.jit import kernel
from schemas.loading.rows import Rows
from schemas.model.columns import Mask
from schemas.model.values import first_occurrences

UNMATCHED = -1


@dataclass(frozen=True)
class Side:
    """One revision of a config."""

    rows: Rows
    """The index columns of all rows."""
    hashed: Mask
    """False for the rows of a file that the other revision has too, byte for byte."""
    prints: Fingerprints
    """Of the hashed rows."""

    @cached_property
    def slots(self) -> Indices:
        """Each hashed row's index in `prints`."""
        return np.cumsum(self.hashed) - 1

    @cached_property
    def starts(self) -> Indices:
        return np.concatenate([[0], np.cumsum(self.prints.lengths)])


@dataclass(frozen=True)
class RowDiff:
    """Indices are the candidate's rows, but for `removed`."""

    match: Indices
    """Each row's counterpart in the baseline, or UNMATCHED."""
    added: Indices
    removed: Indices
    moved: Indices
    """The fewest rows whose moving explains the new order."""
    changed: Indices
    changed_columns: dict[str, int]
    resized: Indices
    """Rows with another number of conformers."""
    reshuffled: Indices
    """Rows that hold a conformer which the baseline has in another place."""


def _keys(rows: Rows) -> pa.Array:
    """Unique even in a faulty revision: repeats of a key are numbered, and so pair up in order."""
    keys = rows.keys.fill_null("")
    first = first_occurrences(keys)
    if np.array_equal(first, np.arange(len(keys))):
        return keys
    order = np.argsort(first, kind="stable")
    repeat = np.empty(len(keys), np.int64)
    repeat[order] = np.arange(len(keys)) - np.searchsorted(first[order], first[order])
    numbered = pc.binary_join_element_wise(keys, pa.array(repeat).cast(pa.string()), "\0")
    return pc.if_else(pa.array(repeat > 0), numbered, keys)


def _outside_longest_rise(values: Indices) -> Mask:
    outside = np.zeros(len(values), np.bool_)
    if np.all(np.diff(values) > 0):
        return outside
    tails: list[int] = []
    depths = np.empty(len(values), np.int64)
    for index, value in enumerate(map(int, values)):
        depth = depths[index] = bisect_left(tails, value)
        tails[depth : depth + 1] = [value]
    wanted = len(tails) - 1
    for index in range(len(values) - 1, -1, -1):
        if depths[index] == wanted:
            wanted -= 1
        else:
            outside[index] = True
    return outside


@kernel
def _mark_changed_slots(
    ours: Signatures, our_starts: Indices, theirs: Signatures, their_starts: Indices, lengths: Indices
) -> tuple[Mask, Mask]:
    our_marks, their_marks = np.zeros(len(ours), np.bool_), np.zeros(len(theirs), np.bool_)
    for pair in range(len(lengths)):
        for slot in range(lengths[pair]):
            here, there = our_starts[pair] + slot, their_starts[pair] + slot
            if ours[here] != theirs[there] and ours[here] != 0 and theirs[there] != 0:
                our_marks[here] = their_marks[there] = True
    return our_marks, their_marks


def _match_renamed(match: Indices, candidate: Side, baseline: Side) -> None:
    """A row that keeps its place and its conformers under a new key was corrected, not replaced."""
    free = baseline.hashed.copy()
    free[match[match != UNMATCHED]] = False
    shared = min(len(match), len(free))
    rows = np.flatnonzero(((match == UNMATCHED) & candidate.hashed)[:shared] & free[:shared])
    if len(rows) and candidate.rows.model.traits().mol_blocks:
        ours, theirs = (
            fold(side.prints.geometries, side.starts)[side.slots[rows]] for side in (candidate, baseline)
        )
        match[rows[ours == theirs]] = rows[ours == theirs]


def diff_rows(candidate: Side, baseline: Side) -> RowDiff:
    found = pc.index_in(_keys(candidate.rows), _keys(baseline.rows))
    match = found.fill_null(UNMATCHED).to_numpy().astype(np.int64)
    _match_renamed(match, candidate, baseline)
    matched = np.flatnonzero(match != UNMATCHED)
    kept = np.zeros(len(baseline.rows), np.bool_)
    kept[match[matched]] = True

    compared = matched[candidate.hashed[matched] & baseline.hashed[match[matched]]]
    ours, theirs = candidate.slots[compared], baseline.slots[match[compared]]
    changed, changed_columns = np.zeros(len(compared), np.bool_), {}
    # A column that only one side has is a change of schema, not of each row.
    for name in (name for name in candidate.prints.columns if name in baseline.prints.columns):
        differs = candidate.prints.columns[name][ours] != baseline.prints.columns[name][theirs]
        changed |= differs
        if differs.any():
            changed_columns[name] = int(np.count_nonzero(differs))

    lengths = candidate.prints.lengths[ours]
    resized = lengths != baseline.prints.lengths[theirs]
    new, old = candidate.prints.geometries, baseline.prints.geometries
    new_marks, old_marks = _mark_changed_slots(
        new, candidate.starts[ours], old, baseline.starts[theirs], np.where(resized, 0, lengths)
    )
    return RowDiff(
        match=match,
        added=np.flatnonzero(match == UNMATCHED),
        removed=np.flatnonzero(~kept),
        moved=matched[_outside_longest_rise(match[matched])],
        changed=compared[changed],
        changed_columns=changed_columns,
        resized=compared[resized],
        reshuffled=_rows_holding(candidate, new_marks, old[old_marks]),
    )


def _rows_holding(side: Side, marks: Mask, geometries: Signatures) -> Indices:
    """The rows with a marked conformer that is one of the geometries."""
    holds = np.zeros(len(side.prints.lengths), np.bool_)
    geometries.sort()
    step = 1 << 20  # Every conformer may be marked.
    for start in range(0, len(marks) if len(geometries) else 0, step):
        slots = start + np.flatnonzero(marks[start : start + step])
        ours = side.prints.geometries[slots]
        nearest = geometries[np.minimum(np.searchsorted(geometries, ours), len(geometries) - 1)]
        holds[np.searchsorted(side.starts, slots[nearest == ours], side="right") - 1] = True
    return np.flatnonzero(side.hashed)[holds]
