"""Declare each option's name, default, range and help text. The command's flags are generated from these."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import field_validator, model_validator

from gce_eval.messages import warn
from threedcs_common.options import REQUIRED, OptionGroup, flags_of, option

Task = Literal["chirality", "rotation", "traj"]
Model = Callable[[list[Any]], Any]
Space = Literal["cosine", "euclidean"]
AngularVariant = Literal[
    "mean_delta_circular", "median_delta_circular", "median_halfdelta_circular", "median_dz_linear"
]
_WrongRows = Literal["other-dataset", "readme-rows", "unused-column", "same-embeddings", "mixed-embeddings"]
_EmptyScores = Literal["zero-vectors", "constant-vectors", "tanimoto-on-floats", "failed-molecules"]
Refusal = Literal[_WrongRows, _EmptyScores]
_input, _output = partial(option, panel="What to score"), partial(option, panel="Results")
_running, _protocol = partial(option, panel="Where to run"), partial(option, panel="Protocol")
_chirality, _rotation, _traj = (partial(option, panel=task) for task in ("chirality", "rotation", "traj"))


class ScoringOptions(OptionGroup):
    """The options of every way to score, the Python functions included."""

    allow: list[Refusal] = _input([], "Only warn about this refusal, such as zero-vectors.", "CODE")
    n_jobs: int = _running(1, "Worker processes; -1 uses every core.", ge=-1)


class JobOptions(ScoringOptions):
    """The options that `run` and `evaluate` share."""

    dataset_dir: str = _input(REQUIRED, "A folder, a parquet or Arrow file, or a Hub id.", "SOURCE")
    card: str | None = _input(None, "A card file. Default: the release's own, or else `published`.", "FILE")
    model_name: str = _output("custom", "Names the model in the output.", "NAME")
    overwrite: bool = _output(False, "Replace the results in the folder. `run` also embeds again.")
    scheduler: str | None = _running(None, "Run on this Dask cluster.", "ADDRESS")

    @field_validator("model_name")
    @classmethod
    def _fits_a_file_name(cls, name: str) -> str:
        if not name.strip(". ") or not name.isprintable() or {"/", "\\"} & set(name):
            raise ValueError("it becomes part of file names: use printable text without slashes")
        return name


class EvaluateOptions(JobOptions):
    embeddings: Path = _input(REQUIRED, "A file, a folder of files, or published:MODEL.", "PATH")
    embedding_key: str | None = _input(None, "The array, entry or column to read.", "NAME")
    output_dir: Path | None = _output(None, "Default: [$THREE_DBENCH_HOME/]results/TASK/MODEL.", "DIR")
    dry_run: bool = _running(False, "Check the data and the embeddings, then stop.")

    @property
    def baseline(self) -> str | None:
        """The model's name if the embeddings are given as `published:MODEL`, and otherwise None."""
        scheme, _, model = str(self.embeddings).lower().partition(":")
        return model if scheme == "published" else None


class ModelRunOptions(JobOptions):
    model: str | Model = _input(REQUIRED, "FILE.py:NAME, MODULE:NAME, or control:random|pose|shape.", "NAME")
    output_dir: Path = _output(REQUIRED, "Gets a folder for each task, and one of embeddings.", "DIR")
    tasks: list[Task] | None = _input(None, "Only this axis. Default: all present.", "TASK", flag="--task")
    batch_size: int = _running(256, "Most molecules in one call of the model.", ge=1)
    resume: bool = _output(False, "Reuse a finished task's embeddings; the model has not changed.")
    random_pose: int = _protocol(0, "Centre and turn each conformer, by this seed.", "SEED", ge=0)
    stored_pose: bool = _protocol(False, "Leave conformers where they lie, as the paper did.")
    skip_failed: bool = _input(False, "Leave out molecules on which the model fails.")
    embed_only: bool = _running(False, "Store the embeddings, and leave scoring for later.")

    @model_validator(mode="after")
    def _has_no_contradiction(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("pass --resume or --overwrite, not both")
        if self.stored_pose and "random_pose" in self.model_fields_set:
            raise ValueError("pass --random-pose or --stored-pose, not both")
        return self


class MetricOptions(OptionGroup):
    """The base of each task's own options."""

    metric_version: Literal["paper", "v2"] = _protocol("v2", "As published, or as revised since.")

    @property
    def paper(self) -> bool:
        return self.metric_version == "paper"


class ChiralityOptions(MetricOptions):
    distance: Space = _chirality("euclidean", "For vectors; fingerprints use Tanimoto.")
    unsup_kmax: int | None = _chirality(None, "Most clusters to try. Default: n-1.", ge=2)
    per_mol_min_n: int = _chirality(2, "Skip parents with fewer conformers.", ge=1)
    max_molecules: int | None = _chirality(None, "Score the first parents only.", ge=1)
    do_unsup_when_single_en: bool = _chirality(False, "Cluster parents with one stereoisomer too.")

    @field_validator("unsup_kmax", mode="before")
    @classmethod
    def _no_limit(cls, value: object) -> object:
        return None if str(value).lower() in ("n-1", "none", "all") else value


class RotationOptions(MetricOptions):
    metrics: list[Space] = _rotation(["cosine", "euclidean"], "Distance of vectors.", "SPACE", min_length=1)
    lie_k: int | None = _rotation(None, "LIE's neighbours. Default: paper 10, v2 3.", ge=1)
    lie_self: Literal["include", "exclude"] | None = _rotation(None, "Default: only paper includes.")
    as_variant: AngularVariant | None = _rotation(None, f"{', '.join(get_args(AngularVariant))}.", "NAME")
    extra_metrics: bool = _rotation(False, "Add dCor, Mantel, stress and triplet order.")

    @property
    def angular_variant(self) -> AngularVariant:
        return self.as_variant or ("median_halfdelta_circular" if self.paper else "median_dz_linear")


class RotationSelection(RotationOptions):
    """The `rotation` options, plus those that choose files and molecules and so need a dataset."""

    layout: Literal["flat", "by-shard", "by-key"] | None = _rotation(
        None, "flat (the default for a file), by-shard (for a folder) or by-key.", "NAME"
    )
    offset_mode: Literal["auto", "per-shard", "global"] = _rotation(
        "auto", "per-shard is the card's rule; global lets offsets run on between shards.", "MODE"
    )
    shard_file_pattern: str | None = _rotation(None, "Such as 'emb_{shard}.npy'.", "PATTERN")
    shards: list[int] | None = _rotation(None, "Only this shard.")
    molecule_list: Path | None = _rotation(None, "Only these keys: one a line, or .gz.", "FILE")
    min_conformers: int = _rotation(2, "Skip molecules with fewer conformers.", ge=1)
    sample_ratio: float | None = _rotation(None, "Score this share of each shard.", "SHARE", gt=0, le=1)
    sample_seed: int = _rotation(2027, "Seed of --sample-ratio.", "SEED", ge=0)
    max_keys: int | None = _rotation(None, "Score the first molecules only.", ge=1)
    replicate_offset_drift: bool = _rotation(False, "Add the metrics with the published runs' offset error.")

    @field_validator("shard_file_pattern")
    @classmethod
    def _names_the_shard(cls, pattern: str | None) -> str | None:
        if pattern is not None and not re.fullmatch(r"[^{}]*(\{shard(:0?[0-9]?d?)?\}[^{}]*)+", pattern):
            raise ValueError("it must hold {shard}, and no other braces")
        return pattern


class TrajOptions(MetricOptions):
    n_samples: int = _traj(100, "Windows per molecule.", ge=1)
    window: int = _traj(2000, "Frames per window.", ge=2)
    random_seed: int = _traj(2025, "Seed of the window starts.", "SEED", ge=0)
    window_scheme: Literal["legacy", "shared"] = _traj("legacy", "How starts are drawn.")
    legacy_traj_len: int = _traj(100_000, "The length that `legacy` assumes.", ge=1)
    metric_embed: Literal[Space, "tanimoto"] = _traj(
        "cosine",
        "cosine and euclidean both score only the vectors' directions; tanimoto scores bits.",
        "SPACE",
    )
    molecules: list[str] | None = _traj(None, "Only this one, with or without rmd17_.", "NAME", min_length=1)
    time_ordered: bool = _traj(False, "v2: frames are in time order; adds TS and Smoothness.")
    energy_precision_check: Literal["error", "warn", "ignore"] = _traj(
        "error", "What to do about energies that were cast to float32."
    )
    block_size: int = _traj(4096, "Accepted for the toolkit's scripts; has no effect.", ge=1)


TASKS: dict[str, type[MetricOptions]] = {
    "chirality": ChiralityOptions,
    "rotation": RotationSelection,
    "traj": TrajOptions,
}
TASK_FLAGS = flags_of(*TASKS.values())
_ABOUT_FILES = ("layout", "shard_file_pattern", "replicate_offset_drift", "block_size")
RUN_FLAGS = flags_of(ModelRunOptions, *TASKS.values(), without=_ABOUT_FILES)


def warn_of_ignored(values: Mapping[str, Any], tasks: Collection[str]) -> None:
    """Warn about the options that were set, but belong to none of the chosen tasks."""
    unused = flags_of(*TASKS.values(), without=flags_of(*(TASKS[task] for task in tasks)))
    if ignored := [flag.name for name, flag in unused.items() if values.get(name)]:
        warn("ignored-flags", f"{' or '.join(tasks)} has no use for {', '.join(ignored)}")
