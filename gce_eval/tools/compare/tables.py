"""Print a comparison for a terminal, or as CSV, Markdown or LaTeX."""

import math
import re
from typing import NamedTuple

from gce_eval.results import ROW_FILES, as_csv
from gce_eval.terminal import say, show_table
from schemas.support.output import counted, printable

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


class Line(NamedTuple):
    """One model's score on one metric. The difference is from the task's first model."""

    task: str
    metric: str
    model: str
    mean: float
    low: float = math.nan
    high: float = math.nan
    difference: float = math.nan
    difference_low: float = math.nan
    difference_high: float = math.nan

    @property
    def heading(self) -> str:
        name = self.metric.split()[0].removesuffix("__offset_drift")
        return f"{self.metric} {'↓' if ROW_FILES[self.task].directions[name] == 'lower' else '↑'}"

    def cells(self) -> tuple[str, str]:
        """Return the mean and the difference as text. A star marks a difference whose interval excludes 0."""
        star = "*" if self.difference_low > 0 or self.difference_high < 0 else ""
        difference = _cell((self.difference, self.difference_low, self.difference_high), "+")
        return _cell((self.mean, self.low, self.high), ""), difference + star


class ModelComparison(NamedTuple):
    """The lines of one task, with the facts that a reader needs beside them."""

    task: str
    lines: list[Line]
    molecules: int
    skipped: int
    metric_version: str
    random_pose: int | None
    warnings: dict[str, list[str]]
    """The codes of each model's warnings."""

    def defined_lines(self) -> list[Line]:
        """Return the lines of the metrics for which some model has a value."""
        defined = {line.metric for line in self.lines if not math.isnan(line.mean)}
        return [line for line in self.lines if line.metric in defined]

    def notes(self) -> list[str]:
        basis = f"{self.task}: {counted(self.molecules, 'molecules')}, metric version {self.metric_version}"
        if self.random_pose is not None:
            basis += f", random pose {self.random_pose}"
        if self.skipped:
            basis += f"; {self.skipped:,} more are left out because a model failed on them"
        warnings = (f"Warnings for {model}: {', '.join(codes)}." for model, codes in self.warnings.items())
        return [printable(note) for note in (f"{basis}.", *warnings)]


def _cell(numbers: tuple[float, ...], sign: str) -> str:
    digits = 5 if max(map(abs, numbers)) < 0.01 else 3
    value, low, high = ("" if math.isnan(number) else f"{number:{sign}.{digits}f}" for number in numbers)
    return f"{value} [{low}, {high}]" if low else value


def show(comparisons: list[ModelComparison], style: str, transpose: bool) -> None:
    if style == "csv":
        print(as_csv(_csv_row(one, line) for one in comparisons for line in one.lines), end="")
        return
    for comparison in comparisons:
        lines, notes = comparison.defined_lines(), comparison.notes()
        grid = _grid(comparison.task, lines)
        grid = [list(column) for column in zip(*grid, strict=True)] if transpose else grid
        if style != "terminal":
            print((_markdown if style == "markdown" else _latex)(grid, notes), end="\n\n")
            continue
        if transpose:
            show_table(grid[0], grid[1:])
        else:
            rows = (
                (one.heading if one.model == lines[0].model else "", one.model, *one.cells()) for one in lines
            )
            show_table((comparison.task, "model", "mean [95%]", "difference [95%]"), rows, names=2)
        for note in notes:
            say(note)
    if style == "terminal":
        say("↑ higher is better, ↓ lower. Differences are from the first model; * means clear of 0.")


def _csv_row(comparison: ModelComparison, line: Line) -> dict[str, object]:
    basis = {"molecules": comparison.molecules, "metric_version": comparison.metric_version}
    return line._asdict() | basis | {"warnings": " ".join(comparison.warnings.get(line.model, ()))}


def _grid(task: str, lines: list[Line]) -> list[list[str]]:
    """Return a row of headings and a row for each metric, with columns for each mean and difference."""
    means = {(line.heading, line.model): line.cells()[0] for line in lines}
    differences = {(line.heading, line.model): line.cells()[1] for line in lines}
    headings = list(dict.fromkeys(line.heading for line in lines))
    columns = [[task, *headings]]
    for model in dict.fromkeys(line.model for line in lines):
        for title, cells in ((model, means), (f"{model} - {lines[0].model}", differences)):
            column = [cells.get((heading, model), "") for heading in headings]
            if cells is means or any(column):
                columns.append([printable(title), *column])
    return [list(row) for row in zip(*columns, strict=True)]


def _markdown(rows: list[list[str]], notes: list[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", text)

    heads, rule = list(map(escaped, rows[0])), ["---", *["---:"] * len(rows[0][1:])]
    body = [[escaped(name), *(cell.replace("*", r"\*") for cell in cells)] for name, *cells in rows[1:]]
    table = [f"| {' | '.join(row)} |" for row in (heads, rule, *body)]
    return "\n".join([*table, "", *map(escaped, notes)])


def _latex(rows: list[list[str]], notes: list[str]) -> str:
    escapes = str.maketrans(_LATEX)
    heads, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{l{'r' * len(rows[0][1:])}}}"
    table = [opening, r"\hline", heads, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join([*table, "", *(note.translate(escapes) for note in notes)])
