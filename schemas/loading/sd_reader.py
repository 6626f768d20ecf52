"""Open an SD file or a molfile as rows of the kind `conformers`.

The file is read once to cut it into chunks of whole records. Workers then read those chunks independently.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from schemas.errors import CannotRun, listed
from schemas.loading.conformer_rows import Names, conformer_rows, title_of
from schemas.loading.expansion import MB
from schemas.sources.files import DataFile, Group, brief
from schemas.sources.local.sd_files import (
    END_OF_BLOCK,
    field_names,
    field_pattern,
    field_values,
    record_bounds,
    split_record,
)
from schemas.support.file_heads import HEAD_BYTES, Damage, placeholder

CHUNK_BYTES = 8 * MB
MAX_RECORD_BYTES = 64 * MB
GZIP_MAGIC = b"\x1f\x8b"
SCRATCH_CODEC = "zstd"
ENDS_IN_A_BLANK_LINE = re.compile(rb"\n\s*\n\Z")


@dataclass(frozen=True)
class SdAdapter:
    path: Path
    """The SD file itself or, for a gzipped one, a scratch file with each chunk compressed separately."""
    is_compressed: bool
    offsets: tuple[int, ...]
    """Where each chunk starts in `path`, and where the last one ends."""
    names: Names
    holds_lists: bool = False

    def batches(self, file: DataFile, group: int) -> Iterator[pa.RecordBatch]:
        with self.path.open("rb") as stream:
            stream.seek(self.offsets[group])
            text = stream.read(self.offsets[group + 1] - self.offsets[group])
        if self.is_compressed:
            text = pa.decompress(text, file.groups[group].stored_bytes, SCRATCH_CODEC, asbytes=True)
        # Older programs write titles and fields in Latin-1, which says nothing against the molecule.
        text = _with_last_record_ended(text.decode("utf-8-sig", errors="replace").encode())
        records = [split_record(text, start, stop) for start, stop, _ in record_bounds(text)]
        blocks = [record.molblock for record in records]
        yield conformer_rows(
            list(field_values(records, self.names.key) if self.names.key else map(title_of, blocks)),
            pa.array(blocks, pa.binary()).view(pa.string()),
            list(field_values(records, self.names.smiles)) if self.names.smiles else None,
        )


def _with_last_record_ended(text: bytes) -> bytes:
    """Add the `$$$$` line that a molfile does not have, and that the last record of an SD file may lack."""
    if text.endswith(b"\n$$$$\n"):
        return text
    text = text if text.endswith(b"\n") else text + b"\n"
    unended = max((following for _, _, following in record_bounds(text)), default=0)
    return text + b"$$$$\n" if text[unended:].strip() else text


class _Damaged(Exception):
    def __init__(self, code: str, detail: str) -> None:
        self.damage = Damage(code, detail)


def open_sd_file(path: Path, name: str, names: Names, scratch: Path) -> DataFile:
    """Count the file's records. If it is damaged, the records before the damage can still be read.

    `scratch` names a new file, which is written only if this one is gzipped.
    """
    is_gzipped, groups, offsets, damage = path.suffix.lower() == ".gz", [], [0], None
    unseen, present = {field for field in (names.key, names.smiles) if field}, list[str]()
    with ExitStack() as files:
        stream: BufferedIOBase = files.enter_context(path.open("rb"))
        stream = gzip.GzipFile(fileobj=stream) if is_gzipped else stream
        copy: BinaryIO | None = files.enter_context(scratch.open("xb")) if is_gzipped else None
        try:
            for chunk, records in _chunks(stream):
                groups.append(Group(records, len(chunk), len(chunk)))
                size = copy.write(pa.compress(chunk, SCRATCH_CODEC)) if copy else len(chunk)
                offsets.append(offsets[-1] + size)
                unseen = {field for field in unseen if not field_pattern(field).search(chunk)}
                present = present or (field_names(chunk) if unseen else [])
        except _Damaged as error:
            damage = error.damage
    if not groups and not damage:
        damage = Damage("empty", "it holds only blank lines")
    if unseen and groups:
        raise CannotRun(
            f"no record of {name} has the field {min(unseen)!r}; the fields are: {listed(present, 40)}"
        )
    adapter = SdAdapter(scratch if is_gzipped else path, is_gzipped, tuple(offsets), names)
    return DataFile(name, path, path.stat().st_size, False, damage, groups=tuple(groups), adapter=adapter)


def _chunks(stream: BufferedIOBase) -> Iterator[tuple[bytes, int]]:
    """Yield the text in chunks of whole records, each with its number of records."""
    rest, is_first = b"", True
    while True:
        more, failure = _read_some(stream)
        text = rest + more
        if is_first and (text or not failure):
            _refuse_other_content(text[:HEAD_BYTES])
        ends = [following for _, _, following in record_bounds(text)]
        if ends:
            yield text[: ends[-1]], len(ends)
        rest, is_first = text[ends[-1] :] if ends else text, False
        if failure:
            raise failure
        if len(rest) > MAX_RECORD_BYTES:
            raise _Damaged(
                "oversized", f"this record runs on for over {MAX_RECORD_BYTES // MB} MB without `$$$$`"
            )
        if not more:
            break
    if rest.removeprefix(codecs.BOM_UTF8).strip():
        _refuse_cut_fields(rest)
        yield rest, 1


def _read_some(stream: BufferedIOBase) -> tuple[bytes, _Damaged | None]:
    """Read about a chunk's worth. If a gzip stream breaks, also return what came before the break."""
    pieces, size = [], 0
    try:
        while size < CHUNK_BYTES and (piece := stream.read1(CHUNK_BYTES - size)):
            pieces.append(piece)
            size += len(piece)
    except EOFError:
        return b"".join(pieces), _Damaged("truncated", "the gzip stream is truncated here")
    except (gzip.BadGzipFile, zlib.error) as error:
        return b"".join(pieces), _Damaged("damaged", f"the gzip stream is damaged ({brief(error)})")
    return b"".join(pieces), None


def _refuse_other_content(head: bytes) -> None:
    damage = placeholder(head)
    # A record's title may start with "<" too.
    if damage and (damage.code != "html" or re.search(rb"<(!doctype|html|\?xml)", head, re.IGNORECASE)):
        raise _Damaged(*damage)
    if head.startswith(GZIP_MAGIC):
        raise _Damaged("unknown-format", "it is gzipped; its name must end in .gz")
    if b"\r" in head and b"\n" not in head:
        raise _Damaged("unknown-format", "its lines end in CR alone; save it with LF or CRLF")
    if b"\0" in head:
        raise _Damaged("unknown-format", "it is not UTF-8 text; save it as UTF-8")


def _refuse_cut_fields(last_record: bytes) -> None:
    """A file that stops inside its data fields has lost its end, although the last MolBlock is whole."""
    after_block = last_record.rpartition(END_OF_BLOCK)[2] if END_OF_BLOCK in last_record else b""
    is_ended = after_block.rstrip().endswith(b"\n$$$$") or ENDS_IN_A_BLANK_LINE.search(after_block)
    if after_block.strip() and not is_ended:
        raise _Damaged("truncated", "it is truncated: this record stops inside its data fields")
