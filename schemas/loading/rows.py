"""Batches of a config's rows that know which file and position each row came from."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.digests import Digests
from schemas.kinds import stands_alone
from schemas.models import model_for
from schemas.sources.files import DataFile
from schemas.validation.base import Model
from schemas.validation.columns import Columns, Integers, Mask, blanked
from schemas.validation.failures import FailedRow, Failure, find_failures
from schemas.validation.rule import FOLLOWS, Rule
from schemas.validation.types import TypeFault, type_faults


def type_faults_of(file: DataFile) -> list[TypeFault]:
    return [] if file.schema is None else type_faults(model_for(file.config, file.shape).types(), file.schema)


def unusable_columns(file: DataFile) -> set[str]:
    """Return the model's columns that the file lacks, or stores in a type that cannot be converted."""
    return {fault.column for fault in type_faults_of(file) if not fault.is_usable}


class Span(NamedTuple):
    """Consecutive rows of one file."""

    file: DataFile
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def stored_bytes(self) -> float:
        """An estimate of the uncompressed bytes that these rows take in the file."""
        return self.file.stored_bytes * self.rows / max(self.file.rows, 1)


class Place(NamedTuple):
    """The location of a finding. `file_row` counts within the file, and `row` through the config."""

    config: str | None = None
    file: str | None = None
    file_row: int | None = None
    row: int | None = None
    key: str | None = None

    @property
    def name(self) -> str:
        if self.row is None or stands_alone(self.config):
            return f"row {self.file_row} of {self.file}"
        return f"row {self.row}"


def place_in(file: DataFile, file_row: int, key: str | None = None) -> Place:
    row = None if file.first_row is None else file.first_row + file_row
    return Place(file.config, file.name, file_row, row, key)


@dataclass(frozen=True)
class Rows(Columns):
    model: type[Model]
    spans: tuple[Span, ...] = ()
    """The ranges of files that the rows came from. It is empty for a table that was not read from a file."""
    digests: tuple[Digests, ...] = ()
    """The digests of each span. This is empty unless all columns were read, including the MolBlocks."""

    @property
    def config(self) -> str:
        return self.model.traits().name

    @cached_property
    def keys(self) -> pa.Array:
        """The name of each row, which is its `key`, its `mol_type`, or `mol_type:frame_idx` for a frame."""
        first, *others = (self.column(name).cast(pa.string()) for name in self.model.traits().key)
        return pc.binary_join_element_wise(first, *others, ":") if others else first

    def key(self, index: int) -> str | None:
        key: str | None = self.keys[index].as_py()
        return key

    def place(self, index: int) -> Place:
        if not self.spans:
            return Place(self.config, row=index, key=self.key(index))
        which = int(np.searchsorted(self._span_starts, index, side="right")) - 1
        span = self.spans[which]
        return place_in(span.file, span.start + index - int(self._span_starts[which]), self.key(index))

    @cached_property
    def are_lists(self) -> Mask:
        """A mask of the rows that were stored as lists, so that a finding has to say which item it means."""
        if not self.spans:
            return np.full(len(self), self.model.holds_lists())
        adapters = (span.file.adapter for span in self.spans)
        holds_lists = [adapter.holds_lists if adapter else self.model.holds_lists() for adapter in adapters]
        return np.repeat(holds_lists, [span.rows for span in self.spans])

    @cached_property
    def _span_starts(self) -> Integers:
        return np.cumsum([0, *(span.rows for span in self.spans)])

    @cached_property
    def follows(self) -> Mask:
        """A mask of the rows with no gap before them. For the first row, that means it is row 0."""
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

    def without_text(self) -> "Rows":
        return replace(self, table=blanked(self.table, self.model.traits().mol_blocks), digests=())

    def failures(self, rules: Collection[Rule], columns: Collection[str] | None = None) -> list[Failure]:
        """Validate the rows under these rules, in the given columns or else in all that were read."""
        table = self.table.append_column(FOLLOWS, pa.array(self.follows))
        found = find_failures(
            self.model, table, rules, self.table.schema.names if columns is None else columns
        )
        return list(map(self._sparing_unusable, found))

    def _sparing_unusable(self, failure: Failure) -> Failure:
        """Excuse the nulls that stand for a column which the file lacks.

        That is reported once for the file, and not again for each row.
        """
        lacking = [failure.column in unusable_columns(span.file) for span in self.spans]
        if not any(lacking):
            return failure
        unusable = np.repeat(lacking, [span.rows for span in self.spans])
        return replace(failure, broken=failure.broken & ~unusable, unknown=failure.unknown | unusable)

    def check_id(self, rule: Rule) -> str:
        """Return the id under which the audit reports the rule, and which the loaders' `allow` takes."""
        return f"{self.config}.{rule.name}"

    def message(self, failed: FailedRow) -> str:
        other = failed.evidence.get("other")
        return failed.template.format_map(
            failed.evidence | {"other": other is None or self.place(other).name}
        )


def concatenate(pieces: Sequence[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    table = pa.concat_tables([piece.table for piece in pieces]).combine_chunks()
    spans = tuple(span for piece in pieces for span in piece.spans)
    return Rows(table, pieces[0].model, spans, tuple(one for piece in pieces for one in piece.digests))


def gathered(pieces: Iterable[Rows], at_least_bytes: int) -> Iterator[Rows]:
    """Join consecutive pieces until each has at least this size, because every batch has a fixed cost."""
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
