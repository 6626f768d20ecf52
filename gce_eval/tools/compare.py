"""`gce-eval compare`: several models' scores side by side, with intervals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from scipy.special import stdtrit

from gce_eval import results
from gce_eval.arrays import Array
from gce_eval.messages import say
from gce_eval.options import TASKS
from gce_eval.results import Result
from gce_eval.tools import published
from gce_eval.tools.comparison import Line, ModelComparison
from threedcs_common.errors import CannotRun, unknown

_RESAMPLES, _SEED = 2000, 0
_MAX_UNITS = 1000
"""With more molecules than this, they are split at random into this many groups, which are resampled."""
_MIN_UNITS = 8
"""With fewer molecules, too many resamples have hardly any spread, so only Student's t is used."""


def compare(folders: Sequence[Path], with_published: bool, metrics: Sequence[str]) -> list[ModelComparison]:
    """Return a comparison for each task in these folders. An empty `metrics` means all headline metrics."""
    by_task = defaultdict(list)
    for folder in folders:
        found = [home for home in (folder, *map(folder.joinpath, TASKS)) if (home / results.CONFIG).is_file()]
        if not found:
            raise CannotRun(f"{folder} is no output folder of `run` or `evaluate`: it has no config.json")
        for result in map(results.read, found):
            by_task[result.task].append(result)
    labels = {task: _labels(by_task[task]) for task in TASKS if task in by_task}
    for name in metrics:
        every_label = [label for some in labels.values() for label in some]
        if not _labels_named([name], every_label):
            raise CannotRun(unknown("metric", name, dict.fromkeys(label.split()[0] for label in every_label)))
    chosen = {task: _labels_named(metrics, some) if metrics else some for task, some in labels.items()}
    return [_compare_task(by_task[task], some, with_published) for task, some in chosen.items() if some]


def _labels(runs: list[Result]) -> list[str]:
    """Return the metrics that any of the runs has, since `evaluate` gives no `mirror_acc`."""
    each = sorted((dict(run.comparable_metrics()) for run in runs), key=len, reverse=True)
    return list(dict.fromkeys(label for labels in each for label in labels))


def _labels_named(names: Sequence[str], labels: list[str]) -> list[str]:
    """Return the labels that these names select. A name without a space selects the metric in every space."""
    spellings = {label: (label.lower(), label.lower().split()[0]) for label in labels}
    return list(dict.fromkeys(one for name in names for one in labels if name.lower() in spellings[one]))


def _compare_task(runs: list[Result], labels: list[str], with_published: bool) -> ModelComparison:
    task, names = runs[0].task, [run.config["model_name"] for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    skipped = {molecule for run in runs for molecule in run.config.get("skipped", ())}
    runs = [run.without(skipped) for run in runs]
    _refuse_unpaired(runs)
    configs = {name: run.config for name, run in zip(names, runs, strict=True)}
    try:
        baselines = published.baselines(runs[0]) if with_published else {}
    except published.OtherProtocol as reason:
        baselines, advice = {}, published.how_to_compare(runs[0])
        say(f"No published baselines for {runs[0].folder}: {reason}. {advice}", stderr=True)
    lines = list(_lines(runs, names, labels, baselines))
    return ModelComparison(task, lines, len(runs[0].molecules.unique()), len(skipped), configs)


def _refuse_unpaired(runs: list[Result]) -> None:
    # Every pair of runs is checked, because one that records no frames or pose would match all others.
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
    # After a stable sort by molecule, the rows of all runs correspond, and so do their windows.
    orders = [pc.sort_indices(run.molecules).to_numpy() for run in runs]
    molecules = np.asarray(runs[0].molecules.take(orders[0]).combine_chunks().dictionary_encode().indices)
    task, metrics = runs[0].task, [dict(run.comparable_metrics()) for run in runs]
    for label in labels:
        lowest, highest = results.metric_of(label).bounds
        absent = np.full(len(molecules), np.nan)
        values = [some.get(label, absent)[order] for some, order in zip(metrics, orders, strict=True)]
        for number, (name, own) in enumerate(zip(names, values, strict=True)):
            with np.errstate(invalid="ignore"):  # DBI may be infinite on both sides.
                difference = interval(own - values[0], molecules) if number else (math.nan,) * 3
            mean = np.clip(interval(own, molecules), lowest, highest).tolist()
            difference = np.clip(difference, lowest - highest, highest - lowest).tolist()
            counted = runs[number].molecules_behind(metrics[number].get(label, absent))
            yield Line._make((task, label, name, *mean, *difference, counted))
        for model, scores in baselines.items():
            if label in scores:
                yield Line(task, label, f"published:{model}", scores[label])


def interval(values: Array, molecules: Array) -> tuple[float, float, float]:
    """Return the mean of the finite values, and the bounds of its symmetric bootstrap-t interval.

    `molecules` numbers the molecule behind each value. Plain percentiles of the resampled means would be
    simpler, but are too narrow for ten trajectories.
    """
    defined = np.isfinite(values)
    if not defined.any():
        return np.nan, np.nan, np.nan
    mean, units = float(values[defined].mean()), molecules[defined]
    counts, sums = np.bincount(units), np.bincount(units, values[defined] - mean)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if len(counts) > _MAX_UNITS:
        groups = np.random.default_rng(_SEED).permutation(len(counts)) % _MAX_UNITS
        counts, sums = np.bincount(groups, counts), np.bincount(groups, sums)
    if (n := len(counts)) < 2:
        return mean, np.nan, np.nan
    factor = stdtrit(n - 1, 0.975) * np.sqrt(n / (n - 1))
    if n >= _MIN_UNITS:
        # One matrix product gives each resample's totals, from which its mean and its spread follow.
        total, size, ss, sc, cc = np.array([sums, counts, sums**2, sums * counts, counts**2]) @ _weights(n).T
        spread = ss - 2 * total / size * sc + (total / size) ** 2 * cc
        varied = spread > 1e-9 * ss
        if varied.any():
            factor = max(factor, np.quantile(abs(total[varied]) / np.sqrt(spread[varied]), 0.95))
    margin = float(factor * np.linalg.norm(sums) / counts.sum())
    return mean, mean - margin, mean + margin


@lru_cache(maxsize=16)
def _weights(n: int) -> Array:
    """Return how often each resample draws each of n molecules."""
    return np.random.default_rng(_SEED).multinomial(n, np.full(n, 1 / n), _RESAMPLES).astype(np.float64)
