"""Arrow columns as the NumPy arrays that rules and checks compute with."""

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
    """A null counts as False."""
    return np.asarray(_filled(flags, False).to_numpy(zero_copy_only=False), np.bool_)


class Lists(NamedTuple):
    """A list column, flattened: row i owns `values[starts[i]:starts[i + 1]]`. A null list is empty."""

    starts: Integers
    values: pa.Array

    @classmethod
    def of(cls, column: pa.Array) -> "Lists":
        """A column of single values counts as lists of one."""
        if not pa.types.is_list(column.type):
            return cls(np.arange(len(column) + 1), column)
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
    """In working types."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> pa.Array:
        chunked = self.table[name]
        return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()

    def value(self, name: str, index: int) -> Any:
        return self.table[name][index].as_py()

    def present(self, *names: str) -> Mask:
        return np.asarray(np.logical_and.reduce([to_mask(self.table[name].is_valid()) for name in names]))

    def integers(self, name: str) -> Integers:
        """With 0 for null."""
        return np.asarray(_filled(self.column(name), 0).to_numpy(), np.int64)

    def lists(self, name: str) -> Lists:
        return Lists.of(self.column(name))

    def value_counts(self, name: str) -> dict[Any, int]:
        """In order of first appearance."""
        return {entry["values"]: entry["counts"] for entry in self.column(name).value_counts().to_pylist()}


def blanked(table: pa.Table, name: str | None) -> pa.Table:
    """With an empty string for each text of this column: small enough to keep, and all that a rule needs."""
    if name is None or name not in table.schema.names:
        return table
    column = Columns(table).column(name)
    starts, texts = Lists.of(column)
    blanks = pc.if_else(texts.is_valid(), "", None)
    if pa.types.is_list(column.type):
        blanks = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), blanks, mask=column.is_null())
    return table.set_column(table.schema.get_field_index(name), name, blanks)
