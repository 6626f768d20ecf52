"""Score every parent of `chirality`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gce_eval.chirality_metrics import METRICS, score_parent
from gce_eval.embedding_files import flat_matrix
from gce_eval.estimators import Array, finite, mean_and_median
from gce_eval.matrices import Embeddings, checked_rows
from gce_eval.options import ChiralityOptions, MetricVersion, RunOptions, Space
from gce_eval.plan import Evaluation, Mean, Scores, Workers
from schemas.keys import parent_and_index

if TYPE_CHECKING:
    from schemas import Release

_DEFAULT = ChiralityOptions()
_PARENTS_PER_TASK = 32
_COVERED = ("ESA_AUC", "NN1_acc", "sil_sup", "DBI", "hopkins", "sil_unsup")


class Parent(NamedTuple):
    mol_id: str
    conformers: Array
    """Its rows in the flat order."""
    labels: Array


def evaluate_chirality(
    embeddings: Embeddings,
    keys: Sequence[str],
    n_conformers: ArrayLike,
    *,
    metric_version: MetricVersion = _DEFAULT.metric_version,
    distance: Space = _DEFAULT.distance,
    unsup_kmax: int | None = _DEFAULT.unsup_kmax,
    per_mol_min_n: int = _DEFAULT.per_mol_min_n,
    do_unsup_when_single_en: bool = _DEFAULT.do_unsup_when_single_en,
    n_jobs: int = 1,
) -> Scores:
    """Score a row of `embeddings` per conformer; `keys` and `n_conformers` are the dataset's columns.

    Raises ValueError for embeddings that do not fit or an option out of range.
    """
    options = ChiralityOptions.among(locals())
    counts = np.asarray(n_conformers)
    if not len(keys) or counts.shape != (len(keys),) or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise ValueError(f"n_conformers must be a positive integer for each of the {len(keys):,} keys")
    rows = checked_rows("embeddings", embeddings, int(counts.sum()))
    return _score(_parents([str(key) for key in keys], counts), rows.__getitem__, options, Workers(n_jobs))


def plan(release: "Release", run: RunOptions, scratch: Path, options: ChiralityOptions) -> Evaluation:
    table = release.table("chirality", ["key", "n_conformers"])
    counts = table["n_conformers"].to_numpy()
    matrix = flat_matrix(run.embeddings, run.embedding_key, int(counts.sum()), scratch)
    parents = _parents(table["key"].to_pylist(), counts)[: options.max_molecules]
    return Evaluation(
        f"{len(parents):,} parents, from {matrix.name}", partial(_score, parents, matrix.read, options)
    )


def _parents(keys: list[str], counts: Array) -> list[Parent]:
    conformers: dict[str, list[int]] = defaultdict(list)
    labels: dict[str, list[str]] = defaultdict(list)
    seen, start = set(), 0
    for key, count in zip(keys, counts.tolist(), strict=True):
        match = parent_and_index(key)
        if match is None or key in seen:
            raise ValueError(f"the key {key!r} {'appears twice' if match else 'is not like PARENT::en0_…'}")
        seen.add(key)
        conformers[match[0]] += range(start, start + count)
        labels[match[0]] += [match[1]] * count
        start += count
    return [
        Parent(name, np.array(rows), np.unique(labels[name], return_inverse=True)[1])
        for name, rows in conformers.items()
    ]


def _score_some(options: ChiralityOptions, task: list[tuple[Parent, Array]]) -> list[dict[str, Any]]:
    return [{"mol_id": parent.mol_id} | score_parent(rows, parent.labels, options) for parent, rows in task]


def _score(
    parents: list[Parent], read: Callable[[Array], Array], options: ChiralityOptions, workers: Workers
) -> Scores:
    starts = range(0, len(parents), _PARENTS_PER_TASK)
    tasks = ([(p, read(p.conformers)) for p in parents[at : at + _PARENTS_PER_TASK]] for at in starts)
    records = [r for some in workers.map(partial(_score_some, options), tasks, len(starts)) for r in some]
    rows = pa.Table.from_pylist(records)
    summary: dict[str, float] = {}
    for metric in METRICS:
        summary[f"{metric}_mean"], summary[f"{metric}_median"] = mean_and_median(rows[metric].to_numpy())
    del summary["k_unsup_mean"]
    modes = Counter(record["mode"].removesuffix("+unsup") for record in records)
    coverage = {"n_molecules": len(records)}
    coverage |= {
        f"n_{m}": modes[m] for m in ("supervised", "skip_small", "skip_single_en", "unsupervised_only")
    }
    coverage |= {f"n_finite_{metric}": len(finite(rows[metric].to_numpy())) for metric in _COVERED}
    return Scores(
        rows, pa.Table.from_pylist([summary | {"n_molecules": len(records)}]), {"coverage": coverage}
    )


def means(scores: Scores) -> list[Mean]:
    columns = {metric: scores.rows[metric].to_numpy() for metric in METRICS if metric != "k_unsup"}
    return [
        Mean(metric, mean_and_median(values)[0], len(finite(values))) for metric, values in columns.items()
    ]
