"""Rows of a config that remember where they came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from schemas.configs import MOLBLOCK_COLUMN
from schemas.sources.files import DataFile

Mask = NDArray[np.bool_]


class Span(NamedTuple):
    """Consecutive rows of one file."""

    file: DataFile
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Place(NamedTuple):
    config: str | None = None
    file: str | None = None
    file_row: int | None = None
    row: int | None = None
    key: str | None = None

    @property
    def name(self) -> str:
        return f"row {self.row}" if self.row is not None else f"row {self.file_row} of {self.file}"


def place_in(file: DataFile, file_row: int, key: str | None = None) -> Place:
    row = None if file.first_row is None else file.first_row + file_row
    return Place(file.config, file.name, file_row, row, key)


class Lists(NamedTuple):
    """A list column, flattened: row i owns `values[starts[i]:starts[i + 1]]`. A null list is empty."""

    starts: NDArray[np.int64]
    values: pa.Array

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    @property
    def owners(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths)


def _filled(array: pa.Array, value: int) -> pa.Array:
    return array.fill_null(value) if array.null_count else array


def to_mask(flags: pa.Array | pa.ChunkedArray) -> Mask:
    """A null counts as False."""
    return np.asarray(_filled(flags, False).to_numpy(zero_copy_only=False), np.bool_)


@dataclass(frozen=True)
class Rows:
    config: str
    table: pa.Table
    """In working types, and in one chunk."""
    spans: tuple[Span, ...] = ()
    """Empty for a table that is no file's."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def column(self, name: str) -> pa.Array:
        chunked = self.table[name]
        return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()

    def value(self, name: str, index: int) -> Any:
        return self.table[name][index].as_py()

    def present(self, *names: str) -> Mask:
        return np.asarray(np.logical_and.reduce([to_mask(self.table[name].is_valid()) for name in names]))

    def integers(self, name: str) -> NDArray[np.int64]:
        """With 0 for null."""
        return np.asarray(_filled(self.column(name), 0).to_numpy(), np.int64)

    def lists(self, name: str) -> Lists:
        """A column of single values counts as lists of one."""
        column = self.column(name)
        if not pa.types.is_list(column.type):
            return Lists(np.arange(len(column) + 1), column)
        lengths = _filled(column.value_lengths(), 0).to_numpy()
        return Lists(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), column.flatten())

    def key(self, index: int) -> str | None:
        """`key` where the config has one; else `mol_type`, with `:frame_idx` for a frame."""
        names = [name for name in ("key", "mol_type", "frame_idx") if name in self.table.schema.names]
        values = [self.value(name, index) for name in names]
        return None if None in values or not values else ":".join(map(str, values))

    def place(self, index: int) -> Place:
        if not self.spans:
            return Place(self.config, row=index, key=self.key(index))
        which = int(np.searchsorted(self._span_starts, index, side="right")) - 1
        span = self.spans[which]
        return place_in(span.file, span.start + index - int(self._span_starts[which]), self.key(index))

    @cached_property
    def _span_starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(span.rows for span in self.spans)])

    @cached_property
    def follows(self) -> Mask:
        """Whether each row comes right after the one before; for the first, whether it is row 0."""
        follows = np.ones(len(self), np.bool_)
        for before, span, at in zip((None, *self.spans), self.spans, self._span_starts, strict=False):
            if before is None:
                follows[at] = span.start == 0 and span.file.first_row == 0
            elif span.file.name == before.file.name:
                follows[at] = span.start == before.stop
            elif span.file.first_row is not None and before.file.first_row is not None:
                follows[at] = span.file.first_row + span.start == before.file.first_row + before.stop
            else:
                follows[at] = span.file.follows and span.start == 0 and before.stop == before.file.rows
        return follows

    def unusable(self, name: str) -> Mask:
        """The rows whose file lacks the column, or has it in a type that cannot be read."""
        if not self.spans:
            return np.zeros(len(self), np.bool_)
        lacking = [name in span.file.unusable_columns for span in self.spans]
        return np.repeat(lacking, [span.rows for span in self.spans])

    def without_text(self) -> "Rows":
        """A flag in place of each MolBlock: small enough to keep, and all that the rules on columns need."""
        name = MOLBLOCK_COLUMN.get(self.config, "")
        if name not in self.table.schema.names:
            return self
        column, (starts, texts) = self.column(name), self.lists(name)
        flags = pa.array(np.ones(len(texts), np.bool_), mask=to_mask(texts.is_null()))
        if pa.types.is_list(column.type):
            flags = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), flags, mask=column.is_null())
        return replace(
            self, table=self.table.set_column(self.table.schema.get_field_index(name), name, flags)
        )


def concatenate(pieces: Sequence[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    table = pa.concat_tables([piece.table for piece in pieces]).combine_chunks()
    return Rows(pieces[0].config, table, tuple(span for piece in pieces for span in piece.spans))


def gathered(pieces: Iterable[Rows], at_least_bytes: int) -> Iterator[Rows]:
    """Join small pieces, where each has a fixed cost."""
    pending: list[Rows] = []
    size = 0
    for piece in pieces:
        pending.append(piece)
        size += piece.table.nbytes
        if size >= at_least_bytes:
            yield concatenate(pending)
            pending, size = [], 0
    if pending:
        yield concatenate(pending)
