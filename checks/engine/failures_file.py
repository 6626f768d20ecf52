"""Every finding as Arrow rows. They travel compressed, and are written as they arrive."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from checks.engine.report import FORMAT, Finding
from schemas.support.output import atomic_write

Sink = Callable[[pa.Table], None]

NUMBERS = ("file_row", "row", "conformer")
FIELDS = ("level", "code", "config", "file", "file_row", "row", "key", "conformer", "message", "waiver")
SCHEMA = pa.schema(
    [(name, pa.int64() if name in NUMBERS else pa.string()) for name in ("check", *FIELDS)],
    metadata={"format": str(FORMAT)},
)


def pack(check_id: str, findings: Sequence[Finding]) -> bytes:
    columns = {name: [getattr(finding, name) for finding in findings] for name in FIELDS}
    for name in ("file", "message"):  # A file's name need not be UTF-8.
        columns[name] = [text and text.encode(errors="backslashreplace") for text in columns[name]]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(pa.table({"check": [check_id] * len(findings), **columns}, SCHEMA))
    return bytes(sink.getvalue())


def unpack(packed: bytes) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()


@contextmanager
def failures_file(path: str | os.PathLike[str] | None) -> Iterator[list[Sink]]:
    """The sinks, none or one, that write `--failures`."""
    if path is None:
        yield []
        return
    with atomic_write(path) as stream, pq.ParquetWriter(stream, SCHEMA, compression="zstd") as writer:
        yield [writer.write_table]
