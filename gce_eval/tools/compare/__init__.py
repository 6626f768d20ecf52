"""`gce-eval compare`: several models' scores side by side, with intervals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gce_eval import results
from gce_eval.options import TASKS
from gce_eval.results import Result
from gce_eval.terminal import say
from gce_eval.tools import published
from gce_eval.tools.compare.bootstrap import interval
from gce_eval.tools.compare.tables import Line, ModelComparison
from schemas.errors import CannotRun, unknown


def compare(folders: Sequence[Path], with_published: bool, metrics: Sequence[str]) -> list[ModelComparison]:
    """Return a comparison for each task in these folders. An empty `metrics` means all headline metrics."""
    by_task = defaultdict(list)
    for folder in folders:
        found = [home for home in (folder, *map(folder.joinpath, TASKS)) if (home / results.CONFIG).is_file()]
        if not found:
            raise CannotRun(
                f"{folder} is not an output folder of `run` or `evaluate`: it has no {results.CONFIG}"
            )
        for result in map(results.read, found):
            by_task[result.task].append(result)
    labels = {task: _shared_labels(by_task[task]) for task in TASKS if task in by_task}
    for name in metrics:
        every_label = [label for some in labels.values() for label in some]
        if not _labels_named([name], every_label):
            raise CannotRun(unknown("metric", name, dict.fromkeys(label.split()[0] for label in every_label)))
    chosen = {task: _labels_named(metrics, some) if metrics else some for task, some in labels.items()}
    return [_compare_task(by_task[task], some, with_published) for task, some in chosen.items() if some]


def _shared_labels(runs: list[Result]) -> list[str]:
    first, *others = (dict(run.comparable_metrics()) for run in runs)
    return [label for label in first if all(label in other for other in others)]


def _labels_named(names: Sequence[str], labels: list[str]) -> list[str]:
    """Return the labels that these names select. A name without a space selects the metric in every space."""
    matches = (
        label
        for name in names
        for label in labels
        if name.lower() in (label.lower(), label.lower().split()[0])
    )
    return list(dict.fromkeys(matches))


def _compare_task(runs: list[Result], labels: list[str], with_published: bool) -> ModelComparison:
    task, names = runs[0].task, [run.config["model_name"] for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    skipped = {molecule for run in runs for molecule in run.config.get("skipped", ())}
    runs = [run.without(skipped) for run in runs]
    _refuse_unpaired(runs)
    codes: dict[str, list[str]] = {}
    for name, run in zip(names, runs, strict=True):
        for warning in run.config.get("warnings", []):
            if warning["code"] != "overwrites":
                say(f"warning: {name}, {task}: {warning['message']} [{warning['code']}]", stderr=True)
                codes.setdefault(name, []).append(warning["code"])
    try:
        baselines = published.baselines(runs[0]) if with_published else {}
    except published.OtherProtocol as reason:
        baselines = {}
        say(f"No published baselines for {runs[0].folder}: {reason}.", stderr=True)
    lines = list(_lines(runs, names, labels, baselines))
    molecules, version = len(runs[0].molecules.unique()), runs[0].config["metric_version"]
    return ModelComparison(
        task, lines, molecules, len(skipped), version, runs[0].config.get("random_pose"), codes
    )


def _refuse_unpaired(runs: list[Result]) -> None:
    # Every pair is checked, since a run that does not record its frames agrees with any other.
    for first, other in combinations(runs, 2):
        changes = results.differences(other.config, first.config)
        if not changes and not other.molecules.sort().equals(first.molecules.sort()):
            changes = ["other molecules"]
        if changes:
            raise CannotRun(f"cannot compare {other.folder} with {first.folder}: it has {'; '.join(changes)}")
    if not len(runs[0].rows):
        raise CannotRun(f"cannot compare these {runs[0].task} runs: each molecule was skipped by one of them")


def _lines(
    runs: list[Result], names: list[str], labels: list[str], baselines: dict[str, dict[str, float]]
) -> Iterator[Line]:
    # A stable sort by molecule pairs the rows of two runs, windows included.
    orders = [pc.sort_indices(run.molecules).to_numpy() for run in runs]
    molecules = np.asarray(runs[0].molecules.take(orders[0]).combine_chunks().dictionary_encode().indices)
    task, metrics = runs[0].task, [dict(run.comparable_metrics()) for run in runs]
    for label in labels:
        values = [some[label][order] for some, order in zip(metrics, orders, strict=True)]
        for number, (name, own) in enumerate(zip(names, values, strict=True)):
            with np.errstate(invalid="ignore"):  # DBI may be infinite on both sides.
                difference = interval(own - values[0], molecules) if number else (math.nan,) * 3
            yield Line(task, label, name, *interval(own, molecules), *difference)
        for model, scores in baselines.items():
            if label in scores:
                yield Line(task, label, f"published:{model}", scores[label])
