"""All findings of a run: the log in which they wait on disk, and the file that `--failures` writes."""

import json
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from checks.engine.part import Part
from checks.engine.results import FORMAT, Finding
from checks.engine.review import WaiverScope
from checks.engine.spill import SpilledTables, packed, unpacked
from schemas.loading.rows import Span
from schemas.sources.files import DECODE_ERRORS, brief, open_parquet, probe
from threedcs_common.errors import CannotRun
from threedcs_common.output import atomic_write

TYPES = {"file_row": pa.int64(), "row": pa.int64(), "conformer": pa.int64(), "value": pa.float64()}
FIELDS = tuple(field.name for field in fields(Finding) if field.name != "depiction")
SCHEMA = pa.schema(
    {name: TYPES.get(name, pa.string()) for name in ("check", *FIELDS)}, metadata={"format": str(FORMAT)}
)


def pack(check_id: str, findings: Sequence[Finding]) -> bytes:
    columns = {name: [getattr(finding, name) for finding in findings] for name in FIELDS}
    for name in ("file", "message"):  # A file's name need not be UTF-8.
        columns[name] = [text and text.encode(errors="backslashreplace") for text in columns[name]]
    return packed(pa.table({"check": [check_id] * len(findings), **columns}, SCHEMA), "zstd")


def located(findings: bytes, part: Part) -> bytes:
    """Give the packed findings of a part's task the names of their files, and their rows' numbers."""
    table = unpacked(findings)
    files, numbers = [span.file for span in part.spans], table["file"].cast(pa.int64())
    names = pa.array([file.name_as_text for file in files]).take(numbers)
    rows = pc.add(table["file_row"], pa.array([file.first_row for file in files], pa.int64()).take(numbers))
    for column, values in (("file", names), ("row", rows)):
        table = table.set_column(SCHEMA.get_field_index(column), column, values)
    return packed(table, "zstd")


def findings_in(table: pa.Table) -> Iterator[tuple[str, Finding]]:
    """Yield each finding in a table of the log, with its check's id."""
    return ((values.pop("check"), Finding(**values)) for values in table.to_pylist())


class FindingLog(SpilledTables):
    def tables(self, where: pc.Expression | None = None) -> Iterator[pa.Table]:
        """Yield the matching findings a few thousand at a time, in the same order on every call."""
        for table in self:
            if len(chosen := table if where is None else table.filter(where)):
                yield chosen

    def findings(self, where: pc.Expression | None = None) -> Iterator[tuple[str, Finding]]:
        """Yield the matching findings one by one, each with its check's id."""
        return (one for table in self.tables(where) for one in findings_in(table))

    def by_part(self, parts: Sequence[Span]) -> Iterator[tuple[Span, pa.Table]]:
        """Yield each part with the findings on its rows. The log is read once, and sorted on disk."""
        numbers_by_file = defaultdict(list)
        for number, part in enumerate(parts):
            numbers_by_file[part.file.name_as_text].append(number)
        spilled, pieces_by_part = SpilledTables(), defaultdict(list)
        for table in self.tables(pc.field("file_row").is_valid()):
            positions, places = defaultdict(list), table.select(["file", "file_row"]).to_pylist()
            for position, place in enumerate(places):
                numbers = numbers_by_file.get(place["file"], [])
                which = bisect_right(numbers, place["file_row"], key=lambda number: parts[number].stop)
                if which < len(numbers):
                    positions[numbers[which]].append(position)
            for number, own in positions.items():
                pieces_by_part[number].append(len(spilled))
                spilled.append(packed(table.take(own), "zstd"))
        for number, part in enumerate(parts):
            yield (
                part,
                pa.concat_tables([SCHEMA.empty_table(), *(spilled[at] for at in pieces_by_part[number])]),
            )


def findings_by_row(table: pa.Table, rows: Span) -> dict[int, list[tuple[str, Finding]]]:
    """Group those of one file's findings that lie in these rows, by the row's position among them."""
    by_row, row = defaultdict(list), pc.field("file_row")
    for check, finding in findings_in(table.filter((row >= rows.start) & (row < rows.stop))):
        by_row[(finding.file_row or 0) - rows.start].append((check, finding))
    return dict(sorted(by_row.items()))


LATER_COLUMNS = ("value", "suspect", "like", "expected_key", "row_digest", "digest")
"""Failures files of older versions lack these columns."""


def write_failures(
    path: str | os.PathLike[str],
    log: FindingLog,
    file_sizes: Mapping[str, int],
    untried_waivers: Mapping[WaiverScope, str],
) -> None:
    """Write the findings. The waivers that the run could not try go along, so that `waive` can keep them."""
    notes = {
        "file_sizes": json.dumps(file_sizes),
        "untried_waivers": json.dumps(
            [{**scope._asdict(), "reason": why} for scope, why in untried_waivers.items()]
        ),
    }
    schema = SCHEMA.with_metadata({**SCHEMA.metadata, **notes})
    with atomic_write(path) as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for table in log.tables():
            writer.write_table(table)


def _note(path: str | os.PathLike[str], name: bytes) -> Any:
    """Return an entry of the file's metadata, or None. Tools such as pandas drop these when they filter."""
    with suppress(*DECODE_ERRORS), open_parquet(Path(path)) as file:
        return json.loads((file.schema_arrow.metadata or {})[name])
    return None


def audited_sizes(path: str | os.PathLike[str]) -> dict[str, int]:
    """Return the size of each audited file by name, as far as the failures file says."""
    return dict(_note(path, b"file_sizes") or {})


def untried_waivers(path: str | os.PathLike[str]) -> dict[WaiverScope, str] | None:
    """Return the run's waivers for checks that did not run, or None if the file does not say."""
    if (entries := _note(path, b"untried_waivers")) is None:
        return None
    return {WaiverScope(*map(entry.get, WaiverScope._fields)): entry["reason"] for entry in entries}


def read_failures(path: str | os.PathLike[str]) -> Iterator[tuple[str, Finding]]:
    """Yield each finding with its check's id. The file may have been filtered and saved by another tool."""
    outline, advice = probe(Path(path), str(path)), "`audit` and `gate` write one with --failures"
    if outline.damage or not outline.is_parquet:
        cause = outline.damage.detail if outline.damage else "it is not parquet"
        raise CannotRun(f"{path} is no failures file: {cause}; {advice}")
    try:
        with open_parquet(Path(path)) as file:
            schema = file.schema_arrow
            version = (schema.metadata or {}).get(b"format", b"%d" % FORMAT).decode(errors="replace")
            if version != str(FORMAT):
                raise CannotRun(f"{path} has format {version}, and this version reads format {FORMAT}")
            if missing := [name for name in SCHEMA.names if name not in (*schema.names, *LATER_COLUMNS)]:
                raise CannotRun(f"{path} is no failures file: it has no column {missing[0]!r}; {advice}")
            names = [name for name in SCHEMA.names if name in schema.names]
            for batch in file.iter_batches(columns=names):
                batch = batch.select(names).cast(pa.schema(map(SCHEMA.field, names)))
                if batch["check"].null_count or batch["code"].null_count:
                    raise ValueError("a finding has no check or no code")
                yield from findings_in(batch)
    except DECODE_ERRORS as error:
        raise CannotRun(f"cannot read the failures file {path}: {brief(error)}") from None
