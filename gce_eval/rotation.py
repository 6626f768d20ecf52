"""Select and score the molecules of `rotation`. Each worker streams its own MolBlocks and embeddings."""

import gzip
import hashlib
import math
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from gce_eval.arrays import Array, Reader, finite, is_fingerprint, mean_and_median, starts_of
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.embeddings.layouts import locate_rotation
from gce_eval.embeddings.matrices import Embeddings, checked_rows
from gce_eval.messages import WarningLog, refuse, warn
from gce_eval.metrics.geometry import chosen_metrics, rmsd_matrices, score_stack, spaces
from gce_eval.options import RotationOptions, RotationSelection, ScoringOptions
from gce_eval.plan import ANY_OFFSETS, LocatedEmbeddings, MoleculeIndex, Scores, ScoringPlan, score_each
from schemas.errors import InvalidData
from schemas.loading.release import Release, read_part
from schemas.loading.rows import Span
from threedcs_common.errors import CannotRun, listed
from threedcs_common.memory import release_unused_memory
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor

CONFIG = CONFORMERS = "rotation"
_MOLECULES_PER_TASK, _MOLECULES_PER_BATCH, _MOLECULES_PER_STACK = 8192, 1024, 256
Failures = dict[int, str]
"""This maps a molecule's position among the selected ones to the reason why it has no RMSD."""
Columns = dict[str, Array]
"""This maps each metric to its values, of shape (molecule, space)."""


class MoleculeBatch(NamedTuple):
    """Several molecules. `counts` says how many of the MolBlocks and torsions belong to each."""

    counts: Array
    mol_blocks: pa.Array
    torsion_deg: Array


class ScoringTask(NamedTuple):
    batches: Callable[[], Iterable[MoleculeBatch]]
    read: Reader
    starts: Array
    """The position of each molecule's first embedding for `read`."""


@with_keywords(flags_of(RotationOptions, ScoringOptions))
def evaluate_rotation(
    embeddings: Embeddings,
    mol_blocks: Sequence[Sequence[str]],
    torsion_deg: Sequence[ArrayLike],
    **keywords: Any,
) -> Scores:
    """Score how well the distances between embeddings follow the RMSD and the torsion angle.

    `embeddings` has one row for each conformer. `mol_blocks` and `torsion_deg` are the dataset's columns,
    with one list for each molecule.

    The result's `molecule` column counts from 0. A molecule whose RMSD cannot be computed gets no row, and is
    listed in `details["failed"]`. Raises ValueError for input that does not fit or an option out of range.
    """
    options, job = RotationOptions.among(keywords), ScoringOptions.among(keywords)
    counts, numbers = np.array([len(blocks) for blocks in mol_blocks]), np.arange(len(mol_blocks))
    angles = [np.asarray(values, np.float64) for values in torsion_deg]
    if not len(counts) or not counts.all() or [a.shape for a in angles] != [(n,) for n in counts]:
        raise ValueError("each molecule needs one or more MolBlocks, and a torsion angle for each")
    if not np.isfinite(np.concatenate(angles)).all():
        raise ValueError("torsion_deg holds a value that is not finite")
    molecules = MoleculeIndex(pa.array(numbers), counts, counts > 0, np.zeros_like(numbers), numbers)
    rows = checked_rows("embeddings", embeddings, int(counts.sum()))
    located = LocatedEmbeddings({0: rows.__getitem__}, starts_of(counts))
    with WarningLog(job.allow).recording():
        diagnose(molecules, located, options.metrics)

    def task(first: int) -> ScoringTask:
        some, start = slice(first, first + _MOLECULES_PER_BATCH), located.starts[first]
        texts = pa.array([text for blocks in mol_blocks[some] for text in blocks], pa.large_string())
        batches = [MoleculeBatch(counts[some], texts, np.concatenate(angles[some]))]
        own_rows = rows[start : start + len(texts)]
        return ScoringTask(batches.copy, own_rows.__getitem__, starts_of(counts[some]))

    firsts = range(0, len(counts), _MOLECULES_PER_BATCH)
    results = score_each(partial(_score_task, options), map(task, firsts), len(firsts), Executor(job.n_jobs))
    columns, failures = _collect_columns(results, len(counts), options)
    with WarningLog(job.allow).recording():
        _report_failures(failures, len(counts))
    table, kept = pa.table({"molecule": numbers, "n_conformers": counts}), np.delete(numbers, list(failures))
    return Scores(*_tabulate(table, kept, columns, located, options), {"failed": failures})


def plan(release: Release, options: RotationSelection, skipped: Collection[str] = ()) -> ScoringPlan:
    molecules, details = _select_molecules(release, options)
    molecules.needed[np.asarray(pc.is_in(molecules.keys, pa.array(list(skipped), pa.string())))] = False
    parts, rows = release.parts("rotation", ANY_OFFSETS), np.flatnonzero(molecules.needed)

    def score_rows(some: Array, located: LocatedEmbeddings, executor: Executor) -> tuple[Columns, Failures]:
        tasks = list(_tasks(parts, some, molecules.shards, located))
        pieces = score_each(partial(_score_task, options), tasks, len(tasks), executor)
        return _collect_columns(pieces, len(some), options)

    def score(located: LocatedEmbeddings, executor: Executor) -> Scores:
        columns, failures = score_rows(rows, located, executor)
        causes = {molecules.keys[rows[at]].as_py(): cause for at, cause in failures.items()}
        details["selection"] |= {"n_failed": len(causes), "failed_keys": causes}
        _report_failures(causes, len(rows))
        if options.replicate_offset_drift:
            shifts, details["selection"]["offset_drift"] = _drift(molecules, located, rows[list(failures)])
            moved, shifted = shifts[rows] > 0, located._replace(starts=located.starts - shifts)
            shifted_scores, _ = score_rows(rows[moved], shifted, executor)
            for name in list(columns):
                drifted = columns[f"{name}__offset_drift"] = columns[name].copy()
                drifted[moved] = shifted_scores.get(name, np.nan)
        kept = np.delete(np.arange(len(rows)), list(failures))
        if located.layout == "by-shard":
            kept = kept[np.argsort(molecules.shards[rows[kept]], kind="stable")]
        index = pa.table({"key": molecules.keys, "shard": molecules.shards, "n_conformers": molecules.counts})
        chosen = index if len(rows) == len(index) else index.take(rows)
        tables = _tabulate(chosen, kept, columns, located, options)
        return Scores(*tables, {"layout": located.layout} | details)

    def check_rest(located: LocatedEmbeddings, executor: Executor) -> None:
        tasks = list(_tasks(parts, rows, molecules.shards, located))
        if all(causes := list(executor.run("Checking the data", _why_unscorable, tasks, [1] * len(tasks)))):
            raise _nothing_to_score(f"such as {molecules.keys[rows[0]]} ({causes[0]})")

    locate = partial(locate_rotation, options=options)
    return ScoringPlan(f"{len(rows):,} molecules", options.metrics, molecules, locate, score, check_rest)


def _report_failures(causes: Mapping[Any, str], total: int) -> None:
    """Warn about molecules without an RMSD, of which the published data has two. Refuse if most have none."""
    if causes:
        example = "such as {} ({})".format(*next(iter(causes.items())))
        if len(causes) == total:
            raise _nothing_to_score(example)
        found = f"no RMSD, and so no row, for {len(causes):,} of {total:,} molecules, {example}"
        (refuse if len(causes) > total / 2 else warn)("failed-molecules", found)


def _nothing_to_score(example: str) -> InvalidData:
    message = f"nothing can be scored: the MolBlocks give no RMSD for any selected molecule, {example}"
    return InvalidData(message, check="rotation.molblocks", code="nothing-to-score", config="rotation")


def _tasks(
    parts: list[Span], rows: Array, shards: Array, located: LocatedEmbeddings
) -> Iterator[ScoringTask]:
    """Split the rows into tasks that each lie in one part and one shard, whatever the number of workers."""
    part_starts = starts_of(np.array([part.rows for part in parts]))
    part_of = np.searchsorted(part_starts, rows, side="right") - 1
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part_of) | np.diff(shards[rows])) + 1):
        for first in range(0, len(run), _MOLECULES_PER_TASK):
            some, part = rows[run[first : first + _MOLECULES_PER_TASK]], part_of[run[0]]
            in_file = some - part_starts[part] + parts[part].start
            span = Span(parts[part].file, int(in_file[0]), int(in_file[-1]) + 1)
            batches = partial(_read_batches, span, in_file - span.start)
            yield ScoringTask(batches, located.readers[shards[some[0]]], located.starts[some])


def _read_batches(span: Span, chosen: Array) -> Iterator[MoleculeBatch]:
    for batch in read_part(span, ["n_conformers", "mol_blocks", "torsion_deg"], ANY_OFFSETS):
        here, chosen = chosen[chosen < len(batch)], chosen[chosen >= len(batch)] - len(batch)
        if len(here):
            counts, texts, torsions = (batch if len(here) == len(batch) else batch.take(here)).columns
            yield MoleculeBatch(counts.to_numpy(), texts.flatten(), torsions.flatten().to_numpy())


def _score_task(options: RotationOptions, task: ScoringTask) -> tuple[Array, Failures]:
    """Return scores of shape (molecule, space, metric). Molecules of one size are scored together."""
    matrices, torsions = [], []
    for batch in task.batches():
        matrices += rmsd_matrices(batch.mol_blocks, batch.counts)
        torsions += np.split(batch.torsion_deg, batch.counts.cumsum()[:-1])
    sizes = np.array([0 if isinstance(matrix, str) else len(matrix) for matrix in matrices])
    names = spaces(is_fingerprint(task.read(slice(1))), options)
    values = np.full((len(sizes), len(names), len(chosen_metrics(options))), np.nan)
    for size in np.unique(sizes[sizes > 1]):
        alike = np.flatnonzero(sizes == size)
        for stack in np.split(alike, range(_MOLECULES_PER_STACK, len(alike), _MOLECULES_PER_STACK)):
            rmsd, angles = (np.array([each[at] for at in stack]) for each in (matrices, torsions))
            rows = task.read(task.starts[stack, None] + np.arange(size))
            values[stack] = score_stack(rmsd, rows, angles, options)
    return values, {at: cause for at, cause in enumerate(matrices) if isinstance(cause, str)}


def _why_unscorable(task: ScoringTask) -> str | None:
    """Validate every batch. If no molecule has an RMSD, return the first one's reason, and otherwise None."""
    found: list[Array | str] = []
    for batch in task.batches():
        if all(isinstance(one, str) for one in found):
            found += rmsd_matrices(batch.mol_blocks, batch.counts)
    return str(found[0]) if all(isinstance(one, str) for one in found) else None


def _collect_columns(
    pieces: Iterable[tuple[Array, Failures]], rows: int, options: RotationOptions
) -> tuple[Columns, Failures]:
    """Copy each task's results into the final columns at once, so that memory holds them only once."""
    columns: Columns = {}
    failures: Failures = {}
    done = 0
    for values, failed in pieces:
        columns = columns or {one.name: np.empty((rows, values.shape[1])) for one in chosen_metrics(options)}
        for at, column in enumerate(columns.values()):
            column[done : done + len(values)] = values[..., at]
        failures |= {done + at: cause for at, cause in failed.items()}
        done += len(values)
    return columns, failures


def _tabulate(
    molecules: pa.Table, kept: Array, columns: Columns, located: LocatedEmbeddings, options: RotationOptions
) -> tuple[pa.Table, pa.Table]:
    """Return a row for each kept molecule and space, and the summary. This empties `columns`."""
    names = spaces(is_fingerprint(next(iter(located.readers.values()))(slice(1))), options)
    summary = []
    in_order = slice(None) if np.array_equal(kept, np.arange(len(molecules))) else kept  # This saves a copy.
    for index, space in enumerate(names):
        for metric in columns:
            mean, median = mean_and_median(defined := finite(columns[metric][in_order, index]))
            row = {"metric_version": options.metric_version, "space": space, "metric": metric}
            summary.append(row | {"mean": mean, "median": median, "n": len(kept), "n_finite": len(defined)})
    release_unused_memory()  # Building this table is the peak of a large run's memory.
    rows = molecules.take(kept.astype(np.int32).repeat(len(names)))
    each_space = np.tile(np.arange(len(names), dtype=np.int8), len(kept))
    rows = rows.append_column("space", pa.array(names).take(each_space))
    release_unused_memory()
    for metric in list(columns):
        rows = rows.append_column(metric, pa.array(columns.pop(metric)[in_order].ravel()))
    return rows, pa.Table.from_pylist(summary)


def _drift(
    molecules: MoleculeIndex, located: LocatedEmbeddings, failed: Array
) -> tuple[Array, dict[str, Any]]:
    """Return how many rows too early the published runs read each molecule, and a record for config.json.

    Those runs did not advance their offset past a molecule that had failed.
    """
    shifts, record = np.zeros_like(molecules.counts), {}
    for shard in np.unique(molecules.shards[failed]):
        in_shard = molecules.needed & (molecules.shards == shard)
        lost = in_shard & np.isin(np.arange(len(shifts)), failed)
        shifts[in_shard & ~lost] = np.cumsum(molecules.counts * lost)[in_shard & ~lost]
        record[str(shard)] = {
            "failed_keys": molecules.keys.filter(lost).to_pylist(),
            "first_failed_local_offset": int(located.starts[lost][0]),
            "n_affected_molecules": int(np.count_nonzero(shifts[in_shard])),
            "max_shift_rows": int(shifts[in_shard].max()),
        }
    return shifts, record


def _select_molecules(release: Release, choice: RotationSelection) -> tuple[MoleculeIndex, dict[str, Any]]:
    """Return an index of all rows with the chosen ones marked, and a record of it for config.json."""
    table = release.table("rotation", ["key", "shard", "n_conformers", "offset"], ANY_OFFSETS)
    shards, counts, offsets = (table[name].to_numpy().astype(np.int64) for name in table.column_names[1:])
    mode = choice.offset_mode
    if mode == "auto":
        mode = "global" if np.ptp(shards) and (offsets == starts_of(counts)).all() else "per-shard"
        if mode == "global":
            message = "the offsets run through the config, against the card"
            warn("global-offsets", f"{message}; reading them as --offset-mode global")
    release.check_offsets(global_offsets=mode == "global")
    keys, numbers = table["key"].combine_chunks(), np.arange(len(counts))
    rows, record = _choose(keys, shards, counts, choice)
    molecules = MoleculeIndex(keys, counts, np.isin(numbers, rows), shards, numbers)
    return molecules, {"offset_mode": mode, "selection": record | {"n_selected": len(rows)}}


def _choose(
    keys: pa.Array, shards: Array, counts: Array, choice: RotationSelection
) -> tuple[Array, dict[str, Any]]:
    keep = np.ones(len(counts), bool)
    record: dict[str, Any] = {"n_rows_dataset": len(keep)}
    if choice.shards:
        present = np.unique(shards).tolist()
        if absent := sorted(set(choice.shards) - set(present)):
            raise CannotRun(f"the dataset has no shard {listed(absent)}, only {listed(present)}")
        keep &= np.isin(shards, choice.shards)
        record["shards"] = sorted(set(choice.shards))
    if choice.molecule_list:
        named, about_list = _match_key_list(keys, choice.molecule_list)
        keep &= named
        record |= about_list
    record["skipped_min_conformers"] = int((keep & (counts < choice.min_conformers)).sum())
    rows = np.flatnonzero(keep & (counts >= choice.min_conformers))
    if not len(rows):
        raise CannotRun(f"no selected molecule has {choice.min_conformers} or more conformers")
    if choice.sample_ratio:
        record |= {"sample_ratio": choice.sample_ratio, "sample_seed": choice.sample_seed}
        samples = []
        for shard in np.unique(shards[rows]).tolist():
            members, rng = rows[shards[rows] == shard], np.random.default_rng(choice.sample_seed + shard)
            samples.append(rng.choice(members, math.ceil(len(members) * choice.sample_ratio), replace=False))
        rows = np.sort(np.concatenate(samples))
    return rows[: choice.max_keys], record


def _match_key_list(keys: pa.Array, path: Path) -> tuple[Array, dict[str, Any]]:
    """Return which keys the file names, in any letter case, and what config.json records about the file."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except (UnicodeError, OSError, EOFError, zlib.error) as error:
        raise CannotRun(f"cannot read the molecule list {path} as UTF-8 text: {error}") from error
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    numbers = list({line: n for n, line in lines.items() if line and not line.startswith("#")}.values())
    wanted, known = pc.utf8_lower(pa.array([lines[n] for n in numbers], pa.string())), pc.utf8_lower(keys)
    unknown = np.flatnonzero(~np.asarray(pc.is_in(wanted, known)))
    example = f"; line {numbers[unknown[0]]} is {lines[numbers[unknown[0]]]!r:.80}" if len(unknown) else ""
    if len(unknown) == len(numbers):
        raise CannotRun(f"{path} should hold one key a line, but names no molecule of the dataset{example}")
    if len(unknown):
        warn("unknown-keys", f"the dataset lacks {len(unknown):,} of the keys in {path}{example}")
    return np.asarray(pc.is_in(known, wanted)), {
        "molecule_list_size": len(numbers),
        "molecule_list_missing": len(unknown),
        # Hashing the text, not the bytes, recognises a copy that was gzipped or given other line endings.
        "molecule_list_sha256": hashlib.sha256(text.encode()).hexdigest(),
    }
