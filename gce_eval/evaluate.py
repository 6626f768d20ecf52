"""`gce-eval evaluate`: check the inputs, score them, write the files and show the means."""

import errno
import importlib.metadata
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gce_eval import chirality, results, rotation, traj
from gce_eval.arrays import mean_and_median
from gce_eval.embeddings import layouts
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.embeddings.origin import origins_in
from gce_eval.errors import recording_warnings, warn
from gce_eval.options import EvaluateOptions, MetricOptions
from gce_eval.plan import LocatedEmbeddings, Scores, ScoringPlan, Workers
from gce_eval.scored_dataset import Dataset, same_rows
from gce_eval.terminal import say, show_table
from schemas import CannotRun, InvalidData
from schemas.support.parallel import worker_count
from schemas.support.progress import showing_progress

_AXES = {"chirality": chirality, "rotation": rotation, "traj": traj}
_LIBRARIES = ("3dcs-check", "numpy", "scipy", "numba", "rdkit")


class Evaluation:
    """One task on one dataset. Creating it checks the options against the data, and writes nothing."""

    def __init__(self, task: str, dataset: Dataset, job: EvaluateOptions, options: MetricOptions) -> None:
        self.task, self.axis, self.dataset, self.job, self.options = task, _AXES[task], dataset, job, options
        self.folder = job.output_dir or Path("results", task, job.model_name)
        self.jobs, self.warnings = worker_count(job.n_jobs), list[dict[str, str]]()
        if not job.dry_run:
            dataset.refuse_as_output(self.folder)
            results.refuse_as_output(self.folder)
        with recording_warnings(self.warnings), showing_progress() as show:
            show("Checking the data", 0, None)
            dataset.check_size(name := self.axis.CONFIG)
            self.plan: ScoringPlan = self.axis.plan(dataset.release, options)
            described = {"config": name, "commit": dataset.release.commit} | dataset.identity(name)
        self.config: dict[str, Any] = {"format": results.FORMAT, "task": task, "dataset": described}
        self.config |= job.model_dump(mode="json") | options.model_dump(mode="json")

    def conformer_identity(self) -> dict[str, str]:
        """Return the digests of the config that holds the conformers, which for `traj` is `traj_frames`."""
        described = self.config["dataset"]
        if self.axis.CONFORMERS != self.axis.CONFIG:
            described["frames"] = described.get("frames") or self.dataset.identity(self.axis.CONFORMERS)
        return {name: described.get("frames", described)[name] for name in ("digest", "content")}

    def leave_out(self, causes: dict[str, str]) -> None:
        """Score without these parents, molecules or trajectories, and record why each is missing."""
        before, self.config["skipped"] = self.plan.molecules.count_parents(), causes
        if causes:
            example = "such as {} ({})".format(*next(iter(causes.items())))
            if len(causes) == before:
                raise CannotRun(f"nothing is left to score: the model failed on every molecule, {example}")
            covered = f"{before - len(causes):,} of {before:,} molecules ({1 - len(causes) / before:.1%})"
            warn("skipped", f"the scores cover {covered}; the model failed on the others, {example}")
            self.plan = self.axis.plan(self.dataset.release, self.options, causes)

    def score(self, verified: list[Path] | None = None) -> Scores | None:
        """Score the embeddings and write the results. A dry run only checks them, and returns None.

        `verified` are the files that `run` has found to be its model's. They replace the job's embeddings.
        """
        # A cluster's workers cannot see this machine's temporary folder, and `run` may need a large one.
        scratch_in = self.folder.resolve() if self.job.scheduler or verified else None
        if scratch_in:
            scratch_in.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".gce-eval-", dir=scratch_in)
        with scratch, recording_warnings(self.warnings), showing_progress() as show:
            show("Checking the embeddings", 0, None)
            if not verified:
                self._check_origin()
            results.warn_if_replacing(self.folder, self.config)
            located = self._locate(Path(scratch.name), verified)
            diagnose(self.plan.molecules, located, order_is_certain=bool(verified))
            step = "Checking the data" if self.job.dry_run else "Scoring"
            workers = Workers(self.jobs, self.job.scheduler, partial(show, step))
            if self.job.dry_run:
                self.plan.check_rest(located, workers)
                return None
            scores = self.plan.score(located, workers)
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        self.config |= scores.details | {"warnings": self.warnings, "versions": versions}
        results.write(results.Result(self.folder, self.config, scores.rows), scores.summary)
        return scores

    def _check_origin(self) -> None:
        """Record which conformers the embeddings are of, and warn if `run` made them from other ones."""
        origins, ours = origins_in(self.job.embeddings), None
        # Scoring `traj` needs no frames, so they may be absent, and are not downloaded just for the record.
        if origins or not self.dataset.location.is_remote:
            with suppress(CannotRun, InvalidData):
                ours = self.conformer_identity()
        for origin in origins:
            self.config["random_pose"] = origin.random_pose
            if ours and not same_rows(origin.dataset, ours):
                found = f"the embeddings were made from {origin.describe_other_dataset()}"
                warn("other-dataset", f"{found}; embed this {self.axis.CONFORMERS} again, or realign them")
            if self.axis.CONFORMERS != self.axis.CONFIG and not (ours and same_rows(origin.dataset, ours)):
                self.config["dataset"]["frames"] = origin.dataset

    def _locate(self, scratch: Path, verified: list[Path] | None) -> LocatedEmbeddings:
        try:
            if verified:
                return layouts.locate_verified(verified, self.plan.molecules, scratch)
            return self.plan.locate(self.job.embeddings, self.job.embedding_key, self.plan.molecules, scratch)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            where = f"{scratch.parent}: {error.strerror}"
            raise CannotRun(f"cannot unpack the embeddings into {where}; an .npy needs no room") from error

    def show(self, scores: Scores | None) -> None:
        """Print the means, or for a dry run, what would be scored."""
        if scores is None:
            doubts = ", but see the warnings" if self.warnings else ""
            say(f"Ready to score {self.plan.description} from {self.config['embeddings']}{doubts}.")
            return
        result = results.Result(self.folder, self.config, scores.rows)
        definitions = f"by the {self.options.metric_version} definitions"
        say(f"{self.job.model_name}: {self.plan.description}, {definitions}")
        lines = (
            (label, f"{mean_and_median(values)[0]:.4f}", f"{result.molecules_behind(values):,}")
            for label, values in result.metrics()
        )
        show_table(("metric", "mean", "molecules"), lines)
        say(f"Results are in {self.folder}")


def evaluate(task: str, job: EvaluateOptions, options: MetricOptions) -> None:
    if not job.embeddings.exists():
        raise CannotRun(f"there is no file or folder {job.embeddings} for --embeddings")
    evaluation = Evaluation(task, Dataset(job.dataset_dir, job.card), job, options)
    evaluation.show(evaluation.score())
