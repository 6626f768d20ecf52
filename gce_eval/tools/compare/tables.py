"""A comparison as text: for a terminal, a spreadsheet or a paper."""

import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gce_eval.results import LOWER_IS_BETTER, as_csv
from gce_eval.terminal import say, show_table
from schemas.support.output import printable

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


class Line(NamedTuple):
    """The fields are the CSV columns. The difference is from the task's first model."""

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
        return f"{self.metric} {'↓' if self.metric.startswith(LOWER_IS_BETTER) else '↑'}"

    def cells(self) -> tuple[str, str]:
        clear = self.difference_low > 0 or self.difference_high < 0
        return _cell(self[3:6], ""), _cell(self[6:], "+") + "*" * clear


def _cell(numbers: tuple[float, ...], sign: str) -> str:
    digits = 5 if max(map(abs, numbers)) < 0.01 else 3
    value, low, high = ("" if math.isnan(number) else f"{number:{sign}.{digits}f}" for number in numbers)
    return f"{value} [{low}, {high}]" if low else value


def by_task(lines: list[Line]) -> Iterator[tuple[str, list[Line]]]:
    """Without the metrics that no model has a value for."""
    for task, some in groupby(lines, lambda line: line.task):
        metrics = (list(group) for _, group in groupby(some, lambda line: line.metric))
        yield (
            task,
            [line for group in metrics if not all(math.isnan(one.mean) for one in group) for line in group],
        )


def show(lines: list[Line], style: str) -> None:
    if style == "csv":
        print(as_csv(line._asdict() for line in lines), end="")
        return
    for task, some in by_task(lines):
        if style == "terminal":
            rows = (
                (line.heading * (line.model == some[0].model), line.model, *line.cells()) for line in some
            )
            show_table((task, "model", "mean [95%]", "difference [95%]"), rows, names=2)
        else:
            print((_markdown if style == "markdown" else _latex)(_wide(task, some)), end="\n\n")
    if style == "terminal":
        say("↑ higher is better, ↓ lower. Differences are from the first model; * means clear of 0.")


def _wide(task: str, lines: list[Line]) -> list[list[str]]:
    """A row for each metric, and columns for each model's mean and difference."""
    cells = {(line.heading, line.model): line.cells() for line in lines}
    models = list(dict.fromkeys(line.model for line in lines))
    paired = {line.model for line in lines if not math.isnan(line.difference)}
    columns = [(model, side) for model in models for side in range(1 + (model in paired))]
    return [[task, *(printable(f"{model} - {models[0]}" if side else model) for model, side in columns)]] + [
        [heading, *(cells.get((heading, model), ("", ""))[side] for model, side in columns)]
        for heading in dict.fromkeys(line.heading for line in lines)
    ]


def _markdown(rows: list[list[str]]) -> str:
    heads = [re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", cell) for cell in rows[0]]
    body = [[cell.replace("*", r"\*") for cell in row] for row in rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---", *["---:"] * len(heads[1:])], *body))


def _latex(rows: list[list[str]]) -> str:
    heads, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows
    )
    opening = rf"\begin{{tabular}}{{l{'r' * len(rows[0][1:])}}}"
    return "\n".join([opening, r"\hline", heads, r"\hline", *body, r"\hline", r"\end{tabular}"])
