"""Draw a comparison, with a panel for each metric and a point and an interval for each model."""

import math
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from gce_eval.tools.compare.tables import ModelComparison
from schemas.errors import CannotRun
from schemas.support.output import atomic_write, printable

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_COLUMNS = 4


def plot(comparisons: list[ModelComparison], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CannotRun(f"--plot {path} must end in .png, .svg or .pdf")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise CannotRun("--plot needs matplotlib: install 3dcs-check with its `plot` extra") from None
    heights = [_height(comparison) for comparison in comparisons]
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(comparisons), height_ratios=heights, squeeze=False).flat
    for comparison, part in zip(comparisons, parts, strict=True):
        _draw(comparison, part)
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)


def _height(comparison: ModelComparison) -> float:
    """Return the height in inches of one task's title and panels."""
    lines = comparison.defined_lines()
    rows = math.ceil(len({line.metric for line in lines}) / _COLUMNS)
    return 0.4 + 0.2 * len(comparison.notes()) + rows * (0.6 + 0.2 * len({line.model for line in lines}))


def _draw(comparison: ModelComparison, part: "SubFigure") -> None:
    basis, *warnings = comparison.notes()
    part.suptitle("\n".join([f"{basis} Means and 95% intervals.", *warnings]), parse_math=False)
    lines = comparison.defined_lines()
    panels = [list(some) for _, some in groupby(lines, lambda line: line.metric)]
    models = list(dict.fromkeys(line.model for line in lines))
    columns = min(len(panels), _COLUMNS) or 1
    grid = part.subplots(math.ceil(len(panels) / columns) or 1, columns, sharey=True, squeeze=False).ravel()
    for axes, panel in zip(grid, panels, strict=False):
        for line in panel:
            at = models.index(line.model)
            colour = "grey" if line.model.startswith("published:") else f"C{at}"
            axes.errorbar(line.mean, at, xerr=line.high - line.mean, fmt="o", color=colour, capsize=3)
        axes.set_title(panel[0].heading, fontsize=10)
        axes.set_yticks(range(len(models)), map(printable, models), parse_math=False)
        axes.set_ylim(len(models) - 0.4, -0.6)
        axes.locator_params("x", nbins=4)
    for axes in grid[len(panels) :]:
        axes.remove()
