"""Stream the floating-point numbers of a file in chunks, whatever its shape, so that memory stays bounded."""

import lzma
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from checks.cache.levels import HIGHEST, LOWEST
from schemas.sources.files import (
    ARROW_FILE_MAGIC,
    ARROW_STREAM_MAGIC,
    DECODE_ERRORS,
    PARQUET_MAGIC,
    open_parquet,
)
from schemas.sources.layout import DATA_SUFFIXES
from schemas.sources.local.compressed import DECOMPRESSORS, decompressed
from threedcs_common.file_heads import HEAD_BYTES, placeholder, read_npy_header

Chunks = Iterator[NDArray[Any]]

CHUNK_VALUES = 1 << 20
CHUNK_BYTES = 1 << 22
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl", ".ndjson", ".xyz", ".extxyz")
ZIP_SUFFIXES = (".npz", ".zip")
UNOPENED_SUFFIXES = (
    *(".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".bin"),  # Loading these can run any code.
    *(".safetensors", ".h5", ".hdf5", ".nc", ".mat", ".db", ".sqlite", ".xlsx", ".tar", ".tgz", ".7z"),
)
KNOWN_SUFFIXES = (".npy", *TEXT_SUFFIXES, *ZIP_SUFFIXES, *DATA_SUFFIXES, *UNOPENED_SUFFIXES)
READ_ERRORS = (*DECODE_ERRORS, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
"""The errors of a damaged file. The RuntimeError is that of an encrypted or unusual zip archive."""

ENERGY_IN_TEXT = re.compile(
    rb"""-(?<!\w-) (
        \d{5,6} (?:[.,]\d+)? (?!\d)                        # -406274.03
      | \d [.,] \d+ [eE]\+?0*[45] (?!\d)                   # -4.0627403e+05
      | \d{2,3} [,.'\ \x80-\xff]+ \d{3} [.,]\d+ (?![\d.,])  # -406,274.03, as a spreadsheet writes it
    )""",
    re.VERBOSE,
)
"""A negative number with five or six digits before its decimal mark, as every rMD17 energy is."""
THOUSANDS_MARK = re.compile(rb"\D+(?=\d{3}[.,])")
LONGEST_NUMBER = 100


class NotOpened(Exception):
    """A file, or those members of an archive that are the arguments, is in a format that we do not read."""


def format_of(name: str) -> str:
    """Return a name's suffix in lower case, ignoring one that only shows compression."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in DECOMPRESSORS else suffix


def numbers_in(path: Path, name: str) -> Chunks:
    """Yield the numbers of the file that goes by this name. Some that cannot be energies are left out.

    A damaged file raises one of `READ_ERRORS`. `NotOpened` is raised after all that can be read was yielded.
    """
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        damage = placeholder(head)
        if _is_side_file(name) or (damage and damage.code == "lfs-pointer"):
            return
        if head.startswith(PARQUET_MAGIC):
            yield from _in_parquet(path)
        elif head.startswith(ARROW_FILE_MAGIC) or _is_arrow_stream(head):
            yield from _in_arrow(stream, is_file_format=head.startswith(ARROW_FILE_MAGIC))
        elif name.endswith(DATA_SUFFIXES):
            raise ValueError("it is neither parquet nor Arrow")
        elif name.lower().endswith(ZIP_SUFFIXES):
            yield from _in_zip(stream)
        else:
            yield from _in_stream(stream, name)


def _is_side_file(name: str) -> bool:
    """Say whether macOS wrote this file, to keep the attributes of another with the same suffix."""
    return os.path.basename(name).startswith("._")


def _is_arrow_stream(head: bytes) -> bool:
    """Say whether this is an Arrow stream. Other files have its first four bytes, but then no length."""
    has_length = 0 < int.from_bytes(head[4:8], "little", signed=True) < CHUNK_BYTES
    return head.startswith(ARROW_STREAM_MAGIC) and has_length


def _in_parquet(path: Path) -> Chunks:
    with open_parquet(path) as file:
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            columns = list(filter(_may_hold_energies, map(group.column, range(group.num_columns))))
            if values := sum(column.num_values for column in columns):
                rows = max(CHUNK_VALUES * group.num_rows // values, 1)
                names = [column.path_in_schema for column in columns]
                for batch in file.iter_batches(rows, [index], names, use_threads=False):
                    yield from _in_column(batch.to_struct_array())


def _may_hold_energies(column: Any) -> bool:
    """Say whether a parquet column chunk must be read, going by its type and by the range in the footer."""
    if column.physical_type not in ("FLOAT", "DOUBLE"):
        return False
    known = column.statistics
    return not (known and known.has_min_max and (known.min > HIGHEST or known.max < LOWEST))


def _in_arrow(stream: IO[bytes], is_file_format: bool) -> Chunks:
    mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if is_file_format:
        file = pa.ipc.open_file(pa.py_buffer(mapped))
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pa.ipc.open_stream(pa.py_buffer(mapped))
    for batch in batches:
        batch.validate()
        for chunk in _in_column(batch.to_struct_array()):
            yield chunk
            # One batch can fill a file, so we give back the pages that were read. Windows does so by itself.
            if hasattr(mapped, "madvise"):
                mapped.madvise(mmap.MADV_DONTNEED)


def _in_column(column: pa.Array) -> Chunks:
    if pa.types.is_floating(column.type):
        for start in range(0, len(column), CHUNK_VALUES):
            yield column.slice(start, CHUNK_VALUES).to_numpy(zero_copy_only=False)
    elif isinstance(column, pa.ExtensionArray):
        yield from _in_column(column.storage)
    elif isinstance(column, pa.DictionaryArray):
        yield from _in_column(column.dictionary)
    elif isinstance(column, pa.StructArray | pa.UnionArray):
        for index in range(column.type.num_fields):
            yield from _in_column(column.field(index))
    elif pa.types.is_nested(column.type):
        yield from _in_column(column.values)


def _in_zip(stream: IO[bytes]) -> Chunks:
    unopened = []
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            try:
                with archive.open(member) as content:
                    yield from _in_stream(content, member.filename)
            except NotOpened:
                unopened.append(member.filename)
    if unopened:
        raise NotOpened(*unopened)


def _in_stream(stream: IO[bytes], name: str) -> Chunks:
    kind = format_of(name)
    if kind not in KNOWN_SUFFIXES or _is_side_file(name):
        return
    if kind not in (".npy", *TEXT_SUFFIXES):
        raise NotOpened
    stream = decompressed(stream, name)
    yield from _in_npy(stream) if kind == ".npy" else _in_text(stream)


def _in_npy(stream: IO[bytes]) -> Chunks:
    shape, _, dtype = read_npy_header(stream)
    if dtype.hasobject:  # NumPy stores such an array as a pickle.
        raise NotOpened
    if dtype.kind != "f" and not dtype.names:
        return
    total, step = prod(shape), max(CHUNK_BYTES // max(dtype.itemsize, 1), 1)
    for start in range(0, total, step):
        count = min(step, total - start)
        data = stream.read(count * dtype.itemsize)
        yield from _in_array(np.frombuffer(data, dtype, len(data) // dtype.itemsize))
        if len(data) < count * dtype.itemsize:
            raise EOFError("it is truncated")


def _in_array(array: NDArray[Any]) -> Chunks:
    if array.dtype.kind == "f":
        yield array.ravel()
    for field in array.dtype.names or ():
        yield from _in_array(array[field])


def _in_text(stream: IO[bytes]) -> Chunks:
    """Yield the numbers in a text that are written like energies.

    We need no rows or columns, so we use no CSV or JSON reader. Those would leave the lists in CSV cells
    unread, and would stop at a title line, a ragged row or indented JSON.
    """
    rest = b""
    while data := stream.read(CHUNK_BYTES):
        text = rest + data.replace(b"\0", b"")  # UTF-16 has a zero byte beside each digit.
        # The last number may go on in the next chunk.
        cut = text.rfind(b"-", -LONGEST_NUMBER)
        text, rest = (text, b"") if cut < 0 else (text[:cut], text[cut:])
        yield _energies_in(text)
    yield _energies_in(rest)


def _energies_in(text: bytes) -> NDArray[np.float64]:
    numbers = ENERGY_IN_TEXT.findall(text.replace("\N{MINUS SIGN}".encode(), b"-"))
    return -np.array([float(THOUSANDS_MARK.sub(b"", number).replace(b",", b".")) for number in numbers])
