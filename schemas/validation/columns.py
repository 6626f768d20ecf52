"""Access to Arrow columns as the NumPy arrays that rules and checks compute with."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


def _filled(array: pa.Array, value: int) -> pa.Array:
    return array.fill_null(value) if array.null_count else array


def to_mask(flags: pa.Array | pa.ChunkedArray) -> Mask:
    """Convert Arrow booleans to a NumPy mask, in which a null becomes False."""
    return np.asarray(_filled(flags, False).to_numpy(zero_copy_only=False), np.bool_)


def owners_and_positions(lengths: Integers) -> tuple[Integers, Integers]:
    """Return, for each item of lists with these lengths, the number of its list and its position in it."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


class Lists(NamedTuple):
    """A list column, flattened: row i owns `values[starts[i]:starts[i + 1]]`. A null list is empty."""

    starts: Integers
    values: pa.Array

    @classmethod
    def of(cls, column: pa.Array) -> "Lists":
        """Flatten a list column. A column of single values is treated as lists of one item."""
        if not pa.types.is_list(column.type):
            return cls(np.arange(len(column) + 1), column)
        if len(column) and not column.null_count:
            offsets = column.offsets.to_numpy().astype(np.int64)
            return cls(offsets - offsets[0], column.values[offsets[0] : offsets[-1]])
        lengths = _filled(column.value_lengths(), 0).to_numpy()
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), column.flatten())

    @property
    def lengths(self) -> Integers:
        return np.diff(self.starts)

    @property
    def owners(self) -> Integers:
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths)


@dataclass(frozen=True)
class Columns:
    table: pa.Table
    """The rows, with each column in its working type."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> pa.Array:
        chunked = self.table[name]
        return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()

    def value(self, name: str, index: int) -> Any:
        return self.table[name][index].as_py()

    def present(self, *names: str) -> Mask:
        """Return a mask of the rows in which none of these columns is null."""
        present = np.ones(len(self), np.bool_)
        for column in (self.table[name] for name in names):
            if column.null_count:
                present &= to_mask(column.is_valid())
        return present

    def integers(self, name: str) -> Integers:
        """Return an integer column as a NumPy array, with 0 in place of each null."""
        return np.asarray(_filled(self.column(name), 0).to_numpy(), np.int64)

    def lists(self, name: str) -> Lists:
        return Lists.of(self.column(name))

    def value_counts(self, name: str) -> dict[Any, int]:
        """Count the rows that have each value, in the order in which the values first appear."""
        return {entry["values"]: entry["counts"] for entry in self.column(name).value_counts().to_pylist()}


def blanked(table: pa.Table, name: str | None) -> pa.Table:
    """Return the table with every text in this column replaced by an empty string.

    Rules need only the number of MolBlocks and which are null, and the result is small enough to keep.
    """
    if name is None or name not in table.schema.names:
        return table
    column = Columns(table).column(name)
    starts, texts = Lists.of(column)
    blanks = pc.if_else(texts.is_valid(), "", None) if texts.null_count else pa.repeat("", len(texts))
    if pa.types.is_list(column.type):
        blanks = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), blanks, mask=column.is_null())
    return table.set_column(table.schema.get_field_index(name), name, blanks)
