"""Copy or rewrite one data file, in bounded memory."""

import copy
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from checks.repairing.mending import MendedSoFar, Mender, as_stored
from schemas.loading.groups import BATCH_BYTES, GroupReader, array_bytes, in_slices
from schemas.sources.files import DataFile, open_arrow, open_parquet
from schemas.validation.types import convert, without_encoding

GROUP_BYTES = 96 << 20
"""A larger row group is cut into several, because a parquet writer holds a whole one in memory."""
CHUNKING = b"content_defined_chunking"
"""The metadata key under which `datasets` records how it cut a parquet file into pages."""


class Written(NamedTuple):
    is_changed: bool
    rows: int
    decoded_bytes: int
    is_widened: bool
    """Whether the file's energies were stored as float32 and are now float64."""


def stored_batches(file: DataFile) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the file's rows in their stored types, each batch with the number of its row group."""
    if not file.is_parquet:
        # Record batches stay whole where possible, because Arrow would write all buffers of a view column
        # again with each slice.
        for number, batch in enumerate(open_arrow(file.path)[1]):
            batch.validate(full=True)
            yield from ((number, piece) for piece in in_slices(batch, GROUP_BYTES))
        return
    reader = GroupReader(file)
    for number in (number for number, group in enumerate(file.groups) if group.rows):
        for batch in reader.batches(number):
            for piece in in_slices(batch, BATCH_BYTES):
                yield number, piece if piece.schema.equals(file.schema) else _decoded(piece, file.schema)


def _decoded(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = (
        one if one.type == field.type else as_stored(convert(one, without_encoding(field.type)), field.type)
        for one, field in zip(batch.columns, schema, strict=True)
    )
    return pa.record_batch(list(columns), schema)


def mend_file(
    file: DataFile, target: Path, mender: Mender, progress: MendedSoFar
) -> tuple[Written, MendedSoFar]:
    """Write the mended file, or copy it if nothing in it changes.

    A first pass finds out whether it changes, so that an unchanged file keeps its bytes.
    """
    trial, is_changed, is_widened, rows, size = copy.deepcopy(progress), False, False, 0, 0
    for _, batch in stored_batches(file):
        mended = mender.mend(batch, trial)
        is_changed, rows = is_changed or mended is not batch, rows + len(mended)
        size += sum(map(array_bytes, mended.columns))
        is_widened |= (
            file.shape.kind_of(file.config).name == "traj_energies"
            and mended["energies"].type.value_type != batch["energies"].type.value_type
        )
    if is_changed:
        batches = ((group, mender.mend(batch, progress)) for group, batch in stored_batches(file))
        _write(file, target, batches, is_widened)
    else:
        shutil.copyfile(file.path, target)
    return Written(is_changed, rows, size, is_widened), trial


def _write(
    file: DataFile, target: Path, batches: Iterable[tuple[int, pa.RecordBatch]], is_widened: bool
) -> None:
    schema = open_parquet(file.path).schema_arrow if file.is_parquet else open_arrow(file.path)[0]
    if is_widened:  # The metadata of `datasets` would still say float32.
        at = schema.get_field_index("energies")
        schema = schema.set(at, pa.field("energies", pa.list_(pa.float64()))).remove_metadata()
    with pa.OSFile(bytes(target), "wb") as sink, _writer(file, sink, schema) as writer:
        for table in _groups(batches, schema):
            writer.write_table(table, len(table))


def _writer(file: DataFile, sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    if file.is_parquet:
        return _parquet_writer(open_parquet(file.path).metadata, sink, schema)
    with file.path.open("rb") as stream:
        is_stream = stream.read(1) == b"\xff"
    return (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(sink, schema)


def _parquet_writer(old: pq.FileMetaData, sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Write as the old file was written. The Hub can then store only the chunks that have changed."""
    column = old.row_group(0).column(old.num_columns - 1)
    chunking = (old.metadata or {}).get(CHUNKING)
    writer = pq.ParquetWriter(
        sink,
        schema,
        compression=column.compression.replace("UNCOMPRESSED", "NONE"),
        write_page_checksum=True,
        write_page_index=column.has_offset_index,
        use_content_defined_chunking=json.loads(chunking) if chunking else False,
    )
    if chunking:
        writer.add_key_value_metadata({CHUNKING: chunking})
    return writer


def _groups(batches: Iterable[tuple[int, pa.RecordBatch]], schema: pa.Schema) -> Iterator[pa.Table]:
    """Join the batches into the row groups that the source had, leaving out any that are now empty."""
    pending, size, current = list[pa.RecordBatch](), 0, 0
    for group, batch in (pair for pair in batches if len(pair[1])):
        if pending and (group != current or size >= GROUP_BYTES):
            yield pa.Table.from_batches(pending, schema)
            pending, size = [], 0
        pending.append(batch.cast(schema))
        size, current = size + sum(map(array_bytes, batch.columns)), group
    if pending:
        yield pa.Table.from_batches(pending, schema)
