"""`gce-eval evaluate`: check the inputs, score them, write the files and show the means."""

import errno
import importlib
import importlib.metadata
import tempfile
from pathlib import Path

from gce_eval.options import Options, RunOptions
from gce_eval.plan import Evaluation, Workers
from gce_eval.result_files import write_results
from gce_eval.terminal import progress_bar, say, show_table
from schemas import CannotRun, open_release
from schemas.support.parallel import worker_count

CONFIG_FORMAT = 1
# Each task's module, which has `plan` and `means`, and its config.
_AXES = {
    "chirality": ("gce_eval.chirality", "chirality"),
    "rotation": ("gce_eval.rotation_release", "rotation"),
    "traj": ("gce_eval.traj", "traj_energies"),
}
_LIBRARIES = ("3dcs-check", "numpy", "scipy", "scikit-learn", "numba", "rdkit")


def evaluate(task: str, run: RunOptions, *options: Options) -> None:
    module, config = _AXES[task]
    axis, jobs = importlib.import_module(module), worker_count(run.n_jobs)
    folder = run.output_dir or Path("results", task, run.model_name)
    if not run.embeddings.exists():
        raise CannotRun(f"there is no file or folder {run.embeddings} for --embeddings")
    release = open_release(run.dataset_dir, run.card)
    if not release.parts(config, allow=["rotation.offsets"]):  # --offset-mode decides which rule holds
        raise CannotRun(f"the {config} data in {run.dataset_dir} has no rows")
    # A cluster's workers cannot see this machine's temporary folder, but may share the output folder.
    shared = _writable(folder).resolve() if run.scheduler else None
    with tempfile.TemporaryDirectory(prefix=".gce-eval-", dir=shared) as scratch:
        with progress_bar("Checking the inputs"):
            try:
                plan: Evaluation = axis.plan(release, run, Path(scratch), *options)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                where = f"{Path(scratch).parent}: {error.strerror}"
                raise CannotRun(
                    f"cannot unpack the embeddings into {where}; an .npy needs no room"
                ) from error
        if run.dry_run:
            with progress_bar("Checking the data") as on_progress:
                plan.check_rest(Workers(jobs, run.scheduler, on_progress))
            say(f"Ready to score {plan.description}.")
            return
        _writable(folder)
        with progress_bar("Scoring") as on_progress:
            dataset = {"config": config, "commit": release.commit, "digest": release.digest(config)}
            scores = plan.score(Workers(jobs, run.scheduler, on_progress))

    record = {"format": CONFIG_FORMAT, "task": task, "dataset": dataset}
    given = {
        name: value for group in (run, *options) for name, value in group.model_dump(mode="json").items()
    }
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    write_results(
        task, run.model_name, scores, record | given | scores.details | {"versions": versions}, folder
    )
    say(f"{run.model_name}: {plan.description}, by the {given['metric_version']} definitions")
    lines = ((mean.metric, f"{mean.value:.4f}", f"{mean.molecules:,}") for mean in axis.means(scores))
    show_table(("metric", "mean", "molecules"), lines)
    say(f"Results are in {folder}")


def _writable(folder: Path) -> Path:
    """Find out before the work, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise CannotRun(f"cannot write to {folder}: {error.strerror}") from error
    return folder
