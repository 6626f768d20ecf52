"""A folder of keyed parquet files that holds one model's embeddings of one task."""

import re
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gce_eval import results, traj
from gce_eval.arrays import Array, is_fingerprint
from gce_eval.embeddings import keyed
from gce_eval.embeddings.keyed import EmbeddingOrigin, origin_of
from gce_eval.evaluate import Evaluation
from gce_eval.messages import refuse, say, warn
from gce_eval.options import ModelRunOptions, TrajOptions
from gce_eval.plan import MoleculeIndex
from gce_eval.tools.run.batches import ConformerBatch, ConformerReader
from gce_eval.tools.run.model import BatchResult, ModelCaller, check_width, joined_rows, portable
from gce_eval.tools.run.probes import PROBES, SAMPLE_SIZE, Measurements, Trial, choose_sample, evenly
from schemas import CannotRun
from threedcs_common.output import atomic_write
from threedcs_common.parallel import map_tasks
from threedcs_common.progress import showing_progress

Batches = Callable[[Array, int], Iterable[ConformerBatch]]
_FILE_BYTES, _FILE_SECONDS = 32 << 20, 60  # A killed run thus loses about a minute of work.
_START_AGAIN = "pass --overwrite to start again, or choose another --output-dir"
_FILE_NAME = re.compile(r"\d{9}(-[0-9a-f]{8})?\.parquet")
_QUARTET_MARK = f"-{results.MIRROR_VERSION}"
"""Files for `mirror_acc` add this to their `model_id`. Earlier files lack it, and so are not reused."""


class EmbeddingStore:
    """One model's stored embeddings for one task. Call `probe`, `open`, `fill` and `verify`, in that order.

    Other jobs may share the folder, so no file is trusted until `verify` has accepted it. A job marks its
    files with a `model_id`. A later job takes that id over if its own model gives the same vectors.
    """

    def __init__(self, evaluation: Evaluation, job: ModelRunOptions, model: ModelCaller) -> None:
        self.evaluation, self.job, self.skipped = evaluation, job, dict[str, str]()
        self._embed = partial(map_tasks, model, scheduler=job.scheduler)
        pose = evaluation.config["random_pose"] = None if job.stored_pose else job.random_pose
        self.folder, self.reader = evaluation.job.embeddings, ConformerReader(evaluation, pose)
        self.quartet_folder = self.folder.with_name(f"{self.folder.name}-mirrored")
        name, model_id = evaluation.job.model_name, secrets.token_hex(8)
        self.origin = EmbeddingOrigin(evaluation.conformer_identity(), name, model_id, pose)
        self._verified = {model_id}
        self.is_resumed = bool(self.files()) and not job.overwrite
        self._protect_results()
        # Files of another dataset, name or pose are refused before any model loads.
        for path in self.files():
            if not (job.overwrite and _FILE_NAME.fullmatch(path.name)):
                self._writer_of(path)

    def _protect_results(self) -> None:
        """Refuse a finished folder without --resume or --overwrite, since the model may have changed."""
        folder = self.evaluation.folder
        if self.job.overwrite or not (old := results.stored_config(folder)):
            return
        found = f"{folder} holds results of {old['model_name']}"
        if not self.files() or portable(old["model_name"]) != portable(self.origin.model_name):
            raise CannotRun(f"{found} that cannot be resumed; {_START_AGAIN}")
        if not self.job.resume:
            raise CannotRun(f"{found}. If the model is unchanged, pass --resume; else {_START_AGAIN}")

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*.parquet"))

    def quartet_files(self) -> list[Path]:
        """Return the files for `mirror_acc` whose `model_id` has been verified, and ignore any others."""
        origins = {path: origin_of(path) for path in sorted(self.quartet_folder.glob("[!.]*.parquet"))}
        marks = {model_id + _QUARTET_MARK for model_id in self._verified}
        return [path for path, origin in origins.items() if origin and origin.model_id in marks]

    def probe(self, shown: set[str]) -> None:
        """Try the model on a few conformers, and warn about it or refuse it. This writes nothing.

        `shown` collects the warnings' codes. A warning that an earlier task has shown is only recorded.
        """
        task, trial = self.evaluation.task, self._trial(choose_sample(self.reader), PROBES)
        self._run([trial], f"Probing the model on {task}")
        self._first, owners = trial.results["first"], self.reader.owners(trial.places)
        self._first_rows, self.probes = joined_rows(self._first), Measurements(trial, owners)
        self.evaluation.config["probes"] = self.probes.as_json()
        faults = [fault for result in self._first for fault in result.faults.values()]
        if self.job.overwrite and faults and not (self.job.skip_failed and len(self._first_rows)):
            raise faults[0]
        if isinstance(self.evaluation.options, TrajOptions):
            traj.refuse_fractions(self._first_rows, self.evaluation.options)
        # In `chirality` a sound model may give all conformers of a stereoisomer one vector, but not all rows.
        groups = np.zeros_like(owners) if task == "chirality" else owners
        if "constant-vectors" not in self.job.allow and trial.is_constant(groups):
            found = f"in a sample of {task}, all conformers of a molecule got one vector"
            refuse("constant-vectors", f"{found}; --task can choose the other axes")
        is_chiral = task == "chirality" and self.reader.molecules.chiral().any()
        for name, probe in PROBES.items():
            if self.probes.fails(name) and (is_chiral or name != "mirrored"):
                warn(probe.code, self.probes.message(name), show=probe.code not in shown)
                shown.add(probe.code)

    def discard(self) -> None:
        """Delete the embeddings first, so that results still guard the folder if this is interrupted."""
        for path in (*self.files(), *self.quartet_folder.glob("*.parquet")):
            if _FILE_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)
        results.discard(self.evaluation.folder)

    def open(self, scratch: Path) -> None:
        """Create the folder for the probed model, or check that this model made the files in it."""
        if not self.files():
            # Renaming creates the folder and its first file in one step, which only one job can do.
            self._write(self._first, draft := scratch / self.folder.name)
            with suppress(OSError):  # Another job was faster, and its files are verified next.
                draft.rename(self.folder)
        files = self.verify()
        # This job takes over the folder's `model_id`, so that later runs need to verify only one file.
        if marks := [origin.model_id for origin in map(self._writer_of, files) if origin.model_id]:
            self.origin = self.origin._replace(model_id=marks[0])
        # Version 0.1.0 wrote no `model_id` and no packed fingerprints, so one file with both is added.
        if not marks or is_fingerprint(self._first_rows) != keyed.has_fingerprints(files):
            self._write(self._first, self.folder)

    def verify(self) -> list[Path]:
        """Return the folder's files, after embedding a sample of each unknown `model_id` again."""
        files = self.files()
        # One file is checked for each `model_id`. Each file that has none is checked on its own.
        writers = {self._writer_of(path).model_id or path.name: path for path in reversed(files)}
        unknown = [path for mark, path in writers.items() if mark not in self._verified]
        samples = {path: self._sample_of(path) for path in unknown}
        trials = [self._trial(places, ["repeated"]) for places, _ in samples.values()]
        self._run(trials, "Checking the stored embeddings")
        for (path, (_, rows)), trial in zip(samples.items(), trials, strict=True):
            if reason := self.probes.mismatch(trial, rows):
                raise self._refusal(f"another model (in {path.name}, {reason})")
        self._verified.update(writers)
        return files

    def _writer_of(self, path: Path) -> EmbeddingOrigin:
        """Return a file's origin, or refuse the file if what it records does not fit this run."""
        ours, theirs = self.origin, origin_of(path)
        if theirs is None:
            raise CannotRun(f"{path} was not written by `run`; move it, or choose another --output-dir")
        if not results.same_rows(theirs.dataset, ours.dataset):
            raise self._refusal(theirs.describe_other_dataset())
        if portable(theirs.model_name) != portable(ours.model_name):
            raise self._refusal(f"another model name ({theirs.model_name:.64}, not {ours.model_name})")
        if theirs.random_pose != ours.random_pose:
            flag = "--stored-pose" if theirs.random_pose is None else f"--random-pose {theirs.random_pose}"
            raise self._refusal(f"another pose, which only {flag} can resume")
        return theirs

    def _refusal(self, what: str) -> CannotRun:
        return CannotRun(f"{self.folder} holds embeddings of {what}; {_START_AGAIN}")

    def _sample_of(self, path: Path) -> tuple[Array, Array]:
        """Return the sorted places and the stored rows of some of a file's conformers."""
        places, firsts = np.unique(keyed.places_in_parquet([path], self.reader.molecules), return_index=True)
        rows = np.concatenate([rows for _, rows in keyed.batches_in_parquet([path], None, one_model=False)])
        return evenly(places, SAMPLE_SIZE).astype(np.int64), rows[evenly(firsts, SAMPLE_SIZE)]

    def _trial(self, places: Array, probes: Iterable[str]) -> Trial:
        return Trial(list(self.reader.in_order(places, SAMPLE_SIZE)), self.job.batch_size, probes)

    def _run(self, trials: list[Trial], label: str) -> None:
        """Embed the trials' batches. With several jobs, workers do it, so this process loads no model."""
        batches = [batch for trial in trials for some in trial.batches.values() for batch in some]
        jobs = min(self.evaluation.jobs, 2)
        with showing_progress() as show, closing(self._embed(batches, jobs=jobs)) as outputs:
            show(label, 0, None)
            for trial in trials:
                trial.results = {name: [next(outputs) for _ in some] for name, some in trial.batches.items()}

    def fill(self) -> None:
        """Embed the selected conformers that the folder lacks, and note in `skipped` where that fails."""
        molecules = self.reader.molecules
        self._fill(self.folder, self.verify(), molecules, self.reader.batches)
        # In the stored pose, a position alone would tell a conformer from a mirror image.
        if self.evaluation.task == "chirality" and not self.job.stored_pose:
            self.evaluation.config["mirror_acc_version"] = results.MIRROR_VERSION
            self._fill(self.quartet_folder, self.quartet_files(), molecules.quartets(), self.reader.quartets)

    def _fill(self, folder: Path, files: list[Path], molecules: MoleculeIndex, read: Batches) -> None:
        pending = molecules.needed.repeat(molecules.counts)
        if files:
            pending[keyed.places_in_parquet(files, molecules)] = False
        total = int(pending.sum())
        if self.is_resumed and files:
            say(f"Reusing the embeddings in {folder}; {total:,} remain to be made.", stderr=True)
        batches = read(np.flatnonzero(pending), self.job.batch_size)
        held, done, since = list[BatchResult](), 0, time.monotonic()
        with showing_progress() as show, closing(self._embed(batches, jobs=self.evaluation.jobs)) as outputs:
            show(step := f"Embedding {folder.name}", done, total)
            try:
                for result in outputs:
                    if len(result.rows):
                        self._first_rows = self._first_rows if len(self._first_rows) else result.rows
                        check_width(self._first_rows, result)
                        held.append(result)
                    for row, fault in result.faults.items():
                        self._skip(result.batch.table[0][row].as_py(), fault)
                    show(step, done := done + len(result.batch.table), total)
                    is_full = len(held) * result.rows.nbytes > _FILE_BYTES
                    if is_full or time.monotonic() - since > _FILE_SECONDS:
                        self._write(held, folder)
                        held, since = [], time.monotonic()
            finally:
                self._write(held, folder)

    def _skip(self, key: str, fault: Exception) -> None:
        """Add a failed conformer's molecule to `skipped`, or raise its error without --skip-failed."""
        if not self.job.skip_failed:
            advice = f"What was embedded is kept in {self.folder}; --skip-failed leaves such molecules out"
            fault.args = (f"{fault.args[0]}. {advice}",)
            raise fault
        self.skipped.setdefault(key.partition("::")[0], fault.args[0])  # The whole parent is left out.

    def _write(self, held: list[BatchResult], folder: Path) -> None:
        if held := [result for result in held if len(result.rows)]:
            labels = pa.concat_tables(one.batch.table.take(one.kept) for one in held)
            rows = joined_rows(held).astype(self._first_rows.dtype, copy=False)
            # The batches were shuffled, but rows in the dataset's order are much faster to read back.
            table = labels.append_column("embedding", keyed.as_column(rows)).sort_by("place")
            # The random part keeps jobs from replacing each other's files.
            path = folder / f"{table['place'][0].as_py():09}-{secrets.token_hex(4)}.parquet"
            mark = self.origin.model_id + (_QUARTET_MARK if held[0].batch.is_quartets else "")
            metadata = self.origin._replace(model_id=mark).as_metadata()
            with atomic_write(path) as stream:
                options = {"use_dictionary": labels.column_names[:2], "write_page_checksum": True}
                table = table.drop_columns("place").replace_schema_metadata(metadata)
                pq.write_table(table, stream, compression="none", **options)
