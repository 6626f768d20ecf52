"""`gce-eval compare`: several models' scores side by side, with intervals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gce_eval import results
from gce_eval.options import TASKS
from gce_eval.terminal import say
from gce_eval.tools import published
from gce_eval.tools.compare.bootstrap import interval
from gce_eval.tools.compare.tables import Line
from schemas.errors import CannotRun


def compare(folders: Sequence[Path], with_published: bool) -> list[Line]:
    by_task = defaultdict(list)
    for folder in folders:
        found = [home for home in (folder, *map(folder.joinpath, TASKS)) if (home / results.CONFIG).is_file()]
        if not found:
            raise CannotRun(
                f"{folder} is not an output folder of `run` or `evaluate`: it has no {results.CONFIG}"
            )
        for result in map(results.read, found):
            by_task[result.task].append(result)
    for first, *others in by_task.values():
        for other in others:
            changes = results.differences(other.config, first.config)
            if not changes and not other.molecules.sort().equals(first.molecules.sort()):
                changes = ["other molecules"]
            if changes:
                raise CannotRun(
                    f"cannot compare {other.folder} with {first.folder}: it has {'; '.join(changes)}"
                )
    return [line for task in TASKS if task in by_task for line in _task_lines(by_task[task], with_published)]


def _task_lines(runs: list[results.Result], with_published: bool) -> Iterator[Line]:
    task, names = runs[0].task, [run.config["model_name"] for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    for name, run in zip(names, runs, strict=True):
        for warning in run.config.get("warnings", []):
            if warning["code"] != "overwrites":
                say(f"warning: {name}, {task}: {warning['message']} [{warning['code']}]", stderr=True)
    try:
        baselines = published.baselines(runs[0]) if with_published else {}
    except published.OtherProtocol as reason:
        baselines = {}
        say(f"No published baselines for {runs[0].folder}: {reason}.", stderr=True)
    # A stable sort by molecule pairs the rows of two runs, windows included.
    orders = [pc.sort_indices(run.molecules).to_numpy() for run in runs]
    molecules = np.asarray(runs[0].molecules.take(orders[0]).combine_chunks().dictionary_encode().indices)
    metrics = [dict(run.comparable_metrics()) for run in runs]
    for label in (label for label in metrics[0] if all(label in some for some in metrics)):
        values = [some[label][order] for some, order in zip(metrics, orders, strict=True)]
        for number, (name, own) in enumerate(zip(names, values, strict=True)):
            with np.errstate(invalid="ignore"):  # an infinite DBI on both sides
                difference = interval(own - values[0], molecules) if number else (math.nan,) * 3
            yield Line(task, label, name, *interval(own, molecules), *difference)
        for model, scores in baselines.items():
            if label in scores:
                yield Line(task, label, f"published:{model}", scores[label])
