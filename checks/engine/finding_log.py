"""The log of all findings of a run. They are compressed Arrow tables in transit, and wait on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.report import FORMAT, Finding
from checks.engine.spill import SpilledTables, packed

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


def findings_in(table: pa.Table) -> Iterator[tuple[str, Finding]]:
    """Yield each finding in a table of the log, with its check's id."""
    return ((values.pop("check"), Finding(**values)) for values in table.to_pylist())


class FindingLog(SpilledTables):
    def tables(self, where: pc.Expression | None = None) -> Iterator[pa.Table]:
        """Yield the matching findings a few thousand at a time, in the same order on every call."""
        for table in map(self.__getitem__, range(len(self))):
            if len(chosen := table if where is None else table.filter(where)):
                yield chosen
