"""Compare the figures in the README's Markdown tables with those of the data."""

import re
from collections.abc import Iterator
from decimal import Decimal

from schemas.loading.parts import decodable_rows
from schemas.sources.source import ConfigFiles

CELL_BORDER = re.compile(r"(?<!\\)\|")
RULE_CELL = re.compile(r":?-+:?")
LINK = re.compile(r"\[([^]]*)\]\([^)]*\)")
NUMBER = r"\d{1,3}(?:[, \u00a0\u202f]\d{3}){1,5}|\d{1,18}"
COUNT = re.compile(rf"({NUMBER})(?: (?:rows?|conformers?|energies|frames?|files?))?(?: ?\(.*\))?")
"""A cell such as `14,903 (one per stereoisomer)`. One such as `1.5 million` is left alone."""
SIZE = re.compile(r"\((\d{1,9}(?:\.\d{1,9})?) ?([kmgt])(i?)b\)")
COLUMNS = {"rows": "rows", "conformers": "conformers", "parquet files": "files"}
"""The figure that a column states, by the words that its header has before any bracket."""


def table_rows(prose: str) -> Iterator[dict[str, str]]:
    """Yield each row of each Markdown table as its cells by header, in lower case and without markup."""
    previous: list[str] = []
    header: list[str] = []
    for line in re.sub(r"(?ms)^ *```.*?^ *```", "", prose).splitlines():
        cells = [
            LINK.sub(r"\1", cell).strip(" \t`*").lower()
            for cell in CELL_BORDER.split(line.strip().strip("|"))
        ]
        if "|" not in line:
            header = []
        elif header:
            yield dict(zip(header, cells, strict=False))
        elif all(map(RULE_CELL.fullmatch, cells)):
            header = previous
        previous = cells


def wrong_figures(prose: str, files: ConfigFiles) -> Iterator[tuple[str, str]]:
    """Yield the name of each figure that a table gets wrong for this config, and a message."""
    rows = [row for row in table_rows(prose) if row.get("config", next(iter(row.values()))) == files.config]
    if not rows or files.shortfall:
        return
    found = {
        "rows": files.rows,
        "conformers": _conformers_in(files),
        "files": len(files.files) if files.is_parquet else None,
    }
    for header, cell in (entry for row in rows for entry in row.items()):
        figure = COLUMNS.get(header.partition("(")[0].strip())
        if figure is None or found[figure] is None or not (count := COUNT.fullmatch(cell)):
            continue
        if (stated := int(re.sub(r"\D", "", count[1]))) != found[figure]:
            yield (
                figure,
                f"its table gives {files.config} {stated:,} {figure}, but the data has {found[figure]:,}",
            )
        if figure == "files" and (size := SIZE.search(cell)):
            yield from _wrong_size(files, size)


def _conformers_in(files: ConfigFiles) -> int | None:
    """Return the sum of the rows' own counts, or None if some cannot be read. Other checks verify those."""
    count = files.shape.kind_of(files.config).model.traits().count
    if count is None:
        return files.rows
    total = counted_rows = 0
    for rows in decodable_rows(files, [count]):
        total += int(rows.integers(count).sum())
        counted_rows += int(rows.present(count).sum())
    return total if counted_rows == files.rows else None


def _wrong_size(files: ConfigFiles, size: re.Match[str]) -> Iterator[tuple[str, str]]:
    """A size is right if it is within one unit of its last digit, which allows for rounding either way."""
    stated, unit = Decimal(size[1]), (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) + 1)
    last_digit = Decimal(10) ** -len(size[1].partition(".")[2])
    stored = sum(file.size for file in files.files)
    if abs(Decimal(stored) / unit - stated) >= last_digit:
        written = f"{size[1]} {size[2].upper()}{size[3]}B"
        yield "size", f"its table gives {files.config} {written}, but the files have {stored:,} bytes"
