"""Split an SD file into records, without parsing their MolBlocks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

END_OF_RECORD = re.compile(rb"\$\$\$\$[ \t]*\r?\n")
END_OF_BLOCK = b"\nM  END"
COUNTS_LINE = re.compile(rb"V[23]000[ \t]*\r?\n")
FIELD_NAME = re.compile(rb"^>[^<\n]*<([^>\n]*)>", re.MULTILINE)
LINE_FEED = ord("\n")


class Record(NamedTuple):
    molblock: bytes
    """All of the record's text, if it is too faulty to say where the MolBlock ends."""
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
    end = text.rfind(END_OF_BLOCK, start, stop)
    fields = text.find(b"\n", end + 1, stop) + 1
    if end < 0 or not fields or COUNTS_LINE.search(text, fields, stop):
        return Record(text[start:stop], text[start:stop])
    return Record(text[start:fields], text[fields:stop])


def field_pattern(name: str) -> re.Pattern[bytes]:
    """Return a pattern whose group is the first line of this field's value, in any letter case."""
    header = rb"^>[^<\n]*<" + re.escape(name.encode()) + rb">[^\n]*\n"
    return re.compile(header + rb"([^\r\n]*)", re.MULTILINE | re.IGNORECASE)


def field_names(text: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in dict.fromkeys(FIELD_NAME.findall(text))]
