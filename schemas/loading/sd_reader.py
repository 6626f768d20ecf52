"""Open an SD file or a molfile as rows of the kind `conformers`.

The file is read once to cut it into chunks of whole records. Workers then read those chunks independently.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from schemas.loading.groups import MB
from schemas.loading.rows import Span
from schemas.models.conformers import Names, conformer_rows, title_of
from schemas.sources.files import DataFile, Group, brief
from schemas.sources.local.compressed import decompressed
from threedcs_common.errors import CannotRun, listed
from threedcs_common.file_heads import HEAD_BYTES, Damage, placeholder
from threedcs_common.output import writing_scratch

END_OF_RECORD = re.compile(rb"(?:^\$\$\$\$.*|\$\$\$\$[ \t]*\r?)\n", re.MULTILINE)
"""As in RDKit, a line that starts with `$$$$` ends a record, whatever follows on it."""
END_OF_BLOCK = b"\nM  END"
PART_OF_A_BLOCK = re.compile(rb"\n(?:M  END|[ \d]{6}[ \d]*V[23]000[ \t]*\r?\n)")
BLOCK_AS_VALUE = re.compile(
    rb"^>.*\n(?:.*\n){3}[ \d]{6}.*\n(?:(?!M  END|>).*\n)*+M  END[ \t]*\r?\n[ \t]*\r?\n", re.MULTILINE
)
"""A field that holds a whole MolBlock. The blank line after it tells it from an appended record."""
FIELD_NAME = re.compile(rb"^>[^<\n]*<([^>\n]*)>", re.MULTILINE)
LINE_FEED = ord("\n")
CTRL_Z = b"\x1a"
"""DOS programs, and `copy a + b` on Windows, put this byte at the end of a text file."""
CHUNK_BYTES = 8 * MB
MAX_RECORD_BYTES = 64 * MB
MAGIC_NUMBERS = {".gz": rb"\x1f\x8b", ".bz2": rb"BZh[1-9]1AY", ".xz": rb"\xfd7zXZ"}
"""A pattern for the first bytes of each compression that is read, by the ending of a file's name."""
SCRATCH_CODEC = "zstd"


class Record(NamedTuple):
    molblock: bytes
    """The MolBlock, or the whole record if that is too faulty to show where the MolBlock ends."""
    fields: bytes


def record_bounds(text: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield where each complete record starts, where its `$$$$` is, and where the next record starts."""
    start = at = 0
    while (at := text.find(b"$", at)) >= 0:  # Searching for one byte is several times faster than for four.
        end = END_OF_RECORD.match(text, at)
        # Inside a line, `$$$$` is a field's text, unless it follows a MolBlock that was cut off there.
        if end and (at == start or text[at - 1] == LINE_FEED or text.rfind(END_OF_BLOCK, start, at) < 0):
            yield start, at, end.end()
            start = at = end.end()
        else:
            at += 1


def split_record(text: bytes, start: int, stop: int) -> Record:
    """Separate a record's MolBlock from its data fields.

    Where a `$$$$` is missing, the second molecule stays in the MolBlock, so that the scanner reports it.
    """
    end = text.find(END_OF_BLOCK, start, stop)
    fields = text.find(b"\n", end + 1, stop) + 1
    if end < 0 or not fields or _holds_a_second_molecule(text[fields:stop]):
        return Record(text[start:stop], text[start:stop])
    return Record(text[start:fields], text[fields:stop])


def _holds_a_second_molecule(fields: bytes) -> bool:
    return bool(PART_OF_A_BLOCK.search(fields) and PART_OF_A_BLOCK.search(BLOCK_AS_VALUE.sub(b"", fields)))


def field_pattern(name: str) -> re.Pattern[bytes]:
    """Return a pattern that finds this field in any letter case, as its name and its value's lines."""
    header = rb"^>[^<\n]*<(" + re.escape(name.encode()) + rb")>[^\n]*\n"
    further_lines = rb"(?:\n(?!>)[ \t]*\S.*)*+"
    return re.compile(header + rb"(.*" + further_lines + rb")", re.MULTILINE | re.IGNORECASE)


def field_values(records: Iterable[Record], name: str, *, is_wrapped: bool = False) -> Iterator[str | None]:
    """Yield the first line of this field in each record, or all its lines joined if it `is_wrapped`.

    A field that is spelt exactly as `name` is preferred to one in another letter case.
    """
    pattern = field_pattern(name)
    for record in records:
        by_spelling = dict(reversed(pattern.findall(record.fields)))
        lines = by_spelling.get(name.encode(), next(iter(by_spelling.values()), b"")).splitlines()
        yield b"".join(lines if is_wrapped else lines[:1]).decode().strip() or None


def field_names(text: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in dict.fromkeys(FIELD_NAME.findall(text))]


@dataclass(frozen=True)
class SdAdapter:
    path: Path
    """The SD file itself or, for a compressed one, a scratch file with each chunk compressed separately."""
    is_compressed: bool
    offsets: tuple[int, ...]
    """Where each chunk starts in `path`, and where the last one ends."""
    names: Names
    holds_lists: bool = False

    def text(self, file: DataFile, group: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(self.offsets[group])
            text = stream.read(self.offsets[group + 1] - self.offsets[group])
        if self.is_compressed:
            text = pa.decompress(text, file.groups[group].stored_bytes, SCRATCH_CODEC, asbytes=True)
        return _with_last_record_ended(text.removeprefix(codecs.BOM_UTF8))

    def batches(self, file: DataFile, group: int) -> Iterator[pa.RecordBatch]:
        # Older programs write titles and fields in Latin-1, which says nothing against the molecule.
        text = self.text(file, group).decode(errors="replace").encode()
        records = [split_record(text, start, stop) for start, stop, _ in record_bounds(text)]
        blocks = [record.molblock for record in records]
        yield conformer_rows(
            list(field_values(records, self.names.key) if self.names.key else map(title_of, blocks)),
            pa.array(blocks, pa.binary()).view(pa.string()),
            list(field_values(records, self.names.smiles, is_wrapped=True)) if self.names.smiles else None,
        )


def stored_records(span: Span) -> Iterator[bytes]:
    """Yield these records of an SD file as they are stored, each with a `$$$$` line. A table yields none."""
    file, stop = span.file, 0
    for number, group in enumerate(file.groups):
        first, stop = stop, stop + group.rows
        if isinstance(file.adapter, SdAdapter) and first < span.stop and stop > span.start:
            text = file.adapter.text(file, number)
            bounds = islice(record_bounds(text), max(span.start - first, 0), span.stop - first)
            yield from (text[start:following] for start, _, following in bounds)


def _with_last_record_ended(text: bytes) -> bytes:
    """Add the `$$$$` line that a molfile does not have, and that the last record of an SD file may lack."""
    if text.endswith(b"\n$$$$\n"):
        return text
    text = text if text.endswith(b"\n") else text + b"\n"
    unended = max((following for _, _, following in record_bounds(text)), default=0)
    if not text[unended:].strip():
        return text
    # Without a blank line after the last field, other programs would read `$$$$` as part of its value.
    last_line = text.splitlines()[-1]
    return text + (b"$$$$\n" if not last_line.strip() or last_line.startswith(b"M  END") else b"\n$$$$\n")


class _Damaged(Exception):
    def __init__(self, code: str, detail: str) -> None:
        self.damage = Damage(code, detail)


def open_sd_file(path: Path, name: str, names: Names, scratch: Path) -> DataFile:
    """Count the file's records. If it is damaged, the records before the damage can still be read.

    `scratch` names a new file, which is written only if this one is compressed.
    """
    if path.exists() and not path.is_file():  # Opening a named pipe would wait for its writer for ever.
        return DataFile(name, path, 0, False, Damage("inaccessible", "it is not a regular file"))
    is_compressed, groups, offsets, damage = path.suffix.lower() in MAGIC_NUMBERS, [], [0], None
    unseen, present = {field for field in (names.key, names.smiles) if field}, list[str]()
    try:
        with path.open("rb") as stored:
            for chunk, records in _chunks(stored, path.name):
                groups.append(Group(records, len(chunk), len(chunk)))
                offsets.append(offsets[-1] + (_set_aside(chunk, scratch) if is_compressed else len(chunk)))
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
    adapter = SdAdapter(scratch if is_compressed else path, is_compressed, tuple(offsets), names)
    return DataFile(name, path, path.stat().st_size, False, damage, groups=tuple(groups), adapter=adapter)


def _set_aside(chunk: bytes, scratch: Path) -> int:
    """Append a chunk to the scratch file, and return the number of bytes that it takes there."""
    with writing_scratch(), scratch.open("ab") as stream:
        return stream.write(pa.compress(chunk, SCRATCH_CODEC))


def _chunks(stored: IO[bytes], name: str) -> Iterator[tuple[bytes, int]]:
    """Yield the text in chunks of whole records, each with its number of records."""
    _refuse_placeholder(stored.read(HEAD_BYTES))
    stored.seek(0)
    rest, is_first, content = b"", True, decompressed(stored, name)
    while True:
        more, failure = _read_some(content)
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
    if rest.rstrip().endswith(CTRL_Z):
        rest = rest.rstrip().rstrip(CTRL_Z)
    if rest.removeprefix(codecs.BOM_UTF8).strip():
        _refuse_cut_fields(rest)
        yield rest, 1


def _read_some(content: BufferedIOBase) -> tuple[bytes, _Damaged | None]:
    """Read about a chunk's worth. If the stream breaks, also return what came before the break."""
    pieces, size = [], 0
    try:
        while size < CHUNK_BYTES and (piece := content.read1(CHUNK_BYTES)):
            pieces.append(piece)
            size += len(piece)
    except EOFError:
        return b"".join(pieces), _Damaged("truncated", "the compressed stream is truncated here")
    except Exception as error:  # noqa: BLE001  (each library of compression has an error of its own)
        return b"".join(pieces), _Damaged("damaged", f"the stream is damaged ({brief(error)})")
    return b"".join(pieces), None


def _refuse_placeholder(head: bytes) -> None:
    damage = placeholder(head)
    # A record's title may start with "<" too.
    if damage and (damage.code != "html" or re.search(rb"<(!doctype|html|\?xml)", head, re.IGNORECASE)):
        raise _Damaged(*damage)


def _refuse_other_content(head: bytes) -> None:
    _refuse_placeholder(head)
    for ending, magic_number in MAGIC_NUMBERS.items():
        if re.match(magic_number, head):
            raise _Damaged("unknown-format", f"it is compressed, so its name must end in {ending}")
    if b"\r" in head and b"\n" not in head:
        raise _Damaged("unknown-format", "its lines end in CR alone; save it with LF or CRLF")
    if b"\0" in head:
        raise _Damaged("unknown-format", "it is not UTF-8 text; save it as UTF-8")


def _refuse_cut_fields(last_record: bytes) -> None:
    """Refuse a file that stops in the middle of a field. Its last MolBlock is whole, but later ones are lost.

    A whole last line of a value may end the file, as it may for RDKit.
    """
    after_block = last_record.rpartition(END_OF_BLOCK)[2] if END_OF_BLOCK in last_record else b""
    if after_block.strip():
        last_line = after_block.splitlines(keepends=True)[-1]
        is_whole = last_line.endswith(b"\n") or last_line.strip() == b"$$$$"
        if not is_whole or FIELD_NAME.match(last_line):
            raise _Damaged(
                "truncated",
                "it stops in the middle of this record's data fields; if nothing is lost, end it with a "
                "blank line and `$$$$`",
            )
