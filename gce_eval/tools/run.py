"""`gce-eval run`: embed what a task needs into keyed parquet files, then score those."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gce_eval.arrays import Array, starts_of
from gce_eval.embeddings.files import naming_damage
from gce_eval.embeddings.keyed import places_in_parquet
from gce_eval.embeddings.layouts import frame_order
from gce_eval.errors import bad_embeddings, recording_warnings, warn
from gce_eval.evaluate import Evaluation
from gce_eval.options import RUN_FIELDS, TASKS, EvaluateOptions, Model, RunOptions, Task
from gce_eval.plan import Scores
from gce_eval.selection import ANY_OFFSETS
from gce_eval.terminal import progress_bar, say
from gce_eval.tools.model import embed, name_of
from schemas import CannotRun, open_release
from schemas.errors import unknown
from schemas.keys import ACHIRAL
from schemas.loading.release import read_part
from schemas.support.output import atomic_write
from schemas.support.parallel import map_tasks

_FILE_BYTES, _FILE_SECONDS = 32 << 20, 60  # so a killed run loses about a minute
_MIRRORED = 32  # stereoisomers
_SAME_VECTOR = 1e-5  # of its length


def run(
    model: Model | str,
    source: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    *,
    tasks: Sequence[Task] | None = None,
    **options: Any,
) -> dict[str, Scores]:
    """Embed a release with `model(list of rdkit Mol) -> (n, d) array`, and score it into `output_dir`.

    `options` are the flags of `gce-eval run`, such as `model_name`, `n_jobs` or `metric_version`. Raises
    ValueError for an option, data or vectors at fault, and `schemas.CannotRun` if the model raises.
    """
    known = [*RunOptions.model_fields, *RUN_FIELDS]
    for name in options.keys() - known:
        raise TypeError(unknown("option", name, known))
    given = {"model": model, "dataset_dir": os.fspath(source), "output_dir": output_dir, "task": tasks}
    card = {"card": os.fspath(options.get("card", "published"))}
    return {evaluation.task: scores for evaluation, scores in run_tasks(options | given | card)}


def run_tasks(flags: dict[str, Any]) -> Iterator[tuple[Evaluation, Scores]]:
    job = RunOptions.among(flags)
    function = job.model if isinstance(job.model, str) else getattr(job.model, "__name__", "custom")
    name = function.rpartition(":")[2] if job.model_name == "custom" else job.model_name
    options = {task: group.among(flags) for task, group in TASKS.items() if task in (job.task or TASKS)}
    release, stores = open_release(job.dataset_dir, job.card), []
    for task in options:  # every task is checked before any time is spent on one
        folders = {"embeddings": job.output_dir / "embeddings" / task, "output_dir": job.output_dir / task}
        task_job = EvaluateOptions.among(flags | folders | {"model_name": name})
        stores.append(
            EmbeddingStore(Evaluation(task, release, task_job, options[task]), job, Path(function).name)
        )
    while stores:
        evaluation = stores.pop(0).fill()
        scores = evaluation.score(scratch_in=job.output_dir)
        assert scores is not None  # it is no dry run
        yield evaluation, scores


class EmbeddingStore:
    """The embeddings of one task. Each file says where it came from, so that a run can resume from them."""

    def __init__(self, evaluation: Evaluation, job: RunOptions, function: str) -> None:
        self.evaluation, self.job, self.folder = evaluation, job, evaluation.job.embeddings
        self.config, self.molecules = evaluation.task, evaluation.plan.molecules
        digest = evaluation.config["dataset"]["digest"]
        if evaluation.task == "traj":
            self.molecules = self.molecules.take(frame_order(evaluation.release, self.molecules))
            self.config, digest = "traj_frames", evaluation.release.digest("traj_frames")
        self.origin = {
            "format": "1",
            "dataset": digest,
            "model name": evaluation.job.model_name,
            "model": function,
        }
        self.pending = self.molecules.needed.repeat(self.molecules.counts)
        self.vector_type: pa.DataType | None = None
        if files := sorted(self.folder.glob("*.parquet")):
            self._resume(files)

    def _resume(self, files: list[Path]) -> None:
        for path in files:
            with naming_damage(path):
                schema = pq.read_schema(path)
            for what, now in self.origin.items():
                if (then := (schema.metadata or {}).get(what.encode(), b"unknown").decode()) != now:
                    found = f"{self.folder} holds embeddings of another {what} ({then:.64}, not {now:.64})"
                    raise CannotRun(f"{found}; delete it, or choose another --output-dir")
        self.vector_type = schema.field("embedding").type
        self.pending[places_in_parquet(files, self.molecules)] = False
        say(
            f"Reusing the embeddings in {self.folder}; {self.pending.sum():,} remain to be made.", stderr=True
        )

    def fill(self) -> Evaluation:
        call = partial(_embed_batch, self.job.model, Path.cwd())
        results = map_tasks(
            call, self._batches(self.pending), jobs=self.evaluation.jobs, scheduler=self.job.scheduler
        )
        with closing(results), progress_bar(f"Embedding {self.evaluation.task}") as on_progress:
            done, total, held, since = 0, int(self.pending.sum()), list[pa.Table](), time.monotonic()
            try:
                for batch, vectors, fault in results:
                    held += [self._with_vectors(batch, vectors)] if len(vectors) else []
                    if fault:
                        fault.args = (f"{fault.args[0]}. What was embedded is kept in {self.folder}",)
                        raise fault
                    on_progress(done := done + len(vectors), total)
                    if len(held) * vectors.nbytes > _FILE_BYTES or time.monotonic() - since > _FILE_SECONDS:
                        self._write(held)
                        held, since = [], time.monotonic()
            finally:
                self._write(held)
        if self.config == "chirality":
            with recording_warnings(self.evaluation.warnings):
                self._warn_if_mirror_blind()
        return self.evaluation

    def _batches(self, wanted: Array) -> Iterator[pa.Table]:
        """The wanted conformers of the flat order: key, number, MolBlock and place."""
        frames, starts = self.config == "traj_frames", starts_of(self.molecules.counts)
        names = ["mol_type", "frame_idx", "mol_block"] if frames else ["key", "conformer", "mol_blocks"]
        row_starts, row = np.arange(len(wanted) + 1) if frames else np.append(starts, len(wanted)), 0
        for part in self.evaluation.release.parts(self.config, ANY_OFFSETS):
            first, row = row_starts[row], row + part.rows
            for batch in (
                read_part(part, names[2], ANY_OFFSETS) if wanted[first : row_starts[row]].any() else ()
            ):
                texts = batch[0] if frames else batch[0].flatten()
                chosen = first + np.flatnonzero(wanted[first : first + len(texts)])
                for at in range(0, len(chosen), self.job.batch_size):
                    places = chosen[at : at + self.job.batch_size]
                    owners = np.searchsorted(starts, places, "right") - 1
                    columns = (
                        self.molecules.keys.take(owners),
                        places - starts[owners],
                        texts.take(places - first),
                    )
                    yield pa.table([*columns, places], [*names, "place"])
                first += len(texts)

    def _with_vectors(self, batch: pa.Table, vectors: Array) -> pa.Table:
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        self.vector_type = self.vector_type or lists.type
        if lists.type.list_size != self.vector_type.list_size:
            found = f"the model gave {vectors.shape[1]} columns, after {self.vector_type.list_size} before"
            raise bad_embeddings("shape", f"on {name_of(batch, 0)}, {found}")
        return batch[: len(vectors)].append_column("embedding", lists.cast(self.vector_type))

    def _write(self, tables: list[pa.Table]) -> None:
        if tables:
            table = pa.concat_tables(tables).replace_schema_metadata(self.origin)
            with atomic_write(self.folder / f"{table['place'][0].as_py():09}.parquet") as stream:
                options = {"use_dictionary": table.column_names[:2], "write_page_checksum": True}
                pq.write_table(table.drop_columns("place"), stream, compression="none", **options)

    def _warn_if_mirror_blind(self) -> None:
        chiral = [
            not key.endswith(ACHIRAL) for key in self.molecules.keys.to_pylist()
        ] & self.molecules.needed
        firsts = starts_of(self.molecules.counts)[chiral]
        wanted = np.isin(np.arange(len(self.pending)), firsts[:: -(-len(firsts) // _MIRRORED) or 1])
        compare = partial(_same_when_mirrored, self.job.model, Path.cwd())
        results = map_tasks(
            compare, self._batches(wanted), jobs=self.evaluation.jobs, scheduler=self.job.scheduler
        )
        same = [one for some in results for one in some]
        if sum(same) > len(same) / 2:
            found = f"{sum(same)} of {len(same)} chiral conformers got the same vector as their mirror image"
            warn("mirror-blind", f"{found}: the model cannot tell enantiomers apart, whatever it scores")


def _embed_batch(
    model: Model | str, folder: Path, batch: pa.Table
) -> tuple[pa.Table, Array, Exception | None]:
    return batch.remove_column(2), *embed(model, folder, batch)


def _same_when_mirrored(model: Model | str, folder: Path, batch: pa.Table) -> Iterable[bool]:
    vectors, mirrored = (embed(model, folder, batch, mirrored=flag)[0] for flag in (False, True))
    pairs = zip(vectors, mirrored, strict=False)  # a fault here only leaves fewer to judge by
    return [bool(np.linalg.norm(a - b) <= _SAME_VECTOR * np.linalg.norm(a)) for a, b in pairs]
