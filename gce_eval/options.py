"""Declare each option's name, default, range and help text. The command's flags are generated from these."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gce_eval.errors import warn

Task = Literal["chirality", "rotation", "traj"]
Model = Callable[[list[Any]], Any]
MetricVersion = Literal["paper", "v2"]
Space = Literal["cosine", "euclidean"]
TrajDistance = Literal["cosine", "euclidean", "tanimoto"]
AngularVariant = Literal[
    "mean_delta_circular", "median_delta_circular", "median_halfdelta_circular", "median_dz_linear"
]


class OptionGroup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Build this group from a command's flags or a function's arguments, ignoring all other names."""
        return cls(**{name: value for name, value in values.items() if name in cls.model_fields})


class JobOptions(OptionGroup):
    """The options that `run` and `evaluate` share."""

    dataset_dir: str = Field(description="The dataset: a folder, a parquet or Arrow file, or a Hub id.")
    card: str = Field(default="published", description="A card file, for a revision with another shape.")
    model_name: str = Field(default="custom", description="Names the model in the output.")
    n_jobs: int = Field(default=1, ge=-1, description="Worker processes; -1 uses every core.")
    scheduler: str | None = Field(default=None, description="Run on the Dask cluster at this address.")

    @field_validator("model_name")
    @classmethod
    def _fits_a_file_name(cls, name: str) -> str:
        if not name.strip(". ") or not name.isprintable() or {"/", "\\"} & set(name):
            raise ValueError("it becomes part of file names: use printable text without slashes")
        return name


class EvaluateOptions(JobOptions):
    embeddings: Path = Field(description="A file, a folder of files, or published:MODEL.")
    embedding_key: str | None = Field(default=None, description="The array, entry or column to read.")
    output_dir: Path | None = Field(default=None, description="Default: results/TASK/MODEL.")
    dry_run: bool = Field(default=False, description="Check the data and the embeddings, then stop.")

    @property
    def baseline(self) -> str | None:
        """The model's name if the embeddings are given as `published:MODEL`, and otherwise None."""
        scheme, _, model = str(self.embeddings).lower().partition(":")
        return model if scheme == "published" else None


class ModelRunOptions(JobOptions):
    model: str | Model = Field(
        description="MODULE:FUNCTION, FILE.py:FUNCTION, or control:random, control:pose or control:shape."
    )
    output_dir: Path = Field(description="Gets a folder for each task, and one of embeddings.")
    task: list[Task] | None = Field(default=None, description="chirality, rotation, traj. Default: all.")
    batch_size: int = Field(default=256, ge=1, description="Most molecules in one call of the model.")
    random_pose: int | None = Field(
        default=None, ge=0, description="Centre and turn conformers, by this seed."
    )
    skip_failed: bool = Field(default=False, description="Leave out molecules on which the model fails.")
    embed_only: bool = Field(default=False, description="Store the embeddings, and leave scoring for later.")


class MetricOptions(OptionGroup):
    """The base of each task's own options."""

    metric_version: MetricVersion = Field(default="paper", description="As published, or as revised.")

    @property
    def paper(self) -> bool:
        return self.metric_version == "paper"


class ChiralityOptions(MetricOptions):
    distance: Space = Field(default="euclidean", description="For vectors; fingerprints use Tanimoto.")
    unsup_kmax: int | None = Field(
        default=None, ge=2, description="Most clusters to try, or n-1 (the default)."
    )
    per_mol_min_n: int = Field(default=2, ge=1, description="Skip parents with fewer conformers.")
    max_molecules: int | None = Field(default=None, ge=1, description="Score the first parents only.")
    do_unsup_when_single_en: bool = Field(
        default=False, description="Cluster parents with one stereoisomer too."
    )

    @field_validator("unsup_kmax", mode="before")
    @classmethod
    def _no_limit(cls, value: object) -> object:
        return None if str(value).lower() in ("n-1", "none", "all") else value


class RotationOptions(MetricOptions):
    metrics: list[Space] = Field(
        default=["cosine", "euclidean"], min_length=1, description="cosine, euclidean."
    )
    lie_k: int | None = Field(default=None, ge=1, description="LIE's neighbours. Default: paper 10, v2 3.")
    lie_self: Literal["include", "exclude"] | None = Field(
        default=None, description="Default: only paper includes."
    )
    as_variant: AngularVariant | None = Field(default=None, description="Default: the metric version's.")
    extra_metrics: bool = Field(default=False, description="Add dCor, Mantel, stress and triplet order.")


class RotationSelection(RotationOptions):
    """The `rotation` options, plus those that only a dataset on disk has a use for."""

    layout: Literal["flat", "by-shard", "by-key"] | None = Field(
        default=None, description="Default: by-shard for a folder, flat for a file."
    )
    offset_mode: Literal["auto", "per-shard", "global"] = Field(
        default="auto", description="What `offset` counts."
    )
    shard_file_pattern: str | None = Field(default=None, description="Such as 'emb_{shard}.npy'.")
    shards: list[int] | None = Field(default=None, description="Score these shards only.")
    molecule_list: Path | None = Field(default=None, description="Score these keys only: one a line, or .gz.")
    min_conformers: int = Field(default=2, ge=1, description="Skip molecules with fewer conformers.")
    sample_ratio: float | None = Field(
        default=None, gt=0, le=1, description="Score this share of each shard."
    )
    sample_seed: int = Field(default=2027, ge=0, description="Seed of --sample-ratio.")
    max_keys: int | None = Field(default=None, ge=1, description="Score the first molecules only.")
    replicate_offset_drift: bool = Field(
        default=False, description="Add the metrics with the published runs' offset error."
    )

    @field_validator("shard_file_pattern")
    @classmethod
    def _names_the_shard(cls, pattern: str | None) -> str | None:
        if pattern is not None and not re.fullmatch(r"[^{}]*(\{shard(:0?[0-9]?d?)?\}[^{}]*)+", pattern):
            raise ValueError("it must hold {shard}, and no other braces")
        return pattern


class TrajOptions(MetricOptions):
    n_samples: int = Field(default=100, ge=1, description="Windows per molecule.")
    window: int = Field(default=2000, ge=2, description="Frames per window.")
    random_seed: int = Field(default=2025, ge=0, description="Seed of the window starts.")
    window_scheme: Literal["legacy", "shared"] = Field(default="legacy", description="How starts are drawn.")
    legacy_traj_len: int = Field(default=100_000, ge=1, description="The length that `legacy` assumes.")
    metric_embed: TrajDistance = Field(default="cosine", description="For arrays; fingerprints use Tanimoto.")
    molecules: list[str] | None = Field(
        default=None, min_length=1, description="Score these only, with or without rmd17_."
    )
    time_ordered: bool = Field(
        default=False, description="v2: frames are in time order; adds TS and Smoothness."
    )
    energy_precision_check: Literal["error", "warn", "ignore"] = Field(
        default="error", description="What to do about energies that were cast to float32."
    )
    block_size: int = Field(
        default=4096, ge=1, description="Accepted for the toolkit's scripts; has no effect."
    )


TASKS: dict[str, type[MetricOptions]] = {
    "chirality": ChiralityOptions,
    "rotation": RotationSelection,
    "traj": TrajOptions,
}
TASK_FIELDS = {name: field for group in TASKS.values() for name, field in group.model_fields.items()}
_ABOUT_FILES = ("layout", "shard_file_pattern", "replicate_offset_drift", "block_size")
RUN_FIELDS = {name: field for name, field in TASK_FIELDS.items() if name not in _ABOUT_FILES}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def warn_of_ignored(values: Mapping[str, Any], tasks: Collection[str]) -> None:
    """Warn about the options that were set, but belong to none of the chosen tasks."""
    ignored = [
        flag_of(name)
        for name, field in TASK_FIELDS.items()
        if values.get(name, field.default) != field.default
        and not any(name in TASKS[task].model_fields for task in tasks)
    ]
    if ignored:
        warn("ignored-flags", f"{' or '.join(tasks)} has no use for {', '.join(ignored)}")
