"""Open one parquet or Arrow file, and find out what it holds or why it cannot be read."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.remap import is_remap
from schemas.shape import PUBLISHED_SHAPE, Shape
from threedcs_common.errors import CannotRun
from threedcs_common.file_heads import HEAD_BYTES, Damage, placeholder

PARQUET_MAGIC = b"PAR1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
ARROW_STREAM_END = ARROW_STREAM_MAGIC + bytes(4)
ARROW_FILE_MAGIC = b"ARROW1"
DECODE_ERRORS = (OSError, pa.ArrowException, ValueError, IndexError, KeyError)
"""The errors that pyarrow raises on damaged bytes.

Its MemoryError, for an absurd length, is an ArrowException.
"""

SHORTEST_MOLBLOCK = 100
LONGEST_MOLBLOCK = 1_000_000


class Digest(NamedTuple):
    """The hash that a file's bytes should have, and who says so."""

    algorithm: Literal["sha256", "git-sha1"]
    value: str
    origin: str

    def mismatch(self, found: str, download: Path | None) -> str:
        """Word a mismatch. It names a download's blob, since a deleted link would only be made again."""
        remedy = f"; delete {download.resolve()} and download it again" if download else ""
        return f"it hashes to {found}, but {self.origin} says {self.value}{remedy}"


class Group(NamedTuple):
    """A parquet row group or an Arrow record batch."""

    rows: int
    stored_bytes: int
    """The group's size before compression."""
    worst_bytes: int
    """The largest size that the group might decode to, since a dictionary can stand for many repeats."""


class Adapter(Protocol):
    """Reads a file that is not stored in its model's columns, such as an SD file."""

    @property
    def holds_lists(self) -> bool:
        """Whether a stored row can have several conformers."""

    def batches(self, file: "DataFile", group: int) -> Iterable[pa.RecordBatch]:
        """Return the rows of one of the file's groups, in the model's columns."""


class Remote(Protocol):
    """The repository from which a file can be fetched."""

    @property
    def streams(self) -> bool:
        """Whether the user wants nothing to be kept."""

    @property
    def cache(self) -> Path: ...

    def on_disk(self, name: str) -> Path | None:
        """Return where the cache has the file's bytes, or None if it lacks them."""

    def download(self, name: str, folder: Path | None = None) -> Path:
        """Fetch a file into this folder, or else into the cache, and return its path."""

    def partial_downloads(self, name: str) -> set[Path]:
        """Return the unfinished copies of the file in the cache, which no later download will resume."""


@dataclass(frozen=True)
class DataFile:
    name: str
    """The path within the source."""
    path: Path
    size: int = 0
    is_parquet: bool = True
    damage: Damage | None = None
    schema: pa.Schema | None = None
    groups: tuple[Group, ...] = ()
    digests: tuple[Digest, ...] = ()
    config: str = ""
    """The file's config. For a file of no known config, this is the name that the README gives it, if any."""
    shape: Shape = PUBLISHED_SHAPE
    """The revision's shape, which decides how the file's columns are read."""
    first_row: int | None = None
    """The number of the file's first row in the whole config, or None after a missing or unreadable file."""
    follows: bool = False
    """Whether no rows are missing between this file and the one before, or the start of the config."""
    features_note: bytes | None = None
    """The description of the columns that `datasets` wrote into the file's metadata."""
    adapter: Adapter | None = None
    is_remap: bool = False
    """Whether `gate --remap` wrote the file. It then describes a release, and is none of its data."""
    remote: Remote | None = field(default=None, compare=False, repr=False)
    """Where to get the file, if it is not at `path` yet. It must then be read through a `Supply`."""

    def at(self, path: Path) -> "DataFile":
        """Return the file as it is once it has arrived at this path."""
        return replace(self, path=path, remote=None)

    def listed(self, algorithm: str) -> str | None:
        """Return the digest that the file should have, if the Hub or its name in a cache gives one."""
        return next((digest.value for digest in self.digests if digest.algorithm == algorithm), None)

    @property
    def name_as_text(self) -> str:
        """The name as a table can hold it, with any bytes that are not UTF-8 spelt out."""
        return self.name.encode(errors="backslashreplace").decode()

    @cached_property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @cached_property
    def stored_bytes(self) -> int:
        return sum(group.stored_bytes for group in self.groups)


def probe(path: Path, name: str) -> DataFile:
    """Read a file's schema and row counts, going by its content rather than its suffix."""
    is_parquet, size = path.suffix != ".arrow", 0
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise OSError(0, "it is not a regular file")
        with path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
            stream.seek(max(size - len(ARROW_STREAM_END), 0))
            tail = stream.read()
    except OSError as error:
        cause = (
            "it is a link to a file that is gone"
            if path.is_symlink() and not path.exists()
            else error.strerror
        )
        return DataFile(name, path, size, is_parquet, Damage("inaccessible", f"it cannot be opened: {cause}"))
    if damage := _damage_at_the_ends(head, tail):
        return DataFile(name, path, size, is_parquet, damage)
    return _outlined(DataFile(name, path, size, head.startswith(PARQUET_MAGIC)), path)


def probe_ends(file: DataFile, head: bytes, tail: bytes) -> DataFile | None:
    """Return what `probe` would, given only the first bytes of a parquet file and a tail with its footer.

    The result is None for a file that is damaged or of another format, which only the whole file can explain.
    """
    if not head.startswith(PARQUET_MAGIC) or _damage_at_the_ends(head, tail):
        return None
    outlined = _outlined(file, PARQUET_MAGIC + tail)
    return None if outlined.damage else outlined


def _outlined(file: DataFile, content: Path | bytes) -> DataFile:
    try:
        schema, groups = _parquet_outline(content) if file.is_parquet else _arrow_outline(file.path)
        schema.names  # noqa: B018  (decodes the names, which may be damaged)
    except DECODE_ERRORS as error:
        return replace(file, damage=Damage("damaged", f"its metadata is damaged ({brief(error)})"))
    note = (schema.metadata or {}).get(b"huggingface")
    return replace(
        file, schema=schema.remove_metadata(), groups=groups, features_note=note, is_remap=is_remap(schema)
    )


def brief(error: BaseException) -> str:
    """Return an error's message on one short line."""
    return " ".join(str(error).split())[:160] or type(error).__name__


def _damage_at_the_ends(head: bytes, tail: bytes) -> Damage | None:
    if damage := placeholder(head):
        return damage
    endings = {
        PARQUET_MAGIC: PARQUET_MAGIC,
        ARROW_STREAM_MAGIC: ARROW_STREAM_END,
        ARROW_FILE_MAGIC: ARROW_FILE_MAGIC,
    }
    for start, end in endings.items():
        if head.startswith(start) or start.startswith(head):
            whole = tail.endswith(end) and len(head) > 2 * len(start)
            return None if whole else Damage("truncated", "it is truncated: its end marker is missing")
    return Damage("unknown-format", f"it is neither parquet nor Arrow: it starts with {head[:12]!r}")


def open_parquet(path: Path, *encoded: str) -> pq.ParquetFile:
    """Open a parquet file for streaming. The columns named in `encoded` are read as dictionaries."""
    # Without these settings pyarrow holds a whole row group in memory, however small the batches.
    return pq.ParquetFile(
        pa.OSFile(os.fsencode(path)),
        read_dictionary=list(encoded),
        pre_buffer=False,
        buffer_size=1 << 20,
        page_checksum_verification=True,
    )


def _parquet_outline(content: Path | bytes) -> tuple[pa.Schema, tuple[Group, ...]]:
    with (
        open_parquet(content) if isinstance(content, Path) else pq.ParquetFile(pa.py_buffer(content)) as file
    ):
        metadata, groups = file.metadata, []
        text_columns = [
            index
            for index in range(metadata.num_columns)
            if file.schema.column(index).path.startswith("mol_block")
        ]
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            worst = group.total_byte_size
            for column in map(group.column, text_columns):
                if column.total_uncompressed_size < SHORTEST_MOLBLOCK * column.num_values:
                    worst += column.num_values * min(column.total_uncompressed_size, LONGEST_MOLBLOCK)
            groups.append(Group(group.num_rows, group.total_byte_size, worst))
        if (
            any(min(group) < 0 for group in groups)
            or sum(group.rows for group in groups) != metadata.num_rows
        ):
            raise ValueError("the row groups do not add up to the file's row count")
        return file.schema_arrow, tuple(groups)


def open_arrow(path: Path) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Return an Arrow file's schema and its batches, which are memory-mapped and not yet validated."""
    mapped = pa.memory_map(os.fsencode(path))
    is_file_format = mapped.read(len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC
    mapped.seek(0)
    if is_file_format:
        file = pa.ipc.open_file(mapped)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(mapped)
    return stream.schema, iter(stream)


def _arrow_outline(path: Path) -> tuple[pa.Schema, tuple[Group, ...]]:
    schema, batches = open_arrow(path)
    groups = []
    for batch in batches:
        batch.validate()
        size = batch.get_total_buffer_size()
        groups.append(Group(batch.num_rows, size, size))
    return schema, tuple(groups)


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return a file's SHA-256, or its Git blob id."""
    with path.open("rb") as stream:
        if algorithm == "git-sha1":
            header = b"blob %d\0" % path.stat().st_size
            return hashlib.file_digest(
                stream, lambda: hashlib.sha1(header, usedforsecurity=False)
            ).hexdigest()
        return hashlib.file_digest(stream, algorithm).hexdigest()


def hash_or_refuse(path: Path, algorithm: str = "sha256") -> str:
    """Return what `hash_file` does, or raise `CannotRun` if the file cannot be read."""
    try:
        return hash_file(path, algorithm)
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from None


def sha256_of(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it cannot be opened."""
    try:
        return hash_file(path) if path.is_file() else None
    except OSError:
        return None
