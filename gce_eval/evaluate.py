"""`gce-eval evaluate`: check the inputs, score them, write the files and show the means."""

import errno
import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any

from gce_eval import chirality, results, rotation, traj
from gce_eval.arrays import mean_and_median
from gce_eval.embeddings import layouts
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.errors import recording_warnings
from gce_eval.options import EvaluateOptions, MetricOptions, RotationSelection
from gce_eval.plan import Embedded, Scores, ScoringPlan, Workers
from gce_eval.selection import ANY_OFFSETS
from gce_eval.terminal import progress_bar, say, show_table
from schemas import CannotRun, Release, open_release
from schemas.support.output import refuse_unwritable
from schemas.support.parallel import worker_count

_AXES = {"chirality": chirality, "rotation": rotation, "traj": traj}
_LIBRARIES = ("3dcs-check", "numpy", "scipy", "numba", "rdkit")


class Evaluation:
    """One task on one release. Making it checks the options against the data."""

    def __init__(self, task: str, release: Release, job: EvaluateOptions, options: MetricOptions) -> None:
        self.task, self.release, self.job, self.options = task, release, job, options
        self.embeddings, self.embedding_key = job.embeddings, job.embedding_key
        self.folder = job.output_dir or Path("results", task, job.model_name)
        self.jobs, config = worker_count(job.n_jobs), "traj_energies" if task == "traj" else task
        self.warnings: list[dict[str, str]] = []
        if not job.dry_run:
            refuse_unwritable(self.folder / results.CONFIG)
        with recording_warnings(self.warnings), progress_bar("Checking the data"):
            if not release.parts(config, ANY_OFFSETS):
                raise CannotRun(f"the {config} data in {job.dataset_dir} has no rows")
            self.plan: ScoringPlan = _AXES[task].plan(release, options)
            dataset = {"config": config, "commit": release.commit, "digest": release.digest(config)}
            self.config: dict[str, Any] = {"format": results.FORMAT, "task": task, "dataset": dataset}
            self.config |= job.model_dump(mode="json") | options.model_dump(mode="json")
            results.warn_if_replacing(self.folder, self.config)

    def score(self, scratch_in: Path | None = None) -> Scores | None:
        """Write the results; a dry run only checks, and gives None."""
        if self.job.scheduler:  # its workers cannot see this machine's temporary folder
            (scratch_in := self.folder.resolve()).mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".gce-eval-", dir=scratch_in)
        with scratch, recording_warnings(self.warnings):
            embedded = self._locate(Path(scratch.name))
            with progress_bar("Checking the data" if self.job.dry_run else "Scoring") as on_progress:
                workers = Workers(self.jobs, self.job.scheduler, on_progress)
                if self.job.dry_run:
                    self.plan.check_rest(embedded, workers)
                    return None
                scores = self.plan.score(embedded, workers)
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        self.config |= scores.details | {"warnings": self.warnings, "versions": versions}
        results.write(results.Result(self.folder, self.config, scores.rows), scores.summary)
        return scores

    def _locate(self, scratch: Path) -> Embedded:
        path, key, molecules = self.embeddings, self.embedding_key, self.plan.molecules
        try:
            with progress_bar("Checking the embeddings"):
                if isinstance(self.options, RotationSelection):
                    embedded = layouts.locate_rotation(path, key, molecules, scratch, self.options)
                elif self.task == "traj":
                    embedded = layouts.locate_traj(path, key, molecules, scratch, self.release)
                else:
                    embedded = layouts.locate_flat(path, key, molecules, scratch)
                diagnose(molecules, embedded)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            where = f"{scratch.parent}: {error.strerror}"
            raise CannotRun(f"cannot unpack the embeddings into {where}; an .npy needs no room") from error
        return embedded

    def show(self, scores: Scores) -> None:
        result = results.Result(self.folder, self.config, scores.rows)
        definitions = f"by the {self.options.metric_version} definitions"
        say(f"{self.job.model_name}: {self.plan.description}, {definitions}")
        lines = (
            (label, f"{mean_and_median(values)[0]:.4f}", f"{result.molecules_behind(values):,}")
            for label, values in result.metrics()
        )
        show_table(("metric", "mean", "molecules"), lines)
        say(f"Results are in {self.folder}")

    def score_and_show(self) -> Scores | None:
        if scores := self.score():
            self.show(scores)
        else:
            doubts = ", but see the warnings" if self.warnings else ""
            say(f"Ready to score {self.plan.description} from {self.job.embeddings}{doubts}.")
        return scores


def evaluate(task: str, job: EvaluateOptions, options: MetricOptions) -> None:
    if not job.embeddings.exists():
        raise CannotRun(f"there is no file or folder {job.embeddings} for --embeddings")
    Evaluation(task, open_release(job.dataset_dir, job.card), job, options).score_and_show()
