"""A folder of keyed parquet files that holds one model's embeddings of one task."""

import secrets
import tempfile
import time
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gce_eval.arrays import Array, is_fingerprint
from gce_eval.embeddings import keyed
from gce_eval.embeddings.origin import EmbeddingOrigin, origin_of
from gce_eval.evaluate import Evaluation
from gce_eval.options import ModelRunOptions
from gce_eval.scored_dataset import same_rows
from gce_eval.terminal import say
from gce_eval.tools.run.batches import ConformerBatch, ConformerReader
from gce_eval.tools.run.model import BatchResult, ModelCaller, check_width, joined_rows, portable
from gce_eval.tools.run.model_output import ModelFailure
from gce_eval.tools.run.probes import SAMPLE_SIZE, Probes, Trial, chiral_rows, choose_sample, evenly
from schemas import CannotRun
from schemas.support.output import atomic_write
from schemas.support.parallel import map_tasks
from schemas.support.progress import showing_progress

_FILE_BYTES, _FILE_SECONDS = 32 << 20, 60  # A killed run thus loses about a minute of work.


class EmbeddingStore:
    """One model's stored embeddings for one task. Call `open`, `fill` and `verify`, in that order.

    Other jobs may share the folder, so no file is trusted until `verify` has accepted it. A job marks its
    files with a `model_id`, which later jobs adopt once they have shown that their model behaves alike.
    """

    def __init__(self, evaluation: Evaluation, job: ModelRunOptions, model: ModelCaller) -> None:
        self.evaluation, self.job, self.model = evaluation, job, model
        self.folder, self.reader = evaluation.job.embeddings, ConformerReader(evaluation, job.random_pose)
        name, model_id = evaluation.job.model_name, secrets.token_hex(8)
        self.origin = EmbeddingOrigin(evaluation.conformer_identity(), name, model_id, job.random_pose)
        self._verified = {model_id}
        self._first_rows: Array = np.empty((0, 1))
        self.is_resumed = bool(self.files())
        for path in self.files():  # A file whose record does not fit is refused before the model is loaded.
            self._writer_of(path)

    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*.parquet") if not path.name.startswith("."))

    def open(self) -> None:
        """Probe the model, and then either claim the folder for it or check that the folder is its own."""
        task, trial = self.evaluation.task, self._trial(choose_sample(self.reader), probing=True)
        self._run([trial], f"Probing the model on {task}")
        self.probes = Probes.measure(trial, self.reader.owners(trial.places))
        self._first_rows = joined_rows(trial.results["first"])
        self.evaluation.config |= {"random_pose": self.job.random_pose, "probes": self.probes.as_json()}
        if not self.files():
            self._claim(trial.results["first"])
        files = self.verify()
        # The folder's mark is taken over, so that later runs need to verify only one file for all jobs.
        if marks := [origin.model_id for origin in map(self._writer_of, files) if origin.model_id]:
            self.origin = self.origin._replace(model_id=marks[0])
        # A folder of version 0.1.0 gets one file with our mark, and with fingerprints in their packed form.
        if not marks or is_fingerprint(self._first_rows) != keyed.has_fingerprints(files):
            self._write(trial.results["first"], self.folder)
        self.probes.warn(about_mirrors=task == "chirality" and bool(chiral_rows(self.reader).any()))

    def _claim(self, first: list[BatchResult]) -> None:
        """Create the folder with its first file in one step, which only one of several jobs can do."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gce-eval-", dir=self.folder.parent) as scratch:
            self._write(first, Path(scratch, "draft"))
            with suppress(OSError):  # Another job was faster, and its files are verified next.
                Path(scratch, "draft").rename(self.folder)

    def verify(self) -> list[Path]:
        """Return the folder's files, after embedding some conformers of each unknown writer again."""
        files = self.files()
        # Files without a mark could each be another model's. Of those with one, the first stands for all.
        writers = {self._writer_of(path).model_id or path.name: path for path in reversed(files)}
        samples = {
            path: self._sample_of(path) for mark, path in writers.items() if mark not in self._verified
        }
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
            raise self._refusal(f"unknown origin ({path.name} was not written by `run`)")
        if not same_rows(theirs.dataset, ours.dataset):
            raise self._refusal(theirs.describe_other_dataset())
        if portable(theirs.model_name) != portable(ours.model_name):
            raise self._refusal(f"another model name ({theirs.model_name:.64}, not {ours.model_name})")
        if theirs.random_pose != ours.random_pose:
            raise self._refusal(f"another --random-pose ({theirs.random_pose}, not {ours.random_pose})")
        return theirs

    def _refusal(self, what: str) -> CannotRun:
        return CannotRun(
            f"{self.folder} holds embeddings of {what}; delete it, or choose another --output-dir"
        )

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
        with (
            showing_progress() as show,
            closing(self._embed(batches, min(self.evaluation.jobs, 2))) as results,
        ):
            show(label, 0, None)
            for trial in trials:
                trial.collect(results.__next__)

    def _embed(self, batches: Iterable[ConformerBatch], jobs: int) -> Generator[BatchResult, None, None]:
        return map_tasks(self.model, batches, jobs=jobs, scheduler=self.job.scheduler)

    def fill(self) -> dict[str, str]:
        """Embed the selected conformers that the folder lacks, and return the molecules that were skipped."""
        molecules, files = self.reader.molecules, self.verify()
        pending = molecules.needed.repeat(molecules.counts)
        if files:
            pending[keyed.places_in_parquet(files, molecules)] = False
        total, skipped = int(pending.sum()), dict[str, str]()
        if self.is_resumed:
            say(f"Reusing the embeddings in {self.folder}; {total:,} remain to be made.", stderr=True)
        batches = self.reader.batches(np.flatnonzero(pending), self.job.batch_size)
        held, done, since = list[BatchResult](), 0, time.monotonic()
        with showing_progress() as show, closing(self._embed(batches, self.evaluation.jobs)) as results:
            show(step := f"Embedding {self.folder.name}", done, total)
            try:
                for result in results:
                    if len(result.rows):
                        self._first_rows = self._first_rows if len(self._first_rows) else result.rows
                        check_width(self._first_rows, result)
                        held.append(result)
                    for row, fault in result.faults.items():
                        self._skip(result.batch.table[0][row].as_py(), fault, skipped)
                    show(step, done := done + len(result.batch.table), total)
                    is_full = len(held) * result.rows.nbytes > _FILE_BYTES
                    if is_full or time.monotonic() - since > _FILE_SECONDS:
                        self._write(held, self.folder)
                        held, since = [], time.monotonic()
            finally:
                self._write(held, self.folder)
        return skipped

    def _skip(self, key: str, fault: ModelFailure, skipped: dict[str, str]) -> None:
        """Add a failed conformer's molecule to `skipped`, or raise its error without --skip-failed."""
        if not self.job.skip_failed:
            advice = f"What was embedded is kept in {self.folder}; --skip-failed leaves such molecules out"
            fault.args = (f"{fault.args[0]}. {advice}",)
            raise fault
        skipped.setdefault(key.partition("::")[0], fault.args[0])  # A stereoisomer takes its parent along.

    def _write(self, results: list[BatchResult], folder: Path) -> None:
        if results := [result for result in results if len(result.rows)]:
            labels = pa.concat_tables(one.batch.table.select([0, 1]).take(one.kept) for one in results)
            rows = joined_rows(results).astype(self._first_rows.dtype, copy=False)
            table = labels.append_column("embedding", keyed.as_column(rows))
            # The random part keeps jobs from replacing each other's files.
            path = folder / f"{results[0].batch.places[0]:09}-{secrets.token_hex(4)}.parquet"
            with atomic_write(path) as stream:
                options = {"use_dictionary": labels.column_names, "write_page_checksum": True}
                table = table.replace_schema_metadata(self.origin.as_metadata())
                pq.write_table(table, stream, compression="none", **options)
