"""Show a comparison in a terminal, as CSV, Markdown or LaTeX, or as a plot."""

import math
import re
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gce_eval.messages import show_table
from gce_eval.results import ABOUT_DIAGNOSTICS, as_csv, metric_of, pose_of, shown_as
from threedcs_common.errors import CannotRun
from threedcs_common.output import atomic_write, counted, printable

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_PANELS_PER_ROW = 4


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
    molecules: float = math.nan
    """The number of molecules behind the mean, which is not known for a published one."""

    @property
    def heading(self) -> str:
        """The metric's name, with its direction unless it is a diagnostic."""
        arrow = "↓" if (metric := metric_of(self.metric)).better == "lower" else "↑"
        return self.metric if metric.is_diagnostic else f"{self.metric} {arrow}"


class ModelComparison(NamedTuple):
    """The lines of one task, with the facts that a reader needs beside them."""

    task: str
    lines: list[Line]
    molecules: int
    skipped: int
    configs: dict[str, dict[str, Any]]
    """Each model's config.json, by the name under which it is shown."""

    @property
    def first(self) -> dict[str, Any]:
        return next(iter(self.configs.values()))

    def sections(self) -> dict[str, list[Line]]:
        """Return the scores and the diagnostics for which some model has a value, each under its title."""
        defined = {line.metric for line in self.lines if not math.isnan(line.mean)}
        sections: dict[str, list[Line]] = {self.task: [], f"{self.task} diagnostics": []}
        lines = (line for line in self.lines if line.metric in defined)
        shown = {(shown_as(line.metric, self.first), line.model): line for line in lines}
        for (label, _), line in shown.items():
            title = self.task + " diagnostics" * metric_of(label).is_diagnostic
            sections[title].append(line._replace(metric=label))
        return {title: some for title, some in sections.items() if some}

    def cells(self, line: Line) -> tuple[str, str, str]:
        """Return the mean, its number of molecules and the difference as text.

        A difference gets a star if its interval excludes 0, unless it is a diagnostic or the poses differ.
        """
        is_clear = line.difference_low > 0 or line.difference_high < 0
        is_fair = is_clear and self.configs[line.model].get("random_pose") == self.first.get("random_pose")
        star = "*" if is_fair and not metric_of(line.metric).is_diagnostic else ""
        difference = _cell((line.difference, line.difference_low, line.difference_high), "+")
        count = f"{line.molecules:,}" if line.molecules > 0 else ""
        return _cell((line.mean, line.low, line.high), ""), count, difference + star

    def codes(self, model: str) -> list[str]:
        """Return the codes of a run's warnings, without the `overwrites` that earlier versions recorded."""
        config = self.configs[model]
        recorded = {warning["code"]: None for warning in config.get("warnings", [])}
        return [code for code in recorded if code != "overwrites"] + ["not-probed"] * ("probes" not in config)

    def notes(self) -> list[str]:
        """Return the protocol, and then whatever else limits the meaning of the figures."""
        poses = {pose_of(config): None for config in self.configs.values()}
        basis = f"{self.task}: {counted(self.molecules, 'molecules')}"
        basis += f", metric version {self.first['metric_version']}, {' and '.join(poses)}"
        if self.skipped:
            basis += f"; {self.skipped:,} more are left out because a model failed on them"
        notes = [f"{basis}."]
        codes = {model: ", ".join(self.codes(model)) for model in self.configs}
        notes += [f"Warnings for {model}: {listed}." for model, listed in codes.items() if listed]
        if len({config.get("random_pose") for config in self.configs.values()}) > 1:
            notes.append("A difference between an unknown and a random pose gets no star.")
        if any(title != self.task for title in self.sections()):
            notes.append(ABOUT_DIAGNOSTICS)
        return list(map(printable, notes))


def _cell(numbers: tuple[float, ...], sign: str) -> str:
    digits = 5 if max(map(abs, numbers)) < 0.01 else 3
    value, low, high = ("" if math.isnan(number) else f"{number:{sign}.{digits}f}" for number in numbers)
    return f"{value} [{low}, {high}]" if low else value


def show(comparisons: list[ModelComparison], style: str, transpose: bool) -> None:
    """Print each task's scores, and then its diagnostics."""
    if style == "csv":
        print(as_csv(_csv_row(one, line) for one in comparisons for line in one.lines), end="")
        return
    for comparison in comparisons:
        for title, lines in comparison.sections().items():
            grid = _grid(comparison, title, lines)
            grid = [list(column) for column in zip(*grid, strict=True)] if transpose else grid
            if style != "terminal":  # Each table may be pasted alone, so each has the notes.
                print((_markdown if style == "markdown" else _latex)(grid, comparison.notes()), end="\n\n")
            elif transpose:
                show_table(grid[0], grid[1:])
            else:
                names = {one: one.heading if one.model == lines[0].model else "" for one in lines}
                rows = ((name, one.model, *comparison.cells(one)) for one, name in names.items())
                show_table((title, "model", "mean [95%]", "molecules", "difference [95%]"), rows, names=2)
        if style == "terminal":
            print(*comparison.notes(), sep="\n")
    if style == "terminal":
        print("↑ higher is better, ↓ lower. Differences are from the first model; * means clear of 0.")


def _csv_row(comparison: ModelComparison, line: Line) -> dict[str, object]:
    is_ours = line.model in comparison.configs
    return line._asdict() | {
        "metric_version": comparison.first["metric_version"],
        "warnings": " ".join(comparison.codes(line.model)) if is_ours else "",
        "pose": pose_of(comparison.configs[line.model]) if is_ours else "stored pose",
        "diagnostic": metric_of(line.metric).is_diagnostic,
    }


def _grid(comparison: ModelComparison, title: str, lines: list[Line]) -> list[list[str]]:
    """Return a row of headings and a row for each metric, with columns for each mean and difference."""
    means, differences = {}, {}
    for line in lines:
        mean, count, differences[line.heading, line.model] = comparison.cells(line)
        means[line.heading, line.model] = f"{mean} (n={count})" if count else mean
    headings = list(dict.fromkeys(line.heading for line in lines))
    columns = [[title, *headings]]
    for model in dict.fromkeys(line.model for line in lines):
        for name, cells in ((model, means), (f"{model} - {lines[0].model}", differences)):
            column = [cells.get((heading, model), "") for heading in headings]
            if cells is means or any(column):
                columns.append([printable(name), *column])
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


def plot(comparisons: list[ModelComparison], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CannotRun(f"--plot {path} must end in .png, .svg or .pdf")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise CannotRun("--plot needs matplotlib: install 3dcs-check with its `plot` extra") from None
    sections = [
        ([f"{title}: means and 95% intervals", *comparison.notes()], lines)
        for comparison in comparisons
        for title, lines in comparison.sections().items()
    ]
    if not sections:
        raise CannotRun("--plot has nothing to draw: no model has a value for these metrics")
    heights = [_height(*section) for section in sections]
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(sections), height_ratios=heights, squeeze=False).flat
    for (captions, lines), part in zip(sections, parts, strict=True):
        part.suptitle("\n".join(captions), parse_math=False)
        _draw(lines, part)
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)


def _height(captions: list[str], lines: list[Line]) -> float:
    """Return the height in inches of one section's captions and panels."""
    rows = math.ceil(len({line.metric for line in lines}) / _PANELS_PER_ROW)
    return 0.4 + 0.2 * len(captions) + rows * (0.6 + 0.25 * len({line.model for line in lines}))


def _draw(lines: list[Line], part: "SubFigure") -> None:
    panels = [list(some) for _, some in groupby(lines, lambda line: line.metric)]
    models = list(dict.fromkeys(line.model for line in lines))
    columns = min(len(panels), _PANELS_PER_ROW)
    grid = part.subplots(math.ceil(len(panels) / columns), columns, sharey=True, squeeze=False).ravel()
    for axes, panel in zip(grid, panels, strict=False):
        for line in panel:
            at = models.index(line.model)
            colour = "grey" if line.model.startswith("published:") else f"C{at}"
            reach = [[line.mean - line.low], [line.high - line.mean]]
            axes.errorbar(line.mean, at, xerr=reach, fmt="o", color=colour, capsize=3)
            if line.molecules > 0:
                axes.text(line.mean, at - 0.2, f"n={line.molecules:,}", ha="center", fontsize=6)
        axes.set_title(panel[0].heading, fontsize=10)
        axes.set_yticks(range(len(models)), map(printable, models), parse_math=False)
        axes.set_ylim(len(models) - 0.4, -0.6)
        axes.locator_params("x", nbins=4)
    for axes in grid[len(panels) :]:
        axes.remove()
