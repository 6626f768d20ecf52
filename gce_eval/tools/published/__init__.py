"""The paper's baselines: their embedding files on the Hub, and their scores under each protocol."""

import csv
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from gce_eval.arrays import mean_and_median
from gce_eval.evaluate import Dataset, Evaluation
from gce_eval.messages import bad_embeddings, say, warn
from gce_eval.options import TASKS, EvaluateOptions, MetricOptions
from gce_eval.plan import MoleculeIndex
from gce_eval.results import Result, differences
from gce_eval.tools.verify import MANIFEST, read_manifest
from schemas.sources.files import hash_file
from schemas.sources.hub.repo import pin
from threedcs_common.errors import CannotRun, unknown

REPO = "EscheWang/3dcs-embeddings"
PARENTS, CHIRALITY_CONFORMERS, ROTATION_ROWS, LISTED_KEYS = 3903, 52_391, 1_559_779, 146_389
TRAJECTORIES = 10
LIST_SHA256 = "35da6a9ea84ee1112bd99c43028269cba9035ffa913f0eaafbfba7fab83163ac"
"""The toolkit publishes this digest of the paper's list of `rotation` keys."""
# The published runs differ in these options, and leave every other one at its default.
_VARIED = ("metric_version", "distance", "metrics", "shards")


class OtherProtocol(Exception):
    """A run was not made as the published ones were, so its scores cannot be compared with theirs."""


def _table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((resources.files(__name__) / f"{name}.csv").read_text("utf-8").splitlines()))


def files_of(task: str, model: str) -> dict[str, str]:
    models = {row["model"]: row for row in _table("files") if row["task"] == task}
    if model not in models:
        raise CannotRun(unknown(f"published {task} model", model, models))
    return models[model]


def reproduce(task: str, model: str, job: EvaluateOptions, options: MetricOptions) -> None:
    """Score a published model's files, and say whether the scores are the published ones."""
    files_of(task, model)  # An unknown name is refused before the dataset is fetched.
    if job.model_name == "custom":
        job = job.model_copy(update={"model_name": model})
    if "metric_version" not in options.model_fields_set:
        options = options.model_copy(update={"metric_version": "paper"})
    evaluation = Evaluation(task, Dataset(job.dataset_dir, job.card), job, options)
    evaluation.protect_results()
    with evaluation.log.recording():
        path, key = fetch(task, model, job.embedding_key, evaluation.plan.molecules)
    evaluation.job = job.model_copy(update={"embeddings": path, "embedding_key": key})
    evaluation.show(scores := evaluation.score())
    if scores:
        say(verdict(Result(evaluation.folder, evaluation.config, scores.rows), model))


def fetch(task: str, model: str, key: str | None, molecules: MoleculeIndex) -> tuple[Path, str | None]:
    """Download and verify the files of the needed molecules. Return their path, and the entry to read."""
    known, repo = files_of(task, model), pin(REPO)
    rows = np.flatnonzero(molecules.needed)
    shards, firsts = np.unique(molecules.shards[rows], return_index=True)
    keys = molecules.keys.take(rows[firsts])
    names = [known["path"].format(shard=shard, mol_type=key) for shard, key in zip(shards, keys, strict=True)]
    digests = {line.path: line.sha256 for line in read_manifest(repo.fetch([MANIFEST])[0])}
    for name in names:
        if name not in digests:
            advice = {"rotation": "; see --shards", "traj": "; see --molecules"}.get(task, "")
            raise CannotRun(f"the {MANIFEST} of {REPO} does not list {name}{advice}")
    for name, path in zip(names, repo.fetch(names), strict=True):
        if (digest := hash_file(path)) != digests[name]:
            found = f"{name} hashes to {digest}, but {MANIFEST} says {digests[name]}"
            raise bad_embeddings("checksum", f"{found}; delete {path.resolve()} and run again")
        if known["sha256"] not in ("", digest):
            warn("changed-baseline", f"{name} is not the file that the published scores came from")
    return path if task == "chirality" else path.parent, key or known["key"] or None


def baselines(result: Result) -> dict[str, dict[str, float]]:
    """Return each baseline model's published values for the metrics that this run computed alike."""
    config, task = result.config, result.task
    varied = {name: config[name] for name in _VARIED if name in config}
    defaults = config | TASKS[task]().model_dump() | {"random_pose": None} | varied
    if config.get("skipped"):
        raise OtherProtocol(f"it leaves out {len(config['skipped']):,} molecules on which a model failed")
    if changes := differences(config, defaults):
        raise OtherProtocol(f"it has {'; '.join(changes)}")
    protocol, suffix = _protocol(result), " (cosine)" if task == "rotation" else ""
    found = {
        row.pop("model"): {name + suffix: float(value) for name, value in list(row.items())[1:] if value}
        for row in _table(task)
        if row["protocol"] == protocol
    }
    labels = dict(result.comparable_metrics()).keys()
    found = {model: {name: row[name] for name in row if name in labels} for model, row in found.items()}
    if not any(found.values()):
        hint = "they are cosine scores, on the paper's --molecule-list or with --replicate-offset-drift"
        raise OtherProtocol(f"none of its metrics was published for the protocol '{protocol}': {hint}")
    return found


def how_to_compare(result: Result) -> str:
    """Return a sentence with the flags under which this task's scores stand beside the paper's."""
    flags = "--metric-version paper" + " --stored-pose" * ("random_pose" in result.config)
    if result.task == "rotation":
        flags += " --metrics cosine --molecule-list sampled_molecules_seed2027.txt"
    others = "no other flag that selects molecules or changes a metric"
    return f"For the paper's table, score the published dataset with `{flags}`, and {others}."


def _protocol(result: Result) -> str:
    """Return the name of the published protocol that this run followed, or raise `OtherProtocol`.

    The digests of the published dataset are not known, so it is recognised by its size.
    """
    config: dict[str, Any] = result.config
    version: str = config["metric_version"]
    if result.task == "chirality":
        _expect("parents", len(result.rows), PARENTS)
        _expect("conformers", result.rows["n"].to_numpy().sum(), CHIRALITY_CONFORMERS)
        return f"{version} {config['distance']}"
    if result.task == "traj":
        _expect("trajectories", len(config["molecules"]), TRAJECTORIES)
        if config["energy_precision_check"] != "error":
            raise OtherProtocol("--energy-precision-check may have let float32 energies pass")
        return version
    selection = config["selection"]
    _expect("dataset rows", selection["n_rows_dataset"], ROTATION_ROWS)
    _expect("keys in its --molecule-list", selection.get("molecule_list_size", LISTED_KEYS), LISTED_KEYS)
    _expect("listed keys that the dataset lacks", selection.get("molecule_list_missing", 0), 0)
    if config["molecule_list"] and (digest := selection.get("molecule_list_sha256")) != LIST_SHA256:
        found = f"has the SHA-256 {digest}" if digest else "was recorded without its SHA-256"
        raise OtherProtocol(f"its --molecule-list {found}, and the paper's has {LIST_SHA256}")
    shards = [f"shard {shard}" for shard in selection.get("shards", [])]
    return " ".join([version, *shards, "listed"] if config["molecule_list"] else [version, *shards])


def _expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise OtherProtocol(f"it has {found:,} {what}, and the published runs had {wanted:,}")


def verdict(result: Result, model: str) -> str:
    """Return a sentence that says whether this result reproduces the model's published scores."""
    try:
        expected = baselines(result).get(model)
        if not expected:
            raise OtherProtocol(f"{model} has none for this protocol")
    except OtherProtocol as reason:
        return f"This run cannot be compared with the published scores: {reason}."
    ours, misses = dict(result.comparable_metrics()), []
    for label, value in expected.items():
        is_tiny = label.startswith("AS") and model != "e3fp" and result.config["metric_version"] == "paper"
        if not abs((mean := mean_and_median(ours[label])[0]) - value) <= (1e-5 if is_tiny else 1e-3):
            misses.append(f"{label} is {mean:.6f}, not {value:.6f}")
    if misses:
        return f"This does not reproduce the published scores: {'; '.join(misses)}."
    return f"This reproduces the published scores: {', '.join(expected)}."
