"""Decide from a file's bytes whether it holds traj_energies, and at what precision."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from checks.cache.levels import EnergyFinder
from checks.cache.readers import NotOpened, numbers_in
from checks.cache.report import Status
from checks.cache.walk import MAGICS
from schemas.dataset import MOL_TYPES
from schemas.precision import Precision, precision_of
from schemas.sources.files import (
    ARROW_STREAM_MAGIC,
    DECODE_ERRORS,
    PARQUET_MAGIC,
    brief,
    open_arrow,
    open_parquet,
    probe,
)
from schemas.validation.types import LIST_TYPES

HEAD_BYTES = 1 << 16
MAX_SCHEMA_BYTES = 1 << 20
ROWS_TO_RECOGNISE = 100
"""A table that names no rMD17 molecule in this many rows is another dataset."""


class Contents(NamedTuple):
    status: Status
    evidence: str
    is_recognised: bool = True
    """Whether the content proves that this is a copy. If not, the file's path has to show it."""
    is_narrow: bool = False
    """Whether the column's type is narrower than float64. No published revision has such a column."""
    is_pointer: bool = False
    unopened: tuple[str, ...] = ()
    """The members of an archive that were not opened."""


def examine(path: Path) -> Contents | None:
    """Judge the precision of a table that has the columns of traj_energies.

    Return None for a readable table with other columns. Raise OSError if the file cannot be opened.
    """
    with path.open("rb") as stream:
        head = stream.read(8)
        schema = _encoded_schema(stream, head)
    if schema and b"energies" not in schema:  # Searching a schema is many times quicker than parsing it.
        return None
    try:
        return _read(path, is_parquet=head.startswith(PARQUET_MAGIC))
    except DECODE_ERRORS as error:
        return _damaged(path, error)


def search(path: Path, name: str) -> Contents | None:
    """Judge the rMD17 energies among the numbers in a file of any shape, or return None if there are none.

    If there are none in the part that can be read, raise what `numbers_in` raises about the rest.
    """
    finder = EnergyFinder()
    try:
        for numbers in numbers_in(path, name):
            finder.add(numbers)
    except Exception as error:  # Each format's reader has errors of its own for a damaged file.
        if not finder.molecules():
            raise
        found = _verdict(finder.molecules(), is_narrow=finder.is_narrow)
        if isinstance(error, NotOpened) and error.args:
            return found._replace(unopened=error.args)
        if found.status != "float32":
            return Contents("unreadable", f"only a part of it can be read ({brief(error)})")
    return _verdict(finder.molecules(), is_narrow=finder.is_narrow) if finder.molecules() else None


def _encoded_schema(stream: BinaryIO, head: bytes) -> bytes:
    """Return a parquet file's footer or an Arrow stream's first message, or b"" if it cannot be found."""
    size = stream.seek(0, os.SEEK_END)
    if head.startswith(ARROW_STREAM_MAGIC):
        start, length = len(head), int.from_bytes(head[4:], "little")
    else:
        stream.seek(max(size - 8, 0))
        tail = stream.read()
        length = int.from_bytes(tail[:4], "little") if tail.endswith(PARQUET_MAGIC) else 0
        start = size - 8 - length
    if start < 0 or start + length > size or length > MAX_SCHEMA_BYTES:
        return b""
    stream.seek(start)
    return stream.read(length)


def _read(path: Path, is_parquet: bool) -> Contents | None:
    if is_parquet:
        with open_parquet(path) as file:
            columns = _columns(file.schema_arrow)
            return _judge(file.iter_batches(1, columns=columns, use_threads=False)) if columns else None
    schema, batches = open_arrow(path)
    columns = _columns(schema)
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
    return _verdict(molecules, is_named, is_narrow)


def _verdict(
    molecules: Sequence[tuple[str, Precision]], is_recognised: bool = True, is_narrow: bool = False
) -> Contents:
    reduced = [(name, precision) for name, precision in molecules if precision.is_reduced]
    name, precision = (reduced or molecules)[0]
    evidence = (
        f"{len(dict(reduced))} of {len(dict(molecules))} molecules lost precision; in {name}, {precision}"
    )
    return Contents("float32" if reduced else "float64", evidence, is_recognised, is_narrow)


def _damaged(path: Path, error: Exception) -> Contents:
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    # A damaged copy is recognised by the molecule names near its start. A file of traj_frames has them too,
    # but it either has MolBlocks right after them or names only a few.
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
