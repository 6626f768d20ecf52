"""Compute the digests of a file's rows, and from them the content digest of a config."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from schemas.digests import Digests, content_digest
from schemas.loading.parts import Lost, plan_parts, read_span
from schemas.loading.rows import Span
from schemas.sources.files import DataFile
from schemas.sources.served import as_served
from schemas.sources.source import Source

RECORD, TIE = "record", "tie"
SCHEMA = pa.schema({RECORD: pa.binary(), TIE: pa.binary()})
"""`record` is what a row adds to the content digest, and starts with the digest of the whole row.

`tie` is the digest that a waiver is tied to, which leaves out further columns. Both are null for a row that
cannot be decoded.
"""


class Undecodable(Exception):
    """Some rows are missing or cannot be read, so nothing can be said about the content."""


class SpanDigests(NamedTuple):
    table: pa.Table
    damage: str | None = None
    """What is wrong with the first rows that cannot be decoded, if there are any."""

    def records(self, file: DataFile) -> pa.ChunkedArray:
        """Return the records of all rows, or raise `Undecodable`, which names the file."""
        if self.damage:
            raise Undecodable(f"{file.name} cannot be read: {self.damage}")
        return self.table[RECORD]


def digests_table(digests: Digests, file: DataFile, further_columns: Collection[str] = ()) -> pa.Table:
    """Return the digests of a batch of this file's rows. The ties also cover the `further_columns`."""
    kind = file.shape.kind_of(file.config)
    ties = digests.of_columns({*kind.model.types(), *further_columns}, {*kind.optional} - {*further_columns})
    return pa.table([digests.records, ties], schema=SCHEMA)


def joined_digests(pieces: Iterable[pa.Table | Lost]) -> SpanDigests:
    """Join the tables of consecutive batches, with nulls for the rows that were lost between them."""
    tables, damage = [SCHEMA.empty_table()], None
    for piece in pieces:
        if isinstance(piece, Lost):
            damage = damage or piece.damage.detail
            tables.append(pa.table([pa.nulls(piece.span.rows, pa.binary())] * len(SCHEMA), schema=SCHEMA))
        else:
            tables.append(piece)
    return SpanDigests(pa.concat_tables(tables), damage)


def digests_of(span: Span, further_columns: Collection[str] = ()) -> SpanDigests:
    """Read these rows, and return their digests."""
    pieces: list[pa.Table | Lost] = []
    for rows in read_span(span):
        if isinstance(rows, Lost):
            pieces.append(rows)
        else:
            pieces += [digests_table(digests, span.file, further_columns) for digests in rows.digests]
    return joined_digests(pieces)


def config_digest(
    source: Source, config: str, read: Callable[[Sequence[Span]], Iterable[SpanDigests]] | None = None
) -> str:
    """Return a config's content digest, with its files in the order in which `load_dataset` serves them.

    `read` may supply the digests of the config's parts. This raises `Undecodable` if any row is unreadable.
    """
    files = as_served(source).configs[config]
    parts = plan_parts(files)
    digests = read(parts) if read else map(digests_of, parts)
    records = (one.records(part.file) for one, part in zip(digests, parts, strict=True))
    return content_digest(chunk for column in records for chunk in column.chunks)
