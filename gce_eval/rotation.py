"""Score batches of `rotation` molecules, and tabulate them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gce_eval.distances import is_fingerprint
from gce_eval.estimators import Array, finite, mean_and_median
from gce_eval.geometry_metrics import metric_names, score_stack, spaces
from gce_eval.matrices import Embeddings, checked_rows
from gce_eval.options import AngularVariant, MetricVersion, RotationOptions, Space
from gce_eval.plan import Scores, Workers
from gce_eval.reference_rmsd import rmsd_matrices

_DEFAULT = RotationOptions()
_MOLECULES_PER_BATCH = 1024


class MoleculeBatch(NamedTuple):
    """Molecules whose conformers follow one another in the last three fields."""

    counts: Array
    mol_blocks: pa.Array
    torsion_deg: Array
    rows: Array


class Scored(NamedTuple):
    values: Array
    """(molecule, space, metric)"""
    failures: dict[int, str]


def evaluate_rotation(
    embeddings: Embeddings,
    mol_blocks: Sequence[Sequence[str]],
    torsion_deg: Sequence[ArrayLike],
    *,
    metric_version: MetricVersion = _DEFAULT.metric_version,
    metrics: Sequence[Space] = _DEFAULT.metrics,
    lie_k: int | None = _DEFAULT.lie_k,
    lie_self: Literal["include", "exclude"] | None = _DEFAULT.lie_self,
    as_variant: AngularVariant | None = _DEFAULT.as_variant,
    extra_metrics: bool = _DEFAULT.extra_metrics,
    n_jobs: int = 1,
) -> Scores:
    """Score a row of `embeddings` per conformer; the other two are the dataset's columns, a list a molecule.

    The `molecule` column counts from 0. One without a reference RMSD gets no row and is in
    `details["failed"]`. Raises ValueError for input that does not fit or an option out of range.
    """
    options = RotationOptions.among(locals())
    counts = np.array([len(blocks) for blocks in mol_blocks])
    angles = [np.asarray(values, np.float64) for values in torsion_deg]
    if not len(counts) or not counts.all() or [a.shape for a in angles] != [(n,) for n in counts]:
        raise ValueError("each molecule needs one or more MolBlocks, and a torsion angle for each")
    torsions, offsets = np.concatenate(angles), np.concatenate([[0], counts.cumsum()])
    if not np.isfinite(torsions).all():
        raise ValueError("torsion_deg holds a value that is not finite")
    rows = checked_rows("embeddings", embeddings, len(torsions))

    def batch(start: int) -> MoleculeBatch:
        stop = min(start + _MOLECULES_PER_BATCH, len(counts))
        texts = pa.array([text for blocks in mol_blocks[start:stop] for text in blocks], pa.large_string())
        conformers = slice(offsets[start], offsets[stop])
        return MoleculeBatch(counts[start:stop], texts, torsions[conformers], rows[conformers])

    starts = range(0, len(counts), _MOLECULES_PER_BATCH)
    results = Workers(n_jobs).map(partial(score_batch, options), map(batch, starts), len(starts))
    values, failures = joined(results, len(counts))
    molecules = pa.table({"molecule": np.arange(len(counts)), "n_conformers": counts})
    kept = np.delete(np.arange(len(counts)), list(failures))
    columns = dict(zip(metric_names(options), np.moveaxis(values, 2, 0), strict=True))
    return tabulate(molecules, kept, columns, is_fingerprint(rows), options, {"failed": failures})


def score_batch(options: RotationOptions, batch: MoleculeBatch) -> Scored:
    matrices = rmsd_matrices(batch.mol_blocks, batch.counts)
    failures = {index: cause for index, cause in enumerate(matrices) if isinstance(cause, str)}
    shape = len(matrices), len(spaces(is_fingerprint(batch.rows), options)), len(metric_names(options))
    values, starts, sizes = np.full(shape, np.nan), batch.counts.cumsum() - batch.counts, batch.counts.copy()
    sizes[list(failures)] = 0
    for size in np.unique(sizes[sizes > 0]):
        members = np.flatnonzero(sizes == size)
        conformers = starts[members, None] + np.arange(size)
        rmsd = np.array([matrices[member] for member in members])
        values[members] = score_stack(rmsd, batch.rows[conformers], batch.torsion_deg[conformers], options)
    return Scored(values, failures)


def joined(pieces: Iterable[Scored], total: int) -> Scored:
    """Consecutive results as one, filled in as they come so that they are held only once."""
    failures: dict[int, str] = {}
    values, done = np.empty(0), 0
    for piece in pieces:
        values = values if done else np.empty((total, *piece.values.shape[1:]))
        values[done : done + len(piece.values)] = piece.values
        failures |= {done + index: cause for index, cause in piece.failures.items()}
        done += len(piece.values)
    return Scored(values, failures)


def tabulate(
    molecules: pa.Table,
    kept: Array,
    columns: dict[str, Array],
    fingerprint: bool,
    options: RotationOptions,
    details: dict[str, Any],
) -> Scores:
    """A row for each kept molecule and space, from a (molecule, space) array for each metric."""
    names = spaces(fingerprint, options)
    rows = molecules.take(kept.repeat(len(names)))
    rows = rows.append_column("space", pa.array(names).take(np.tile(np.arange(len(names)), len(kept))))
    for metric, values in columns.items():
        rows = rows.append_column(metric, pa.array(values[kept].ravel()))
    summary = []
    for index, space in enumerate(names):
        for metric, values in columns.items():
            mean, median = mean_and_median(defined := finite(values[kept, index]))
            row = {"metric_version": options.metric_version, "space": space, "metric": metric}
            summary.append(row | {"mean": mean, "median": median, "n": len(kept), "n_finite": len(defined)})
    return Scores(rows, pa.Table.from_pylist(summary), details)
