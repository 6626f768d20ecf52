"""Split a config into parts, and decode a part in bounded batches."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, cast

import pyarrow as pa

from schemas.digests import Digests
from schemas.kinds import stands_alone
from schemas.loading.groups import (
    BATCH_BYTES,
    MB,
    GroupReader,
    Oversized,
    decoded_bytes,
    in_slices,
    refuse_beyond_limit,
)
from schemas.loading.rows import Rows, Span, concatenate, gathered, unusable_columns
from schemas.models import model_for
from schemas.shape import Shape
from schemas.sources.files import DECODE_ERRORS, DataFile, brief
from schemas.sources.source import ConfigFiles
from schemas.sources.supply import arriving
from schemas.validation.types import to_working_types
from threedcs_common.errors import CannotRun
from threedcs_common.file_heads import Damage
from threedcs_common.memory import release_unused_memory


class Lost(NamedTuple):
    """Rows that could not be decoded."""

    span: Span
    damage: Damage


def plan_parts(files: ConfigFiles) -> list[Span]:
    """Split a config into ranges of rows that each take about a second to check.

    The split does not depend on the number of workers, so neither do the results.
    """
    traits = model_for(files.config, files.shape).traits()
    target = int(traits.part_megabytes * MB)
    most_pieces = max(1, traits.tasks_per_row_group // max(1, sum(len(file.groups) for file in files.files)))
    parts = []
    for file in files.files:
        start = stop = size = 0
        for group in file.groups:
            pieces = max(1, min(group.stored_bytes // target, most_pieces if file.is_parquet else group.rows))
            first = stop
            for piece in range(1, pieces + 1):
                stop, size = first + group.rows * piece // pieces, size + group.stored_bytes // pieces
                if size >= target and stop > start:
                    parts.append(Span(file, start, stop))
                    start, size = stop, 0
        if stop > start:
            parts.append(Span(file, start, stop))
    return parts


def read_span(span: Span, columns: Sequence[str] | None = None) -> Iterator[Rows | Lost]:
    """Decode these rows in order, and yield `Lost` for any that cannot be decoded.

    Without `columns`, every stored column is decoded, and those of the model are returned.
    """
    return read_spans([span], columns)


def read_spans(spans: Iterable[Span], columns: Sequence[str] | None = None) -> Iterator[Rows | Lost]:
    """Decode several spans as `read_span` does. Rows of different spans may share a batch."""
    pieces = (piece for span in spans for piece in _decode(span, columns))
    for is_lost, run in groupby(pieces, lambda piece: isinstance(piece, Lost)):
        if is_lost:
            yield from run
        else:  # Tiny row groups are joined, because each batch has a fixed cost.
            yield from gathered(cast(Iterable[Rows], run), BATCH_BYTES // 4)


def decodable_rows(files: ConfigFiles, columns: Sequence[str] | None = None) -> Iterator[Rows]:
    """Yield a whole config in batches, leaving out the rows that `files.readable` reports as undecodable."""
    for file in arriving(files.files):
        yield from (
            piece for piece in read_span(Span(file, 0, file.rows), columns) if isinstance(piece, Rows)
        )


class Excerpt(NamedTuple):
    """The keys and the conformers of some rows of a file."""

    file_rows: list[int]
    table: pa.Table

    def rows_in(self, file: DataFile) -> Rows:
        spans = tuple(Span(file, row, row + 1) for row in self.file_rows)
        return Rows(self.table, model_for(file.config, file.shape), spans)


def excerpts_of(file: DataFile, file_rows: Sequence[int]) -> Iterator[Excerpt]:
    """Yield these rows, which must be sorted, a batch at a time. Undecodable rows are left out."""
    traits = model_for(file.config, file.shape).traits()
    for rows in read_span(Span(file, file_rows[0], file_rows[-1] + 1), [*traits.key, traits.items]):
        if isinstance(rows, Rows):
            start, stop = rows.spans[0].start, rows.spans[-1].stop
            if own := list(file_rows[bisect_left(file_rows, start) : bisect_left(file_rows, stop)]):
                yield Excerpt(own, rows.table.take([row - start for row in own]))


class Index(NamedTuple):
    """The columns of a config that the rules across rows need, and the rows that cannot be decoded."""

    rows: Rows
    lost: list[Lost]


class FileIndex(NamedTuple):
    """One file's share of an index. It does not name the file, so it holds for any copy of it."""

    table: pa.Table
    decoded: list[tuple[int, int]]
    """The start and stop of each range of rows that the table holds."""
    lost: list[tuple[int, int, Damage]]


def _index_columns(config: str, shape: Shape, beside_keys: Collection[str] | None) -> list[str]:
    model = model_for(config, shape)
    wanted = model.types() if beside_keys is None else (*model.traits().key, *beside_keys)
    return [name for name in model.columns_read_whole() if name in wanted]


def _no_rows(config: str, shape: Shape, columns: Sequence[str]) -> pa.Table:
    model = model_for(config, shape)
    return model.working_columns(model.arrow_schema().empty_table(), columns).table


def index_of(span: Span) -> FileIndex:
    """Read the index columns of these rows."""
    columns = _index_columns(span.file.config, span.file.shape, None)
    pieces = list(read_span(span, columns))
    decoded = [piece for piece in pieces if isinstance(piece, Rows)]
    return FileIndex(
        concatenate(decoded).table if decoded else _no_rows(span.file.config, span.file.shape, columns),
        [(one.start, one.stop) for piece in decoded for one in piece.spans],
        [(one.span.start, one.span.stop, one.damage) for one in pieces if isinstance(one, Lost)],
    )


def joined_index(
    files: ConfigFiles, shares: Iterable[FileIndex], beside_keys: Collection[str] | None = None
) -> Index:
    """Join the shares of all files of a config. With `beside_keys`, keep only the keys and those columns."""
    columns = _index_columns(files.config, files.shape, beside_keys)
    tables, spans, lost = [], [], []
    for share, file in zip(shares, files.files, strict=True):
        tables += [share.table.select(columns)] if share.decoded else []
        spans += [Span(file, start, stop) for start, stop in share.decoded]
        lost += [Lost(Span(file, start, stop), damage) for start, stop, damage in share.lost]
    table = pa.concat_tables(tables or [_no_rows(files.config, files.shape, columns)]).combine_chunks()
    del tables
    release_unused_memory()
    return Index(Rows(table, model_for(files.config, files.shape), tuple(spans)), lost)


def read_index(files: ConfigFiles) -> Index:
    return joined_index(files, (index_of(Span(file, 0, file.rows)) for file in arriving(files.files)))


def _decode(span: Span, columns: Sequence[str] | None) -> Iterator[Rows | Lost]:
    file, unusable = span.file, unusable_columns(span.file)
    model = model_for(file.config, file.shape)
    wanted = {name: model.types()[name] for name in (model.types() if columns is None else columns)}
    stored = None if columns is None else [name for name in wanted if name not in unusable]
    reader = GroupReader(file, stored, is_small=set(wanted) <= set(model.index_columns()))
    # A config's index is held in memory whole, so all its batches together count towards the size limit.
    index_columns = () if stands_alone(file.config) else model.columns_read_whole()
    indexed = [name for name in index_columns if name in wanted and name not in unusable]
    stop = held = 0
    for index, group in enumerate(file.groups):
        at, stop = stop, stop + group.rows
        if stop <= span.start or at >= span.stop or not group.rows:
            continue
        done, end = max(at, span.start), min(stop, span.stop)
        try:
            for batch in file.adapter.batches(file, index) if file.adapter else reader.batches(index):
                first, at = at, at + batch.num_rows
                if at > stop:
                    raise ValueError("it holds more rows than the footer says")
                if at <= done:
                    continue
                batch = batch.slice(done - first, min(at, end) - done)
                held += decoded_bytes(batch.select(indexed))
                refuse_beyond_limit(held)
                for piece in in_slices(batch, BATCH_BYTES):
                    table = to_working_types(wanted, piece, unusable)
                    _check_text(table, model.traits().mol_blocks)
                    digests = (Digests(piece),) if columns is None else ()
                    yield Rows(table, model, (Span(file, done, done + piece.num_rows),), digests)
                    done += piece.num_rows
                if done == end:
                    break
            else:
                raise ValueError("it holds fewer rows than the footer says")
        except Oversized as excess:
            yield Lost(Span(file, done, end), Damage("oversized", str(excess)))
        except (FileNotFoundError, PermissionError):
            # The file opened when the run was planned, so this is not the data's fault.
            raise CannotRun(
                f"cannot open {file.path} any more; on a cluster, every worker must see it"
            ) from None
        except DECODE_ERRORS as error:
            detail = f"rows {done} to {end - 1} cannot be decoded ({brief(error)})"
            yield Lost(Span(file, done, end), Damage("damaged", detail))


def _check_text(table: pa.Table, mol_blocks: str | None) -> None:
    """Raise if text is not UTF-8, which parquet readers do not check.

    MolBlocks are left to the scanner, which can blame a single block.
    """
    for name in table.schema.names:
        if name != mol_blocks:
            table[name].validate(full=True)
