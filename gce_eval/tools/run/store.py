"""A folder of keyed parquet files that holds one model's embeddings of one task."""

import re
import secrets
import tempfile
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
from gce_eval.messages import refuse, say
from gce_eval.options import ModelRunOptions, TrajOptions
from gce_eval.plan import MoleculeIndex
from gce_eval.tools.run.batches import ConformerBatch, ConformerReader
from gce_eval.tools.run.model import BatchResult, ModelCaller, check_width, joined_rows, portable
from gce_eval.tools.run.probes import SAMPLE_SIZE, Probes, Trial, choose_sample, evenly
from schemas import CannotRun
from threedcs_common.output import atomic_write
from threedcs_common.parallel import map_tasks
from threedcs_common.progress import showing_progress

Batches = Callable[[Array, int], Iterable[ConformerBatch]]
_FILE_BYTES, _FILE_SECONDS = 32 << 20, 60  # A killed run thus loses about a minute of work.
_START_AGAIN = "pass --overwrite to start again, or choose another --output-dir"
_FILE_NAME = re.compile(r"\d{9}(-[0-9a-f]{8})?\.parquet")


class EmbeddingStore:
    """One model's stored embeddings for one task. Call `probe`, `open`, `fill` and `verify`, in that order.

    Other jobs may share the folder, so no file is trusted until `verify` has accepted it. A job marks its
    files with a `model_id`, which later jobs adopt once they have shown that their model behaves alike.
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
        for path in self.files():  # A file whose record does not fit is refused before the model is loaded.
            if not (job.overwrite and _FILE_NAME.fullmatch(path.name)):
                self._writer_of(path)

    def _protect_results(self) -> None:
        """Refuse a finished folder unless the user has said what to do: no test proves a model unchanged."""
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
        """Return the files for `mirror_acc` that carry the mark of a verified file, and ignore any others."""
        origins = {path: origin_of(path) for path in sorted(self.quartet_folder.glob("[!.]*.parquet"))}
        return [path for path, origin in origins.items() if origin and origin.model_id in self._verified]

    def probe(self) -> None:
        """Try the model on a few conformers, and warn about it or refuse it. This writes nothing."""
        task, trial = self.evaluation.task, self._trial(choose_sample(self.reader), probing=True)
        self._run([trial], f"Probing the model on {task}")
        self._first, owners = trial.results["first"], self.reader.owners(trial.places)
        self._first_rows, self.probes = joined_rows(self._first), Probes.measure(trial, owners)
        self.evaluation.config["probes"] = self.probes.as_json()
        faults = [fault for result in self._first for fault in result.faults.values()]
        if self.job.overwrite and faults and not (self.job.skip_failed and len(self._first_rows)):
            raise faults[0]
        if isinstance(self.evaluation.options, TrajOptions):
            traj.refuse_fractions(self._first_rows, self.evaluation.options)
        # In `chirality` a sound model may give all conformers of a stereoisomer one vector, but not all rows.
        groups = np.zeros_like(owners) if task == "chirality" else owners
        if "constant-vectors" not in self.job.allow and trial.is_constant(groups):
            refuse("constant-vectors", f"in a sample of {task}, all conformers of a molecule got one vector")
        about_mirrors = task == "chirality" and bool(self.reader.molecules.chiral().any())
        self.probes.warn(about_mirrors=about_mirrors, is_stored_pose=self.job.stored_pose)

    def discard(self) -> None:
        """Delete the task's embeddings, and then its results, so that no later run can resume the rest."""
        for path in (*self.files(), *self.quartet_folder.glob("*.parquet")):
            if _FILE_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)
        results.discard(self.evaluation.folder, self.evaluation.task, self.origin.model_name)

    def open(self) -> None:
        """Claim the folder for the probed model, or check that the folder is its own."""
        if not self.files():
            self._claim()
        files = self.verify()
        # The folder's mark is taken over, so that later runs need to verify only one file for all jobs.
        if marks := [origin.model_id for origin in map(self._writer_of, files) if origin.model_id]:
            self.origin = self.origin._replace(model_id=marks[0])
        # A folder of version 0.1.0 gets one file with our mark, and with fingerprints in their packed form.
        if not marks or is_fingerprint(self._first_rows) != keyed.has_fingerprints(files):
            self._write(self._first, self.folder)

    def _claim(self) -> None:
        """Create the folder with its first file in one step, which only one of several jobs can do."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gce-eval-", dir=self.folder.parent) as scratch:
            self._write(self._first, Path(scratch, "draft"))
            with suppress(OSError):  # Another job was faster, and its files are verified next.
                Path(scratch, "draft").rename(self.folder)

    def verify(self) -> list[Path]:
        """Return the folder's files, after embedding some conformers of each unknown writer again."""
        files = self.files()
        # Files without a mark could each be another model's. Of those with one, the first stands for all.
        writers = {self._writer_of(path).model_id or path.name: path for path in reversed(files)}
        unknown = [path for mark, path in writers.items() if mark not in self._verified]
        samples = {path: self._sample_of(path) for path in unknown}
        trials = [self._trial(places) for places, _ in samples.values()]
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

    def _trial(self, places: Array, *, probing: bool = False) -> Trial:
        sample = list(self.reader.batches(places, SAMPLE_SIZE))
        return Trial(sample, self.job.batch_size, ("turned", "mirrored") if probing else ())

    def _run(self, trials: list[Trial], label: str) -> None:
        """Embed the trials' batches. With several jobs, two workers keep the model out of this process."""
        batches = [batch for trial in trials for _, batch in trial.batches]
        jobs = min(self.evaluation.jobs, 2)
        with showing_progress() as show, closing(self._embed(batches, jobs=jobs)) as outputs:
            show(label, 0, None)
            for trial in trials:
                for name, _ in trial.batches:
                    trial.results.setdefault(name, []).append(next(outputs))

    def fill(self) -> None:
        """Embed the selected conformers that the folder lacks, and note in `skipped` where that fails."""
        molecules = self.reader.molecules
        self._fill(self.folder, self.verify(), molecules, self.reader.batches)
        # In the stored pose, a position alone would tell a conformer from a mirror image.
        if self.evaluation.task == "chirality" and not self.job.stored_pose:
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
        self.skipped.setdefault(key.partition("::")[0], fault.args[0])  # A stereoisomer takes its parent.

    def _write(self, held: list[BatchResult], folder: Path) -> None:
        if held := [result for result in held if len(result.rows)]:
            labels = pa.concat_tables(one.batch.table.select([0, 1]).take(one.kept) for one in held)
            rows = joined_rows(held).astype(self._first_rows.dtype, copy=False)
            table = labels.append_column("embedding", keyed.as_column(rows))
            # The random part keeps jobs from replacing each other's files.
            path = folder / f"{held[0].batch.places[0]:09}-{secrets.token_hex(4)}.parquet"
            with atomic_write(path) as stream:
                options = {"use_dictionary": labels.column_names, "write_page_checksum": True}
                table = table.replace_schema_metadata(self.origin.as_metadata())
                pq.write_table(table, stream, compression="none", **options)
