"""Mend a config's rows, a batch at a time and in order."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.repairing.edits import WHOLE_ROW, ConfigEdits
from schemas.sources.rmd17.reference import Reference
from schemas.validation.base import Model
from schemas.validation.columns import Integers, Lists, to_mask
from schemas.validation.types import convert, without_encoding


@dataclass
class MendedSoFar:
    """The state that is carried from one batch of a config to the next."""

    row: int = 0
    conformers: Counter[int] = field(default_factory=Counter)
    """The number of conformers kept so far in each shard, which gives the next offset."""
    changes: Counter[str] = field(default_factory=Counter)
    """The number of changes so far, by their description."""
    left: Counter[str] = field(default_factory=Counter)
    """The number of faults that could not be mended, by their description."""


@dataclass(frozen=True)
class Mender:
    model: type[Model]
    edits: ConfigEdits
    further_columns: Collection[str]
    """The extra columns that have an item for each conformer. In some rows they may be empty instead."""
    reference: Reference | None

    def mend(self, batch: pa.RecordBatch, progress: MendedSoFar) -> pa.RecordBatch:
        """Return the mended batch in its stored types, or the very same object if nothing changes."""
        traits, first = self.model.traits(), progress.row
        progress.row += len(batch)
        if not traits.count:
            return batch
        rows, drops, new_keys = range(first, progress.row), self.edits.drops, self.edits.new_keys
        if keys := {row - first: new_keys[row] for row in rows if row in new_keys}:
            batch = _with_keys(batch, keys, progress)
        if dropped := {row - first: drops[row] for row in rows if row in drops}:
            batch = self._without(batch, dropped, progress)
        if self.reference and not traits.mol_blocks:
            batch = _with_float64_energies(batch, self.reference, progress)
        lengths = pc.list_value_length(batch[traits.items]).fill_null(0).to_numpy().astype(np.int64)
        for name in (name for name in self.model.aligned_columns() if name in batch.schema.names):
            own = pc.list_value_length(batch[name]).fill_null(-1).to_numpy()
            is_wrong = (own != lengths) & ((own >= 0) | (not self.model.is_nullable(name)))
            progress.left[f"rows whose {name} is null or has another length"] += int(is_wrong.sum())
        batch = _with_numbers(batch, traits.count, lengths, progress)
        if "offset" in self.model.types():
            batch = _with_numbers(batch, "offset", self._offsets(batch, lengths, progress), progress)
        return batch

    def _offsets(self, batch: pa.RecordBatch, lengths: Integers, progress: MendedSoFar) -> Integers:
        shards, offsets = np.zeros(len(batch), np.int64), np.empty(len(batch), np.int64)
        if "shard" in self.model.types():
            shards = convert(batch["shard"], pa.int64()).fill_null(-1).to_numpy()
        for shard in np.unique(shards).tolist():
            sizes = lengths[shards == shard]
            offsets[shards == shard] = progress.conformers[shard] + np.cumsum(sizes) - sizes
            progress.conformers[shard] += int(sizes.sum())
        return offsets

    def _without(
        self, batch: pa.RecordBatch, dropped: Mapping[int, Collection[int]], progress: MendedSoFar
    ) -> pa.RecordBatch:
        aligned = [
            name
            for name in (*self.model.aligned_columns(), *self.further_columns)
            if name in batch.schema.names
        ]
        # A dictionary column that only loses rows stays encoded, because all batches of an Arrow file must
        # share one dictionary.
        plain = {
            name: column
            if pa.types.is_dictionary(column.type) and name not in aligned
            else convert(column, without_encoding(column.type))
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        }
        before, stays = Lists.of(plain[self.model.traits().items]).lengths, np.ones(len(batch), np.bool_)
        is_even = np.ones(len(batch), np.bool_)
        for name in aligned:
            lengths = Lists.of(plain[name]).lengths
            may_be_absent = name in self.further_columns or self.model.is_nullable(name)
            is_even &= (lengths == before) | ((lengths == 0) & may_be_absent)
        # Where a row's lists differ in length, nothing says which of their items belong to a conformer.
        uneven = {row for row in dropped if not is_even[row] and WHOLE_ROW not in dropped[row]}
        progress.left["rows left whole, as their lists differ in length"] += len(uneven)
        dropped = {row: conformers for row, conformers in dropped.items() if row not in uneven}
        for row, conformers in dropped.items():
            gone = (
                before[row] if WHOLE_ROW in conformers else sum(0 <= one < before[row] for one in conformers)
            )
            stays[row] = gone < before[row]
            progress.changes["conformers dropped"] += int(gone)
        progress.changes["rows dropped"] += int(np.count_nonzero(~stays))
        for name in aligned:
            plain[name] = _without_items(plain[name], dropped)
        return pa.record_batch(
            [as_stored(plain[field.name].filter(stays), field.type) for field in batch.schema], batch.schema
        )


def as_stored(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast a column to its stored type. Arrow has no cast to list views, so those are built here."""
    if not isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return column.cast(kind)
    lists = column.cast(pa.large_list(kind.value_field))
    views = pa.ListViewArray if isinstance(kind, pa.ListViewType) else pa.LargeListViewArray
    starts = lists.offsets.to_numpy()
    return views.from_arrays(starts[:-1], np.diff(starts), lists.values, kind, mask=lists.is_null())


def _without_items(column: pa.Array, dropped: Mapping[int, Collection[int]]) -> pa.Array:
    lists = Lists.of(column)
    stays, lengths = np.ones(len(lists.values), np.bool_), lists.lengths
    for row in dropped:
        stays[[lists.starts[row] + one for one in dropped[row] if 0 <= one < lengths[row]]] = False
    starts = np.concatenate([[0], np.cumsum(stays)])[lists.starts]
    return pa.ListArray.from_arrays(
        pa.array(starts, pa.int32()), lists.values.filter(stays), mask=column.is_null()
    )


def _with_keys(batch: pa.RecordBatch, keys: Mapping[int, str], progress: MendedSoFar) -> pa.RecordBatch:
    values = [keys.get(row, key) for row, key in enumerate(batch["key"].to_pylist())]
    progress.changes["keys corrected"] += len(keys)
    stored = batch.schema.field("key")
    return batch.set_column(batch.schema.get_field_index("key"), stored, pa.array(values, stored.type))


def _with_numbers(batch: pa.RecordBatch, name: str, right: Integers, progress: MendedSoFar) -> pa.RecordBatch:
    if wrong := len(batch) - int(to_mask(pc.equal(convert(batch[name], pa.int64()), right)).sum()):
        progress.changes[f"values of {name} recomputed"] += wrong
        stored = batch.schema.field(name)
        return batch.set_column(batch.schema.get_field_index(name), stored, pa.array(right).cast(stored.type))
    return batch


def _with_float64_energies(
    batch: pa.RecordBatch, reference: Reference, progress: MendedSoFar
) -> pa.RecordBatch:
    """Restore rMD17's float64 energies in each row whose values are exactly their float32 cast."""
    rows, restored = convert(batch["energies"], pa.list_(pa.float64())).to_pylist(), 0
    for row, mol_type in enumerate(batch["mol_type"].to_pylist()):
        if mol_type in reference.frames and rows[row] is not None:
            theirs = np.asarray(reference.array(mol_type, "energies"))
            if rows[row] == theirs.astype(np.float32).tolist():
                rows[row], restored = theirs.tolist(), restored + 1
            elif rows[row] != theirs.tolist():
                progress.left["molecules whose energies are neither rMD17's nor their float32 cast"] += 1
    if not restored:
        return batch
    progress.changes["molecules' energies restored to float64"] += restored
    return batch.set_column(
        batch.schema.get_field_index("energies"), "energies", pa.array(rows, pa.list_(pa.float64()))
    )
