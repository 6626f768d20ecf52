"""A comparison as a figure: a panel for each metric, with a point and an interval for each model."""

from itertools import groupby
from pathlib import Path

from gce_eval.tools.compare.tables import Line, by_task
from schemas.errors import CannotRun
from schemas.support.output import atomic_write, printable

_COLUMNS = 4


def plot(lines: list[Line], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CannotRun(f"--plot {path} must end in .png, .svg or .pdf")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise CannotRun("--plot needs matplotlib: install 3dcs-check with its `plot` extra") from None
    tasks = dict(by_task(lines))
    panels = {
        task: [list(g) for _, g in groupby(some, lambda line: line.metric)] for task, some in tasks.items()
    }
    models = {task: list(dict.fromkeys(line.model for line in some)) for task, some in tasks.items()}
    rows = {task: -(-len(some) // _COLUMNS) for task, some in panels.items()}
    heights = [0.4 + rows[task] * (0.6 + 0.2 * len(models[task])) for task in tasks]  # inches
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    for task, part in zip(
        tasks, figure.subfigures(len(tasks), height_ratios=heights, squeeze=False).flat, strict=True
    ):
        part.suptitle(f"{task}: means and 95% intervals", fontweight="bold")
        grid = part.subplots(rows[task], _COLUMNS, sharey=True, squeeze=False).ravel()
        for axes, panel in zip(grid, panels[task], strict=False):
            for line in panel:
                at = models[task].index(line.model)
                colour = "grey" if line.model.startswith("published:") else f"C{at}"
                axes.errorbar(line.mean, at, xerr=line.high - line.mean, fmt="o", color=colour, capsize=3)
            axes.set_title(panel[0].heading, fontsize=10)
            axes.set_yticks(range(len(models[task])), map(printable, models[task]), parse_math=False)
            axes.set_ylim(len(models[task]) - 0.4, -0.6)
            axes.locator_params("x", nbins=4)
        for axes in grid[len(panels[task]) :]:
            axes.remove()
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
