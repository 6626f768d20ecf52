"""Match the rows of two revisions of a config by key, and see what changed."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from checks.engine.context import Context
from checks.revision.gathering import ConformerStore, Gathered, RowSignatures, RowStore, cell_signatures
from checks.revision.signatures import Signatures, signatures
from schemas.loading.content import digests_in
from schemas.loading.parts import read_index
from schemas.loading.rows import Rows, Span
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

    index: Rows
    signatures: RowSignatures
    conformers: ConformerStore
    files: ConfigFiles
    shared_digests: Mapping[str, str]
    """The SHA-256 of each file that the other revision has too, by name."""

    @classmethod
    def of(cls, files: ConfigFiles, gathered: Gathered, context: Context) -> "Side":
        if files.shortfall:
            raise NotComparable(files.shortfall)
        index, lost = read_index(files)
        rows = gathered.rows.pop(files.config, RowStore())
        if lost or rows.size != files.rows:
            raise NotComparable("some rows cannot be decoded")
        kept = [name for name in (*index.model.traits().key, SHARD) if name in index.table.schema.names]
        index = replace(index, table=index.table.select(kept))
        conformers = gathered.conformers.pop(files.config, ConformerStore())
        shared = {
            name: digest for name, digest in context.known_sha256.items() if name in context.shared_files
        }
        return cls(index, rows.joined(), conformers, files, shared)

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

    def read_cells(self, rows: Integers) -> None:
        """Fill in the signatures of the cells, in each shared file that holds one of these rows."""
        start = 0
        for file in self.files.files:
            if file.name in self.shared_digests and ((rows >= start) & (rows < start + file.rows)).any():
                batches = [cell_signatures([digests]) for digests in digests_in(Span(file, 0, file.rows))]
                for name in batches[0]:
                    cells = np.concatenate([batch[name] for batch in batches])
                    self.signatures.cells[name][start : start + file.rows] = cells
            start += file.rows

    @cached_property
    def starts(self) -> Integers:
        """The place of each row's first conformer in the flat order, followed by the total."""
        return np.concatenate([[0], np.cumsum(self.signatures.lengths)])

    def without_cells(self) -> "Side":
        """Drop the signatures of the columns, which only take memory once the rows are compared."""
        return replace(self, signatures=self.signatures._replace(cells={}))

    def places_in_shards(self) -> Integers | None:
        """Return each row's shard and its first place in that shard as one number, if there are shards."""
        if SHARD not in self.index.table.schema.names:
            return None
        shards, lengths = self.index.integers(SHARD), self.signatures.lengths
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
    changed_columns: dict[str, int]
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


def _match_renamed(match: Integers, candidate: Side, baseline: Side) -> Integers:
    """Match and return the rows that keep their place and their conformers under a corrected key."""
    free = np.ones(len(baseline.index), np.bool_)
    free[match[match != UNMATCHED]] = False
    shared = min(len(match), len(free))
    rows = np.flatnonzero((match[:shared] == UNMATCHED) & free[:shared])
    renamed: Integers = rows[candidate.signatures.coordinates[rows] == baseline.signatures.coordinates[rows]]
    match[renamed] = renamed
    return renamed


def _twins(match: Integers, candidate: Side, baseline: Side) -> Mask:
    """Return a mask of the rows whose counterpart is the same row of a byte-identical file."""
    origins = candidate.origins()
    # UNMATCHED picks the appended 0, which is no row's origin.
    return np.asarray((origins != 0) & (origins == np.append(baseline.origins(), np.uint64(0))[match]))


def diff_rows(candidate: Side, baseline: Side) -> RowDiff:
    match = pair_up(signatures(candidate.index.keys), signatures(baseline.index.keys))
    has_conformers = candidate.index.model.traits().mol_blocks
    renamed = _match_renamed(match, candidate, baseline) if has_conformers else np.zeros(0, np.int64)
    ours = np.flatnonzero(match != UNMATCHED)
    theirs, is_twin = match[ours], _twins(match, candidate, baseline)
    compared = ours[~is_twin[ours]]
    # A repeated key can pair a row of a shared file with some other row. Only then are its values needed.
    candidate.read_cells(compared)
    baseline.read_cells(match[compared])
    new_cells, old_cells = candidate.signatures.cells, baseline.signatures.cells
    changed, changed_columns = np.zeros(len(compared), np.bool_), {}
    # A column that only one side has is a change of schema, not of each row.
    for name in dict.fromkeys([*candidate.index.model.types(), *new_cells]):
        if name in new_cells and name in old_cells:
            differs = new_cells[name][compared] != old_cells[name][match[compared]]
            changed |= differs
            if differs.any():
                changed_columns[name] = int(np.count_nonzero(differs))
    return RowDiff(
        match=match,
        added=np.flatnonzero(match == UNMATCHED),
        removed=np.delete(np.arange(len(baseline.index)), theirs),
        moved=ours[_outside_longest_increasing_subsequence(theirs)],
        changed=compared[changed],
        changed_columns=changed_columns,
        resized=ours[candidate.signatures.lengths[ours] != baseline.signatures.lengths[theirs]],
        renamed=renamed,
        is_twin=is_twin,
    )
