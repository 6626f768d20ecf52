"""Score the `rotation` config of a release: each worker streams its own MolBlocks and embeddings."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gce_eval.estimators import Array
from gce_eval.geometry_metrics import metric_names
from gce_eval.matrices import Matrix
from gce_eval.options import RotationOptions, RotationSelection, RunOptions
from gce_eval.plan import Evaluation, Mean, Scores, Workers
from gce_eval.rotation import MoleculeBatch, Scored, joined, score_batch, tabulate
from gce_eval.rotation_inputs import OFFSETS_CHECK, locate_embeddings, read_index, select
from schemas import CannotRun, Release
from schemas.loading.release import read_part
from schemas.loading.rows import Span

_MOLECULES_PER_TASK = 8192


class ScoringTask(NamedTuple):
    span: Span
    chosen: Array
    """Rows, counted from the span's start."""
    matrix: Matrix
    starts: Array


class Selected(NamedTuple):
    """The selected molecules: their rows in the dataset, and their first rows in their shard's matrix."""

    rows: Array
    shards: Array
    starts: Array


def plan(
    release: Release, run: RunOptions, scratch: Path, options: RotationOptions, choice: RotationSelection
) -> Evaluation:
    layout = choice.layout or ("by-shard" if run.embeddings.is_dir() else "flat")
    if choice.replicate_offset_drift and layout != "by-shard":
        raise CannotRun(f"--replicate-offset-drift needs embeddings by shard, and these are {layout}")
    index = read_index(release, choice.offset_mode)
    rows, selection = select(index, choice)
    matrices, starts = locate_embeddings(index, rows, layout, run, choice.shard_file_pattern, scratch)
    parts, first = release.parts("rotation", [OFFSETS_CHECK]), next(iter(matrices.values()))
    molecules, counts = Selected(rows, index.shards[rows], starts), index.counts[rows]
    table = pa.table({"key": index.keys.take(rows), "shard": molecules.shards, "n_conformers": counts})
    details = {"layout": layout, "offset_mode": index.offset_mode, "selection": selection}

    def score_some(some: Selected, workers: Workers) -> Scored:
        tasks = list(_tasks(parts, some, matrices))
        return joined(workers.map(partial(_score_task, options), tasks, len(tasks)), len(some.rows))

    def score(workers: Workers) -> Scores:
        values, failures = score_some(molecules, workers)
        failed = np.isin(np.arange(len(rows)), list(failures))
        causes = {table["key"][at].as_py(): cause for at, cause in failures.items()}
        selection.update(n_failed=len(causes), failed_keys=causes)
        if causes:
            key, cause = next(iter(causes.items()))
            message = f"no RMSD, and so no row, for {len(causes):,} of the molecules, such as {key} ({cause})"
            warnings.warn(f"{message}; config.json lists them", stacklevel=1)
        names = metric_names(options)
        columns = {name: values[..., at] for at, name in enumerate(names)}
        if choice.replicate_offset_drift:
            shifts, selection["offset_drift"] = _offset_drift(table, molecules, failed)
            drifted, moved = values.copy(), np.flatnonzero(shifts)
            if len(moved):
                slipped = Selected(rows[moved], molecules.shards[moved], (starts - shifts)[moved])
                drifted[moved] = score_some(slipped, workers).values
            columns |= {f"{name}__offset_drift": drifted[..., at] for at, name in enumerate(names)}
        kept = np.flatnonzero(~failed)
        if layout == "by-shard":
            kept = kept[np.argsort(molecules.shards[kept], kind="stable")]
        return tabulate(table, kept, columns, first.fingerprint, options, details)

    def check_rest(workers: Workers) -> int:
        tasks = list(_tasks(parts, molecules, matrices))
        return sum(workers.map(_count_batches, tasks, len(tasks)))

    return Evaluation(
        f"{len(rows):,} molecules, from {first.name if layout == 'flat' else run.embeddings}",
        score,
        check_rest,
    )


def _tasks(parts: list[Span], molecules: Selected, matrices: dict[int, Matrix]) -> Iterator[ScoringTask]:
    """Runs of molecules that share a part and a shard; the same for any number of workers."""
    part_starts = np.cumsum([0, *(part.rows for part in parts)])
    part_of = np.searchsorted(part_starts, molecules.rows, side="right") - 1
    borders = np.flatnonzero(np.diff(part_of) | np.diff(molecules.shards)) + 1
    for run in np.split(np.arange(len(part_of)), borders):
        part, matrix = parts[part_of[run[0]]], matrices[molecules.shards[run[0]]]
        for some in np.array_split(run, -(-len(run) // _MOLECULES_PER_TASK)):
            in_file = molecules.rows[some] - part_starts[part_of[run[0]]] + part.start
            span = Span(part.file, int(in_file[0]), int(in_file[-1]) + 1)
            yield ScoringTask(span, in_file - span.start, matrix, molecules.starts[some])


def _batches(task: ScoringTask) -> Iterator[MoleculeBatch]:
    done = 0
    for batch in read_part(task.span, ["n_conformers", "mol_blocks", "torsion_deg"], [OFFSETS_CHECK]):
        here = slice(*np.searchsorted(task.chosen, [done, done + len(batch)]))
        chosen, done = task.chosen[here] - done, done + len(batch)
        if len(chosen):
            some = batch if len(chosen) == len(batch) else batch.take(chosen)
            counts = some["n_conformers"].to_numpy().astype(np.int64)
            conformers = np.repeat(task.starts[here] - (counts.cumsum() - counts), counts) + np.arange(
                counts.sum()
            )
            torsions = some["torsion_deg"].flatten().to_numpy()
            yield MoleculeBatch(counts, some["mol_blocks"].flatten(), torsions, task.matrix.read(conformers))


def _score_task(options: RotationOptions, task: ScoringTask) -> Scored:
    return joined((score_batch(options, batch) for batch in _batches(task)), len(task.chosen))


def _count_batches(task: ScoringTask) -> int:
    return sum(1 for _ in _batches(task))


def _offset_drift(table: pa.Table, molecules: Selected, failed: Array) -> tuple[Array, dict[str, Any]]:
    """How far back the published runs read each molecule, having not advanced past the failed ones."""
    shifts, record = np.zeros(len(failed), np.int64), {}
    for shard in np.unique(molecules.shards[failed]):
        in_shard = molecules.shards == shard
        lost, scored = in_shard & failed, in_shard & ~failed
        shifts[scored] = np.cumsum(table["n_conformers"].to_numpy() * lost)[scored]
        record[str(shard)] = {
            "failed_keys": table["key"].filter(lost).to_pylist(),
            "first_failed_local_offset": int(molecules.starts[lost][0]),
            "n_affected_molecules": int(np.count_nonzero(shifts[in_shard])),
            "max_shift_rows": int(shifts[in_shard].max()),
        }
    return shifts, record


def means(scores: Scores) -> list[Mean]:
    return [
        Mean(f"{r['metric']} ({r['space']})", r["mean"], r["n_finite"]) for r in scores.summary.to_pylist()
    ]
