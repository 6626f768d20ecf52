"""Stream the floating-point numbers of a file in chunks, whatever its shape, so that memory stays bounded."""

import codecs
import io
import mmap
import re
import zipfile
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from checks.cache.levels import HIGHEST, LOWEST
from checks.cache.walk import is_side_file, is_text, starts_like_a_table
from schemas.sources.files import ARROW_FILE_MAGIC, PARQUET_MAGIC, open_parquet
from schemas.sources.layout import DATA_SUFFIXES
from schemas.sources.local.compressed import DECOMPRESSORS, decompressed
from threedcs_common.file_heads import HEAD_BYTES, placeholder, read_npy_header

Chunks = Iterator[NDArray[Any]]

CHUNK_VALUES = 1 << 20
CHUNK_BYTES = 1 << 22
FIRST_CHUNK_BYTES = 1 << 14
"""This is enough for the longest header that NumPy accepts. Of most binary files we read no more."""
LARGEST_RECORD_BYTES = 1 << 26
NPY_MAGIC = b"\x93NUMPY"
ZIP_SUFFIXES = (".npz", ".zip")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xyz", ".extxyz", ".log")
"""These files are read to their end, even if they hold control characters."""
TELLING_SUFFIXES = (".npy", *TEXT_SUFFIXES, *ZIP_SUFFIXES, *DATA_SUFFIXES, *DECOMPRESSORS)
"""The suffixes that decide how a file is read. Any other file is read as its first bytes show."""
NO_DATA_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".pdf", ".pyc", ".so", ".ds_store")
"""Files with these endings hold no energies, although their names or folders often suggest it."""

ENERGY_IN_TEXT = re.compile(
    rb"""-(?<!\w-) (
        \d{5,6} (?:[.,]\d+)? (?!\d)        # -406274.03
      | \d [.,] \d+ [eE]\+?0*[45] (?!\d)   # -4.0627403e+05
    )""",
    re.VERBOSE,
)
"""A negative number with five or six digits before its decimal mark, as every rMD17 energy is."""
LONGEST_NUMBER = 100


class NotOpened(Exception):
    """A file is in a format that we do not read. For an archive, the arguments name the unread members."""


def numbers_in(path: Path, name: str) -> Chunks:
    """Yield the file's numbers, though not always those that cannot be energies.

    The suffix of `name` chooses the reader, since a cached blob has no suffix of its own. A damaged file
    raises the error of its reader. `NotOpened` is raised only after everything readable has been yielded.
    """
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        damage = placeholder(head)
        if starts_like_a_table(head):
            is_parquet, is_file_format = head.startswith(PARQUET_MAGIC), head.startswith(ARROW_FILE_MAGIC)
            yield from _in_parquet(path) if is_parquet else _in_arrow(stream, is_file_format)
        elif is_side_file(name) or (damage and damage.code == "lfs-pointer"):
            return
        elif name.endswith(DATA_SUFFIXES):
            raise ValueError("it is neither parquet nor Arrow")
        elif name.lower().endswith(ZIP_SUFFIXES):
            yield from _in_zip(stream)
        else:
            yield from _in_stream(stream, name)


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
            if is_side_file(member.filename):
                continue
            # With any other compression, Python would unpack the whole member into memory at once.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is packed by another method than deflate; unpack it and scan its files")
            try:
                with archive.open(member) as content:
                    yield from _in_stream(content, member.filename)
            except NotOpened:
                unopened.append(member.filename)
    if unopened:
        raise NotOpened(*unopened)


def _in_stream(stream: IO[bytes], name: str) -> Chunks:
    stream = decompressed(stream, name)
    head = stream.read(FIRST_CHUNK_BYTES)
    suffix = next((one for one in reversed(Path(name.lower()).suffixes) if one not in DECOMPRESSORS), "")
    if head.startswith(NPY_MAGIC):
        yield from _in_npy(head, stream)
    elif suffix == ".npy":
        raise ValueError("it is no NumPy array")
    elif is_text(head) or not (name.lower().endswith(NO_DATA_ENDINGS) or ".git" in Path(name).parts):
        yield from _in_text(head, stream, is_named_as_text=suffix in TEXT_SUFFIXES)


def _in_npy(head: bytes, rest: IO[bytes]) -> Chunks:
    start_of_file = io.BytesIO(head)
    shape, _, dtype = read_npy_header(start_of_file)
    # NumPy stores an array of objects as a pickle.
    if dtype.hasobject or dtype.itemsize > LARGEST_RECORD_BYTES:
        raise NotOpened
    if not dtype.itemsize or (dtype.kind != "f" and not dtype.names):
        return
    total, step = prod(shape), max(CHUNK_BYTES // dtype.itemsize, 1)
    for start in range(0, total, step):
        size = min(step, total - start) * dtype.itemsize
        data = start_of_file.read(size)
        data += rest.read(size - len(data))
        yield from _in_array(np.frombuffer(data, dtype, len(data) // dtype.itemsize))
        if len(data) < size:
            raise EOFError("it is truncated")


def _in_array(array: NDArray[Any]) -> Chunks:
    if array.dtype.kind == "f":
        yield array.ravel()
    for field in array.dtype.names or ():
        yield from _in_array(array[field])


def _in_text(data: bytes, rest: IO[bytes], *, is_named_as_text: bool) -> Chunks:
    """Yield the numbers in a text that are written like energies. Raise `NotOpened` where it is no text.

    We need no rows or columns, so we use no CSV or JSON reader. Those would leave the lists in CSV cells
    unread, and would stop at a title line, a ragged row or indented JSON.
    """
    unfinished, is_utf16 = b"", data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    while data:
        text = unfinished + data.replace(b"\0", b"")  # UTF-16 has a zero byte beside each digit.
        text = text.replace("\N{MINUS SIGN}".encode(), b"-")
        # The last number may go on in the next chunk.
        cut = text.rfind(b"-", -LONGEST_NUMBER)
        text, unfinished = (text, b"") if cut < 0 else (text[:cut], text[cut:])
        yield _energies_in(text)
        if not (is_named_as_text or is_utf16 or is_text(data)):
            raise NotOpened
        data = rest.read(CHUNK_BYTES)
    yield _energies_in(unfinished)


def _energies_in(text: bytes) -> NDArray[np.float64]:
    numbers = ENERGY_IN_TEXT.findall(text)
    return -np.array([float(number.replace(b",", b".")) for number in numbers])
