"""`gce-eval evaluate`: check the inputs, score them, write the files and show the means."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gce_eval import chirality, results, rotation, traj
from gce_eval.arrays import mean_and_median
from gce_eval.embeddings import layouts
from gce_eval.embeddings.array_files import files_in, is_parquet
from gce_eval.embeddings.diagnosis import diagnose
from gce_eval.embeddings.keyed import origin_of
from gce_eval.messages import WarningLog, refuse, say, show_table, warn
from gce_eval.options import EvaluateOptions, MetricOptions
from gce_eval.plan import ANY_OFFSETS, LocatedEmbeddings, Scores, ScoringPlan
from schemas import CannotRun, InvalidData, Release
from schemas.sources import locate_with_card
from schemas.sources.declarations import DEFAULT_CONFIG
from threedcs_common.errors import listed
from threedcs_common.output import versions_of
from threedcs_common.parallel import Executor, worker_count
from threedcs_common.progress import showing_progress
from threedcs_common.scratch import scratch_folder

_AXES = {"chirality": chirality, "rotation": rotation, "traj": traj}
_LIBRARIES = ("3dcs-check", "numpy", "scipy", "numba", "rdkit")


class Dataset:
    """A release, with the checks that the evaluator adds to those of the loaders."""

    def __init__(self, source: str, card: str | None) -> None:
        self.source, self.location = source, locate_with_card(source, card)[0]
        self.release = Release(self.location)

    def identity(self, config: str) -> dict[str, str]:
        """Return the digest of a config's bytes and the digest of its rows. This reads the whole config."""
        return {"digest": self.release.digest(config), "content": self.release.content_digest(config)}

    def lacks(self, task: str) -> bool:
        """Say whether this is a local dataset with no trace of a task: no file, and no line in its README."""
        configs, readme = {_AXES[task].CONFIG, _AXES[task].CONFORMERS}, self.location.readme()
        if self.location.is_remote or (readme and configs & set(readme.config_names)):
            return False
        return not ((source := self.location.open(list(configs))).configs or source.unidentified)

    def check_size(self, config: str) -> None:
        """Refuse an empty config, or one for which the README declares another number of rows."""
        rows = sum(part.rows for part in self.release.parts(config, ANY_OFFSETS))
        if not rows:
            raise CannotRun(f"the {config} data in {self.source} has no rows")
        infos = readme.infos if (readme := self.location.readme()) else {}
        info = infos.get(config) or infos.get(DEFAULT_CONFIG)
        if info and info.rows and (declared := info.rows.get("train")) not in (None, rows):
            refuse("readme-rows", f"{config} has {rows:,} rows here, but the README declares {declared:,}")

    def refuse_as_output(self, folder: Path) -> None:
        """Refuse to write into the dataset's own folder, or into the folder of one of its configs."""
        root, folder = Path(self.source).expanduser().resolve(), folder.resolve()
        configs = self.location.shape.configs
        if root.is_file() and root.parent.name in configs:
            root = root.parent
        homes = [root / name for name in (*configs, "data") if (root / name).is_dir()]
        if folder == root or any(folder.is_relative_to(home) for home in homes):
            raise CannotRun(f"{folder} holds the dataset; choose another --output-dir")


class Evaluation:
    """One task on one dataset. Creating it checks the options against the data, and writes nothing."""

    def __init__(self, task: str, dataset: Dataset, job: EvaluateOptions, options: MetricOptions) -> None:
        self.task, self.axis, self.dataset, self.job, self.options = task, _AXES[task], dataset, job, options
        home = os.path.expanduser(os.environ.get("THREE_DBENCH_HOME", ""))
        self.folder = job.output_dir or Path(home, "results", task, job.model_name)
        self.jobs, self.log = worker_count(job.n_jobs), WarningLog(job.allow)
        if not job.dry_run:
            dataset.refuse_as_output(self.folder)
            results.refuse_as_output(self.folder, results.file_names(task, job.model_name))
        with self.log.recording(), showing_progress() as show:
            show("Checking the data", 0, None)
            dataset.check_size(name := self.axis.CONFIG)
            self.plan: ScoringPlan = self.axis.plan(dataset.release, options)
            described = {"config": name, "commit": dataset.release.commit} | dataset.identity(name)
        self.config: dict[str, Any] = {"format": results.FORMAT, "task": task, "dataset": described}
        self.config |= job.model_dump(mode="json") | options.model_dump(mode="json") | dict(self.plan.details)

    def protect_results(self) -> None:
        """Refuse to replace the results of other embeddings, data or options, unless that was asked for."""
        if self.job.overwrite or self.job.dry_run:
            return
        if lost := results.what_would_be_lost(self.folder, self.config):
            advice = "pass --overwrite to replace them, or choose another --output-dir"
            raise CannotRun(f"{self.folder} holds other results ({lost}); {advice}")

    def conformer_identity(self) -> dict[str, str]:
        """Return the digests of the config that holds the conformers, which for `traj` is `traj_frames`."""
        described = self.config["dataset"]
        if self.axis.CONFORMERS != self.axis.CONFIG:
            described["frames"] = described.get("frames") or self.dataset.identity(self.axis.CONFORMERS)
        return {name: described.get("frames", described)[name] for name in ("digest", "content")}

    def leave_out(self, causes: dict[str, str]) -> None:
        """Score without these parents, molecules or trajectories, and record why each is missing."""
        self.config["skipped"], molecules = causes, self.plan.molecules
        if causes:
            before = len(set(molecules.parents[molecules.needed]))
            example = "such as {} ({})".format(*next(iter(causes.items())))
            if len(causes) == before:
                raise CannotRun(f"nothing is left to score: the model failed on every molecule, {example}")
            covered = f"{before - len(causes):,} of {before:,} molecules ({1 - len(causes) / before:.1%})"
            warn("skipped", f"the scores cover {covered}; the model failed on the others, {example}")
            self.plan = self.axis.plan(self.dataset.release, self.options, causes)

    def score(self, verified: Sequence[Path] = (), quartets: Sequence[Path] = ()) -> Scores | None:
        """Score the embeddings and write the results. A dry run only checks them, and returns None.

        `run` passes the files that it has `verified` to be its model's, and these are scored in place of
        the job's embeddings. `quartets` are its files for `mirror_acc`.
        """
        # A cluster's workers cannot see the temporary folder, and it may be too small for `run`'s copy.
        home = self.folder if self.job.scheduler or verified else None
        with scratch_folder(home) as scratch, self.log.recording(), showing_progress() as show:
            show("Checking the embeddings", 0, None)
            if not verified:
                self._check_origin()
            located = self._locate(scratch, verified, quartets)
            self.plan.check(located)
            digest = diagnose(self.plan.molecules, located, self.plan.spaces, is_ordered=bool(verified))
            if not verified:
                self.config["embeddings_digest"] = digest
                self.protect_results()
            executor = Executor(self.jobs, self.job.scheduler, show)
            if self.job.dry_run:
                self.plan.check_rest(located, executor)
                return None
            scores = self.plan.score(located, executor)
        self.config |= scores.details | {"warnings": self.log.entries, "versions": versions_of(*_LIBRARIES)}
        pose = results.pose_of(self.config)
        self.config["protocol"] = f"metric version {self.options.metric_version}, {pose}"
        results.write(results.Result(self.folder, self.config, scores.rows), scores.summary)
        return scores

    def _check_origin(self) -> None:
        """Record which dataset the embeddings come from, and refuse them if `run` used another one."""
        path, ours = self.job.embeddings, None
        origins = [origin for origin in map(origin_of, filter(is_parquet, files_in(path))) if origin]
        if len(runs := {f"{one.model_name} ({results.pose_of(one._asdict())})" for one in origins}) > 1:
            refuse("mixed-embeddings", f"{path} mixes the files of several runs: {listed(sorted(runs))}")
        # Scoring `traj` needs no frames. They may be absent, and are not downloaded just for their digest.
        if origins or not self.dataset.location.is_remote:
            with suppress(CannotRun, InvalidData):
                ours = self.conformer_identity()
        for origin in origins:
            self.config["random_pose"] = origin.random_pose
            if ours and results.same_rows(origin.dataset, ours):
                continue
            if ours:
                found = f"the embeddings were made from {origin.describe_other_dataset()}"
                refuse("other-dataset", f"{found}; embed this {self.axis.CONFORMERS} again, or realign them")
            if self.axis.CONFORMERS != self.axis.CONFIG:
                self.config["dataset"]["frames"] = origin.dataset

    def _locate(self, scratch: Path, verified: Sequence[Path], quartets: Sequence[Path]) -> LocatedEmbeddings:
        try:
            if verified:
                return layouts.locate_verified(verified, quartets, self.plan.molecules, scratch)
            return self.plan.locate(self.job.embeddings, self.job.embedding_key, self.plan.molecules, scratch)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            where = f"{scratch.parents[1]}: {error.strerror}"
            raise CannotRun(f"cannot unpack the embeddings into {where}; an .npy needs no room") from error

    def show(self, scores: Scores | None) -> None:
        """Print the means, or for a dry run, what would be scored."""
        if scores is None:
            doubts = ", but see the warnings" if self.log.entries else ""
            say(f"Ready to score {self.plan.description} from {self.config['embeddings']}{doubts}.")
            return
        result = results.Result(self.folder, self.config, scores.rows)
        say(f"{self.job.model_name}: {self.plan.description}, {self.config['protocol']}")
        tables: dict[str, list[tuple[str, str, str]]] = {"metric": [], "diagnostic": []}
        metrics = {results.shown_as(label, self.config): values for label, values in result.metrics()}
        for label, values in metrics.items():
            line = label, f"{mean_and_median(values)[0]:.4f}", f"{result.molecules_behind(values):,}"
            tables["diagnostic" if results.metric_of(label).is_diagnostic else "metric"].append(line)
        for heading, lines in tables.items():
            show_table((heading, "mean", "molecules"), lines)
        say(results.ABOUT_DIAGNOSTICS)
        say(f"Results are in {self.folder}")


def evaluate(task: str, job: EvaluateOptions, options: MetricOptions) -> None:
    if not job.embeddings.exists():
        raise CannotRun(f"there is no file or folder {job.embeddings} for --embeddings")
    evaluation = Evaluation(task, Dataset(job.dataset_dir, job.card), job, options)
    evaluation.protect_results()
    evaluation.show(evaluation.score())
