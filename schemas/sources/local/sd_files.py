"""Split an SD file into records, without parsing their MolBlocks."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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
    """Return a pattern that finds this field in any letter case, as its name and its value's first line."""
    header = rb"^>[^<\n]*<(" + re.escape(name.encode()) + rb")>[^\n]*\n"
    return re.compile(header + rb"([^\r\n]*)", re.MULTILINE | re.IGNORECASE)


def field_values(records: Iterable[Record], name: str) -> Iterator[str | None]:
    """Yield each record's value of this field. A field that is spelt exactly so comes before the others."""
    pattern = field_pattern(name)
    for record in records:
        by_spelling = dict(reversed(pattern.findall(record.fields)))
        value = by_spelling.get(name.encode(), next(iter(by_spelling.values()), b""))
        yield value.decode().strip() or None


def field_names(text: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in dict.fromkeys(FIELD_NAME.findall(text))]
