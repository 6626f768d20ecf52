"""Decide from a file's bytes whether it holds traj_energies, and at what precision."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from checks.cache.report import Status
from checks.cache.walk import MAGICS
from schemas.dataset import MOL_TYPES
from schemas.precision import Precision, precision_of
from schemas.sources.files import ARROW_FILE_MAGIC, DECODE_ERRORS, PARQUET_MAGIC, brief, probe
from schemas.validation.types import LIST_TYPES

HEAD_BYTES = 1 << 16
ROWS_TO_RECOGNISE = 100
"""A table that names no rMD17 molecule in this many rows is another dataset."""


class Contents(NamedTuple):
    status: Status
    evidence: str
    is_recognised: bool = True
    """This is False if only the file's place or name can say whether it is a copy."""
    is_narrow: bool = False
    """Whether the column's type is narrower than float64, which it is in no revision of the dataset."""
    is_pointer: bool = False


def examine(path: Path) -> Contents | None:
    """Judge a file, or return None if it is a sound file of other data.

    Raise OSError if it cannot be opened.
    """
    with path.open("rb") as stream:
        is_parquet = stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 8, 0))
        tail = stream.read()
        if is_parquet and tail.endswith(PARQUET_MAGIC):
            # Searching a footer is many times quicker than parsing it.
            length = int.from_bytes(tail[:4], "little")
            stream.seek(max(size - 8 - length, 0))
            if length < min(size, HEAD_BYTES << 4) and b"energies" not in stream.read(length):
                return None
        try:
            # We map the file ourselves, because pyarrow cannot open a path that is not UTF-8.
            return _read(pa.py_buffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)), is_parquet)
        except DECODE_ERRORS as error:
            return _damaged(path, error)


def _read(data: pa.Buffer, is_parquet: bool) -> Contents | None:
    if is_parquet:
        file = pq.ParquetFile(data, pre_buffer=False, page_checksum_verification=True)
        columns = _columns(file.schema_arrow)
        return _judge(file.iter_batches(1, columns=columns, use_threads=False)) if columns else None
    if data[: len(ARROW_FILE_MAGIC)].to_pybytes() == ARROW_FILE_MAGIC:
        reader = pa.ipc.open_file(data)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = batches = pa.ipc.open_stream(data)
    columns = _columns(reader.schema)
    return _judge(batch.select(columns) for batch in batches) if columns else None


def _columns(schema: pa.Schema) -> list[str]:
    """Return the columns to read, or none if the table does not have the shape of traj_energies."""
    if schema.names.count("energies") != 1:
        return []
    kind = schema.field("energies").type
    if not isinstance(kind, LIST_TYPES) or not pa.types.is_floating(kind.value_type):
        return []
    return ["energies", "mol_type"] if schema.names.count("mol_type") == 1 else ["energies"]


def _judge(batches: Iterator[pa.RecordBatch]) -> Contents | None:
    molecules: list[tuple[str, Precision]] = []
    rows, is_named, is_narrow = 0, True, False
    for batch in batches:
        batch.validate(full=True)
        is_named = "mol_type" in batch.schema.names
        is_narrow = batch["energies"].type.value_type != pa.float64()
        for index, energies in enumerate(batch["energies"]):
            name = batch["mol_type"][index].as_py() if is_named else f"row {rows}"
            rows += 1
            if name in MOL_TYPES or not is_named:
                values = energies.values.to_numpy(zero_copy_only=False) if energies.is_valid else []
                molecules.append((name, precision_of(values)))
            if rows >= ROWS_TO_RECOGNISE and not (molecules and is_named):
                return None
    if not molecules:
        return None
    if not any(precision.non_zero for _, precision in molecules):
        return Contents("unreadable", "it holds no energies to judge", is_named)
    reduced = [(name, precision) for name, precision in molecules if precision.is_reduced]
    name, precision = (reduced or molecules)[0]
    evidence = f"{len(reduced)} of {len(molecules)} molecules lost precision; in {name}, {precision}"
    return Contents("float32" if reduced else "float64", evidence, is_named, is_narrow)


def _damaged(path: Path, error: Exception) -> Contents:
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    # The first page lists the molecules. That of traj_frames is followed by MolBlocks, or lists only a few.
    is_recognised = (
        head.startswith(MAGICS)
        and b"rmd17_" in head
        and sum(name.removeprefix("rmd17_").encode() in head for name in MOL_TYPES) > len(MOL_TYPES) / 2
        and not any(word in head for word in (b"mol_block", b"V2000"))
    )
    damage = probe(path, path.name).damage
    evidence = damage.detail if damage else f"its data is damaged ({brief(error)})"
    is_pointer = damage is not None and damage.code == "lfs-pointer"
    return Contents("unreadable", evidence, is_recognised, is_pointer=is_pointer)
