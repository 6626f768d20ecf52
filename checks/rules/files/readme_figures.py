"""Read the figures that a README's tables and prose state, and compare them with the data."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from checks.comparing.comparison import Comparison
from checks.engine.recorder import Recorder
from schemas.card import paired_figures
from schemas.loading.rows import Place, Rows
from schemas.sources.readme import README
from schemas.sources.source import ConfigFiles, Source

CELL_BORDER = re.compile(r"(?<!\\)\|")
RULE_CELL = re.compile(r":?-+:?")
LINK = re.compile(r"\[([^]]*)\]\([^)]*\)")
NUMBER = r"\d{1,3}(?:[, \u00a0\u202f]\d{3}){1,5}|\d{1,18}"
COUNT = re.compile(rf"({NUMBER})(?: (?:rows?|conformers?|energies|frames?|files?))?(?: ?\(.*\))?")
"""A cell such as `14,903 (one per stereoisomer)`. One such as `1.5 million` is left alone."""
SIZE = re.compile(r"\((\d{1,9}(?:\.\d{1,9})?) ?([kmgt])(i?)b\)")
COLUMNS = {"rows": "rows", "conformers": "conformers", "parquet files": "files"}
"""The figure that a column states, by the words that its header has before any bracket."""
SMALLEST_FIGURE = 100
"""Smaller figures are not looked for in the prose, because they occur there by chance."""


class WrongFigure(NamedTuple):
    name: str
    message: str
    gap: float | None = None
    """For a size, the number of bytes by which it is wrong."""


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


def _stated_figures(prose: str, files: ConfigFiles) -> Iterator[tuple[str, int, str]]:
    """Yield the name, the value and the whole cell of each figure that a table states for this config."""
    rows = [row for row in table_rows(prose) if row.get("config", next(iter(row.values()))) == files.config]
    for header, cell in (entry for row in rows for entry in row.items() if not files.shortfall):
        figure = COLUMNS.get(header.partition("(")[0].strip())
        if figure and (count := COUNT.fullmatch(cell)):
            yield figure, int(re.sub(r"\D", "", count[1])), cell


def _differences(prose: str, files: ConfigFiles, found: Mapping[str, int]) -> Iterator[WrongFigure]:
    for figure, stated, cell in (one for one in _stated_figures(prose, files) if one[0] in found):
        if stated != found[figure]:
            message = (
                f"its table gives {files.config} {stated:,} {figure}, but the data has {found[figure]:,}"
            )
            yield WrongFigure(figure, message)
        if figure == "files" and (size := SIZE.search(cell)):
            yield from _wrong_size(files, size)


def wrong_figures(prose: str, files: ConfigFiles) -> Iterator[WrongFigure]:
    """Yield each figure that a table gets wrong, as far as the footers tell."""
    found = {"rows": files.rows} | ({"files": len(files.files)} if files.is_parquet else {})
    if files.shape.kind_of(files.config).model.traits().count is None:
        found["conformers"] = files.rows
    return _differences(prose, files, found)


def has_conformer_count(source: Source, config: str) -> bool:
    """Say whether a table states a number of conformers that only the config's rows can confirm."""
    files, readme = source.configs.get(config), source.readme
    if not (files and readme and files.shape.kind_of(config).model.traits().count) or readme.problem:
        return False
    return any(figure == "conformers" for figure, _, _ in _stated_figures(readme.prose, files))


def wrong_conformer_counts(source: Source, index: Rows) -> Iterator[str]:
    """Compare the tables with the sum of the rows' own counts, if all can be read."""
    files, count = source.configs[index.config], f"{index.model.traits().count}"
    if source.readme and index.present(count).sum() == files.rows:
        found = {"conformers": int(index.integers(count).sum())}
        yield from (one.message for one in _differences(source.readme.prose, files, found))


def _wrong_size(files: ConfigFiles, size: re.Match[str]) -> Iterator[WrongFigure]:
    """A size is right if it is within one unit of its last digit, which allows for rounding either way."""
    stated, unit = Decimal(size[1]), (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) + 1)
    last_digit = Decimal(10) ** -len(size[1].partition(".")[2])
    stored = sum(file.size for file in files.files)
    if abs(Decimal(stored) / unit - stated) >= last_digit:
        written = f"{size[1]} {size[2].upper()}{size[3]}B"
        message = f"its table gives {files.config} {written}, but the files have {stored:,} bytes"
        yield WrongFigure("size", message, abs(float(stated * unit) - stored))


def report_stale_figures(comparison: Comparison, out: Recorder) -> None:
    """Report each figure of a config that has changed since the baseline, while the prose still has it."""
    readme, config = comparison.candidate.plan.context.source.readme, comparison.config
    figures = [tally.measurements.get("figures", {}) for tally in comparison.candidate.tallies.values()]
    current_figures = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
    for figure, before, now in comparison.changed_figures:
        old = round(before, 1)
        # A figure such as 100,000 may have changed for one molecule and still be right for the others.
        if readme and old >= SMALLEST_FIGURE and old not in current_figures and _mentions(readme.prose, old):
            message = f"its text still says {old:,.15g}, but {figure} is now {now:,.15g}"
            out.report("stale-figure", message, Place(config, README, key=f"{config}.{figure}"))


def _mentions(prose: str, figure: float) -> bool:
    digits = re.escape(f"{figure:,.15g}").replace(",", "[,_ \u00a0\u202f]?")
    return bool(re.search(rf"(?<![\w.,-]){digits}(?!\w|[.,]\d)", prose))
