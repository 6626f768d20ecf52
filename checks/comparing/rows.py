"""Match the rows of two revisions of a config by key, and see what changed."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from checks.engine.audit import Audit
from checks.engine.signatures import CELL, ConfigSignatures, signatures
from molblocks.blocks import Signatures
from schemas.digests import POSITION_COLUMN
from schemas.loading.rows import Rows
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Integers, Mask

UNMATCHED = -1
SHARD = "shard"
BITS_OF_A_PLACE = 32


class NotComparable(Exception):
    """Some rows of a revision cannot be read, so it cannot be compared. The message says why."""


@dataclass(frozen=True)
class Side:
    """The keys and signatures of one config, in either the candidate or the baseline."""

    files: ConfigFiles
    index: Rows
    signatures: ConfigSignatures
    lengths: Integers
    """Each row's number of conformers, or of energies."""
    shared_digests: Mapping[str, str]
    """The SHA-256 of each file that the other revision has too, by name."""

    @classmethod
    def of(cls, audit: Audit, config: str, name: str) -> "Side":
        """Take a config from an audit. `name` says which revision that is, for `NotComparable`."""
        files, signatures = audit.plan.context.source.configs[config], audit.signatures[config]
        index, lost = audit.identity.extracts.index(files, beside_keys=[SHARD])
        lengths = signatures.column("length").view(np.int64)
        if files.shortfall or lost or len(lengths) != files.rows:
            why = files.shortfall or "some rows cannot be decoded"
            raise NotComparable(f"the {name}'s {config} cannot be compared: {why}")
        return cls(files, index, signatures, lengths, audit.plan.request.shared)

    def origins(self) -> Signatures:
        """Return a signature of each row's file and position there, or 0 for a row of an unshared file."""
        origins = [np.zeros(0, np.uint64)]
        for file in self.files.files:
            digest = self.shared_digests.get(file.name)
            if digest:
                origins.append(np.uint64(int(digest[:15], 16) + 1) + np.arange(file.rows, dtype=np.uint64))
            else:
                origins.append(np.zeros(file.rows, np.uint64))
        return np.concatenate(origins)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that any of its files stores."""
        return sorted({field.name for file in self.files.files for field in file.schema or ()})

    @cached_property
    def starts(self) -> Integers:
        """The place of each row's first conformer in the flat order, followed by the total."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def places_in_shards(self) -> Integers | None:
        """Return each row's shard and its first place in that shard as one number, if there are shards."""
        if SHARD not in self.index.table.schema.names:
            return None
        shards, lengths = self.index.integers(SHARD), self.lengths
        places = shards << BITS_OF_A_PLACE
        order = np.argsort(shards, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            places[rows] += np.cumsum(lengths[rows]) - lengths[rows]
        return places


@dataclass(frozen=True)
class RowDiff:
    """How the rows of a config changed. All indices are rows of the candidate, except those in `removed`."""

    match: Integers
    """Each row's counterpart in the baseline, or UNMATCHED."""
    added: Integers
    removed: Integers
    moved: Integers
    """The smallest set of rows whose moving explains the new order."""
    changed: Integers
    """The rows that differ in more than their `offset`, which changes whenever an earlier row does."""
    changed_columns: dict[str, int]
    shifted: int
    """The number of rows that differ only in their `offset`."""
    changed_beside_conformers: Integers
    """The rows that differ in a column other than their key, their conformers and their `offset`."""
    resized: Integers
    """The rows that have another number of conformers than in the baseline."""
    renamed: Integers
    """The rows that have their counterpart's place and coordinates, but another key."""
    is_twin: Mask
    """Whether each row's counterpart is that same row of a byte-identical file, and needs no comparison."""


def pair_up(ours: Signatures, theirs: Signatures) -> Integers:
    """Return, for each of our signatures, the index of an equal one of theirs, or UNMATCHED.

    Repeated signatures are paired in order, so none of theirs is used twice.
    """
    our_order, their_order = np.argsort(ours, kind="stable"), np.argsort(theirs, kind="stable")
    ours, theirs = ours[our_order], theirs[their_order]
    at = np.arange(len(ours))
    at -= np.searchsorted(ours, ours)
    at += np.searchsorted(theirs, ours)
    found = at < np.searchsorted(theirs, ours, side="right")
    del ours, theirs  # Their sorted copies are no longer needed, and this is where a gate's memory peaks.
    match = np.full(len(at), UNMATCHED)
    match[our_order[found]] = their_order[at[found]]
    return match


def _outside_longest_increasing_subsequence(values: Integers) -> Mask:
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


def _unmatched(match: Integers, baseline: Side) -> tuple[Integers, Integers]:
    """Return the rows of the candidate, and those of the baseline, that have no counterpart yet."""
    is_free = np.ones(len(baseline.index), np.bool_)
    is_free[match[match != UNMATCHED]] = False
    return np.flatnonzero(match == UNMATCHED), np.flatnonzero(is_free)


def _match_rows(candidate: Side, baseline: Side) -> tuple[Integers, Mask, Integers]:
    """Return each row's counterpart, which rows are twins, and which have a corrected key.

    A row of a file that both revisions share is its own twin. The others are matched by key, and then by
    their place and their conformers.
    """
    match = np.full(len(candidate.index), UNMATCHED)
    if (origins := candidate.origins()).any():
        match = np.where(origins == 0, UNMATCHED, pair_up(origins, baseline.origins()))
    is_twin = match != UNMATCHED
    ours, theirs = _unmatched(match, baseline)
    pairs = pair_up(signatures(candidate.index.keys.take(ours)), signatures(baseline.index.keys.take(theirs)))
    match[ours[pairs != UNMATCHED]] = theirs[pairs[pairs != UNMATCHED]]
    renamed = np.zeros(0, np.int64)
    if candidate.index.model.traits().mol_blocks:
        rows = np.intersect1d(*_unmatched(match, baseline), assume_unique=True)
        new, old = (side.signatures.column("structure")[rows] for side in (candidate, baseline))
        renamed = rows[new == old]
        match[renamed] = renamed
    return match, is_twin, renamed


def diff_rows(candidate: Side, baseline: Side) -> RowDiff:
    match, is_twin, renamed = _match_rows(candidate, baseline)
    ours = np.flatnonzero(match != UNMATCHED)
    theirs, compared = match[ours], ours[~is_twin[ours]]
    changed, changed_otherwise, shifted = np.zeros((3, len(compared)), np.bool_)
    changed_columns, traits = {}, candidate.index.model.traits()
    # A column that only one side has is a change of schema, not of each row.
    for name in dict.fromkeys([*candidate.index.model.types(), *candidate.columns]):
        if name in candidate.columns and name in baseline.columns:
            new, old = (side.signatures.column(CELL + name) for side in (candidate, baseline))
            differs = new[compared] != old[match[compared]]
            if name == POSITION_COLUMN:
                shifted = differs
            elif differs.any():
                changed |= differs
                changed_otherwise |= differs & (name not in (*traits.key, traits.mol_blocks))
                changed_columns[name] = int(np.count_nonzero(differs))
    return RowDiff(
        match=match,
        added=np.flatnonzero(match == UNMATCHED),
        removed=_unmatched(match, baseline)[1],
        moved=ours[_outside_longest_increasing_subsequence(theirs)],
        changed=compared[changed],
        changed_columns=changed_columns,
        shifted=int(np.count_nonzero(shifted & ~changed)),
        changed_beside_conformers=compared[changed_otherwise],
        resized=ours[candidate.lengths[ours] != baseline.lengths[theirs]],
        renamed=renamed,
        is_twin=is_twin,
    )
