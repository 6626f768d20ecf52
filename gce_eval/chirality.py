"""Score every parent of `chirality`."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gce_eval.arrays import Array, expand, finite, mean_and_median, starts_of
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.embeddings.layouts import locate_flat
from gce_eval.embeddings.matrices import Embeddings, checked_rows
from gce_eval.messages import WarningLog
from gce_eval.metrics.stereoisomers import METRICS, score_parent
from gce_eval.options import ChiralityOptions, ScoringOptions
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex, Scores, ScoringPlan, score_each
from schemas import CannotRun, InvalidData, Release
from schemas.keys import parent_and_index
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor

CONFIG = CONFORMERS = "chirality"
MAX_CONFORMERS = 500
"""The most conformers in one parent. The card allows 100, and clustering takes time with the cube of this."""
_PARENTS_PER_TASK = 32
_MODES = ("supervised", "skip_small", "skip_single_en", "unsupervised_only")
_COVERED = ("ESA_AUC", "NN1_acc", "sil_sup", "DBI", "hopkins", "sil_unsup")
Parents = dict[str, dict[int, str]]
"""This maps each parent's name to its dataset rows, and each row to the index of its stereoisomer."""
LoadedParent = tuple[str, tuple[Array, Array, Array | None]]
"""A parent's name, and the arrays that `score_parent` takes."""


@with_keywords(flags_of(ChiralityOptions, ScoringOptions, without=["max_molecules"]))
def evaluate_chirality(
    embeddings: Embeddings, keys: Sequence[str], n_conformers: ArrayLike, **keywords: Any
) -> Scores:
    """Score how well the embeddings separate the stereoisomers of each parent.

    `embeddings` has one row for each conformer. `keys` and `n_conformers` are the dataset's columns.

    Raises ValueError for embeddings that do not fit or are refused, or an option out of range, and
    `schemas.CannotRun` for a parent with more than 500 conformers.
    """
    options, job = ChiralityOptions.among(keywords), ScoringOptions.among(keywords)
    counts = np.asarray(n_conformers)
    if not len(keys) or counts.shape != (len(keys),) or counts.dtype.kind not in "iu" or counts.min() < 1:
        raise ValueError(f"n_conformers must be a positive integer for each of the {len(keys):,} keys")
    parents, molecules = _parents([str(key) for key in keys], counts.astype(np.int64), options)
    rows = checked_rows("embeddings", embeddings, int(counts.sum()))
    located = LocatedEmbeddings({0: rows.__getitem__}, starts_of(molecules.counts))
    with WarningLog(job.allow).recording():
        diagnose(molecules, located, [options.distance])
    return _score(parents, molecules.counts, options, located, Executor(job.n_jobs))


def plan(release: Release, options: ChiralityOptions, skipped: Collection[str] = ()) -> ScoringPlan:
    table = release.table("chirality", ["key", "n_conformers"])
    keys, counts = table["key"].to_pylist(), table["n_conformers"].to_numpy()
    parents, molecules = _parents(keys, counts, options, skipped)
    largest = max(molecules.counts[list(rows)].sum() for rows in parents.values())
    if largest < max(2, options.per_mol_min_n):
        message = f"nothing can be scored: no selected parent has more than {largest} conformers"
        raise InvalidData(message, check="chirality.counts", code="nothing-to-score", config="chirality")
    score = partial(_score, parents, molecules.counts, options)
    return ScoringPlan(f"{len(parents):,} parents", [options.distance], molecules, locate_flat, score)


def _parents(
    keys: list[str], counts: Array, options: ChiralityOptions, skipped: Collection[str] = ()
) -> tuple[Parents, MoleculeIndex]:
    """Return the selected parents in order of first appearance, and an index of all the rows."""
    parents: Parents = {}
    seen, numbers = set(), np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        match = parent_and_index(key)
        if match is None or key in seen:
            raise ValueError(f"the key {key!r} {'appears twice' if match else 'is not like PARENT::en0_…'}")
        seen.add(key)
        parents.setdefault(match[0], {})[row] = match[1]
    for number, rows in enumerate(parents.values()):
        numbers[list(rows)] = number
    parents = {name: parents[name] for name in list(parents)[: options.max_molecules] if name not in skipped}
    needed = np.zeros(len(keys), bool)
    for name, rows in parents.items():
        needed[list(rows)] = True
        if (size := counts[list(rows)].sum()) > MAX_CONFORMERS:
            raise CannotRun(f"{name} has {size:,} conformers, over the limit of {MAX_CONFORMERS}")
    return parents, MoleculeIndex(pa.array(keys), counts, needed, np.zeros_like(numbers), numbers)


def _score_parents(options: ChiralityOptions, task: list[LoadedParent]) -> list[dict[str, Any]]:
    return [{"mol_id": name} | score_parent(*arrays, options) for name, arrays in task]


def _score(
    parents: Parents, counts: Array, options: ChiralityOptions, located: LocatedEmbeddings, executor: Executor
) -> Scores:
    def load(name: str) -> LoadedParent:
        rows, labels = list(parents[name]), np.unique(list(parents[name].values()), return_inverse=True)[1]
        vectors = located.readers[0](expand(located.starts[rows], counts[rows]))
        quartets = None
        if located.quartets:
            firsts = located.quartets.starts[rows]
            quartets = located.quartets.readers[0](firsts[firsts >= 0, None] + np.arange(4))
        return name, (vectors, labels.repeat(counts[rows]), quartets)

    names, starts = list(parents), range(0, len(parents), _PARENTS_PER_TASK)
    tasks = ([load(name) for name in names[at : at + _PARENTS_PER_TASK]] for at in starts)
    scored = score_each(partial(_score_parents, options), tasks, len(starts), executor)
    records = [record for some in scored for record in some]
    rows = pa.Table.from_pylist(records)
    summary: dict[str, float] = {}
    for name in (metric.name for metric in METRICS if metric.name in rows.column_names):
        summary[f"{name}_mean"], summary[f"{name}_median"] = mean_and_median(rows[name].to_numpy())
    del summary["k_unsup_mean"]
    modes = Counter(record["mode"].removesuffix("+unsup") for record in records)
    coverage = {"n_molecules": len(records)} | {f"n_{mode}": modes[mode] for mode in _MODES}
    coverage |= {f"n_finite_{metric}": len(finite(rows[metric].to_numpy())) for metric in _COVERED}
    summary["n_molecules"] = len(records)
    return Scores(rows, pa.Table.from_pylist([summary]), {"coverage": coverage})
