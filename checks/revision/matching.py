"""Match the rows of two revisions of a config by key, and see what changed."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.fingerprints import Signatures, column_signatures, signatures, with_all_columns_declared
from checks.revision.gathering import ConformerStore, Gathered, RowSignatures
from schemas.loading.parts import read_index
from schemas.loading.rows import Rows
from schemas.models import model_for
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Integers, Mask

UNMATCHED = -1
DERIVED_COLUMN = "offset"
"""It changes in every row after one that is dropped, and says nothing of its own row."""


class NotComparable(Exception):
    """Why a revision's rows cannot all be known."""


@dataclass(frozen=True)
class Side:
    """One revision of a config."""

    index: Rows
    prints: RowSignatures
    large_columns: dict[str, Signatures]
    conformers: ConformerStore

    @classmethod
    def of(cls, files: ConfigFiles, gathered: Gathered) -> "Side":
        if files.shortfall:
            raise NotComparable(files.shortfall)
        files, nothing = (
            with_all_columns_declared(files),
            RowSignatures(np.zeros(0, np.uint64), np.zeros(0, np.uint64), np.zeros(0, np.int64)),
        )
        model, (index, lost) = model_for(files.config, files.shape), read_index(files)
        prints = RowSignatures(
            *map(np.concatenate, zip(nothing, *gathered.rows.pop(files.config, ()), strict=True))
        )
        items = model.traits().items
        others = column_signatures(
            files.files, [name for name in model.types() if name not in (items, *model.index_columns())]
        )
        if lost or others is None or len(prints.lengths) != files.rows:
            raise NotComparable("some rows cannot be decoded")
        return cls(
            index,
            prints,
            {items: prints.items, **others},
            gathered.conformers.pop(files.config, ConformerStore()),
        )

    @cached_property
    def starts(self) -> Integers:
        """Each row's first place in the flat order, and the end."""
        return np.concatenate([[0], np.cumsum(self.prints.lengths)])

    def with_keys_only(self) -> "Side":
        """Once rows are matched, the other columns only take memory."""
        keys = self.index.table.select(self.index.model.traits().key)
        return replace(self, index=replace(self.index, table=keys), large_columns={})

    def column(self, name: str) -> Signatures:
        return self.large_columns[name] if name in self.large_columns else signatures(self.index.column(name))


@dataclass(frozen=True)
class RowDiff:
    """Indices are the candidate's rows, but for `removed`."""

    match: Integers
    """Each row's counterpart in the baseline, or UNMATCHED."""
    added: Integers
    removed: Integers
    moved: Integers
    """The fewest rows whose moving explains the new order."""
    changed: Integers
    changed_columns: dict[str, int]
    resized: Integers
    """Rows with another number of conformers."""
    is_unchanged: Mask
    """In all but its offset."""


def pair_up(ours: Signatures, theirs: Signatures) -> Integers:
    """For each of ours, the index of an equal one of theirs, or UNMATCHED. Repeats pair up in order."""
    our_order, their_order = np.argsort(ours, kind="stable"), np.argsort(theirs, kind="stable")
    ours, theirs = ours[our_order], theirs[their_order]
    at = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    found = at < np.searchsorted(theirs, ours, side="right")
    match = np.full(len(ours), UNMATCHED)
    match[our_order[found]] = their_order[at[found]]
    return match


def _outside_longest_rise(values: Integers) -> Mask:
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


def _match_renamed(match: Integers, candidate: Side, baseline: Side) -> None:
    """A row that keeps its place and its conformers under a new key was corrected, not replaced."""
    free = np.ones(len(baseline.index), np.bool_)
    free[match[match != UNMATCHED]] = False
    shared = min(len(match), len(free))
    rows = np.flatnonzero((match[:shared] == UNMATCHED) & free[:shared])
    renamed = rows[candidate.prints.coordinates[rows] == baseline.prints.coordinates[rows]]
    match[renamed] = renamed


def diff_rows(candidate: Side, baseline: Side) -> RowDiff:
    match = pair_up(signatures(candidate.index.keys), signatures(baseline.index.keys))
    if candidate.index.model.traits().mol_blocks:
        _match_renamed(match, candidate, baseline)
    ours = np.flatnonzero(match != UNMATCHED)
    theirs, is_unchanged = match[ours], match != UNMATCHED
    changed, changed_columns = np.zeros(len(ours), np.bool_), {}
    # A column that only one side has is a change of schema, not of each row.
    for name in (name for name in candidate.index.model.types() if name in baseline.index.model.types()):
        if (differs := candidate.column(name)[ours] != baseline.column(name)[theirs]).any():
            changed |= differs
            changed_columns[name] = int(np.count_nonzero(differs))
            is_unchanged[ours] &= ~differs | (name == DERIVED_COLUMN)
    return RowDiff(
        match=match,
        added=np.flatnonzero(match == UNMATCHED),
        removed=np.delete(np.arange(len(baseline.index)), theirs),
        moved=ours[_outside_longest_rise(theirs)],
        changed=ours[changed],
        changed_columns=changed_columns,
        resized=ours[candidate.prints.lengths[ours] != baseline.prints.lengths[theirs]],
        is_unchanged=is_unchanged,
    )
