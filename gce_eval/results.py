"""A folder of results in the toolkit's file formats: write it, read it back, and tell how two runs differ."""

import csv
import io
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gce_eval.arrays import Array
from gce_eval.metrics import Metric, energy, geometry, stereoisomers
from gce_eval.options import TASKS, RotationOptions
from schemas.sources.files import hash_file, sha256_of
from threedcs_common.errors import CannotRun
from threedcs_common.output import atomic_write, refuse_unwritable, spreadsheet_safe
from threedcs_common.scratch import drafts_of, scratch_folder

FORMAT, CONFIG, SUMMARY = 1, "config.json", "summary.csv"
MIRROR_VERSION, EARLIER_MIRROR_ACC = 2, "mirror_acc (before 0.5)"
"""Chiral tags or the order of atoms could win the earlier `mirror_acc`, so it is shown as a diagnostic."""
ABOUT_DIAGNOSTICS = "Noise, a constant or another shortcut can win a diagnostic, so rank no models by one."
_RECORDED = {"format", "task", "dataset", "model_name", "embeddings"}  # Every version's config has these.
DRIFTED = ("H_LIE@k__offset_drift", "AS__offset_drift")
"""The paper computed these two metrics from shifted rows, which --replicate-offset-drift imitates."""
# Runs that differ in the `_INERT` options can be compared. Those in `_EXTENT` choose molecules or metrics.
_EXTENT = ("molecule_list", "molecules", "extra_metrics", "replicate_offset_drift")
_INERT = ("layout", "offset_mode", "shard_file_pattern", "block_size", "energy_precision_check", *_EXTENT)
_METRICS: list[Metric[Any]] = [*stereoisomers.METRICS, *geometry.ALL_METRICS, *energy.METRICS]


def metric_of(label: str) -> Metric[Any]:
    """Return the declaration behind a label such as `AS__offset_drift (cosine)`."""
    metric = next(one for one in _METRICS if one.name == label.split()[0].removesuffix("__offset_drift"))
    return replace(metric, is_diagnostic=True) if label == EARLIER_MIRROR_ACC else metric


def shown_as(label: str, config: Mapping[str, Any]) -> str:
    """Return a metric's label for tables. It names no space if the metric is the same in all of them."""
    if label.startswith("AS") and RotationOptions.among(config).angular_variant == "median_dz_linear":
        return label.split()[0]
    return label


def pose_of(config: Mapping[str, Any]) -> str:
    """Name the pose in which the conformers were embedded. Only `run` records it."""
    if "random_pose" not in config:
        return "unknown pose"
    return "stored pose" if config["random_pose"] is None else f"random pose {config['random_pose']}"


def as_csv(rows: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        cells = ("" if isinstance(value, float) and math.isnan(value) else value for value in row.values())
        writer.writerow(spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def _write_parents(rows: pa.Table, model: str, stream: BinaryIO) -> None:
    records = rows.to_pylist()
    for record in records:
        if not math.isnan(record["k_unsup"]):
            record["k_unsup"] = int(record["k_unsup"])
    stream.write(json.dumps(records, indent=2).encode() + b"\n")


def _write_windows(rows: pa.Table, model: str, stream: BinaryIO) -> None:
    # The first three columns name the window, and each further one becomes a line.
    windows = (list(row.items()) for row in rows.to_pylist())
    lines = (dict(w[:3], model=model, metric=name, value=value) for w in windows for name, value in w[3:])
    stream.write(as_csv(lines).encode())


def _read_windows(path: Path) -> pa.Table:
    lines = pyarrow.csv.read_csv(path)
    by_metric = {metric.name: lines.filter(pc.field("metric") == metric.name) for metric in energy.METRICS}
    rows = pa.table({name: some["value"].cast(pa.float64()) for name, some in by_metric.items()})
    return rows.append_column("mol_type", by_metric["KS"]["mol_type"])


class RowFile(NamedTuple):
    """The file in which a task keeps the scores of each parent, molecule or window."""

    name: str
    molecule_column: str
    metrics: tuple[Metric[Any], ...]
    write: Callable[[pa.Table, str, BinaryIO], None]
    read: Callable[[Path], pa.Table]

    @property
    def headlines(self) -> list[str]:
        """The names of the metrics that `compare` shows."""
        return [metric.name for metric in self.metrics if metric.better]


ROW_FILES = {
    "chirality": RowFile(
        "{model}_per_molecule.json",
        "mol_id",
        stereoisomers.METRICS,
        _write_parents,
        lambda path: pa.Table.from_pylist(json.loads(path.read_bytes())),
    ),
    "rotation": RowFile(
        "{model}_per_key.parquet",
        "key",
        geometry.METRICS,
        lambda rows, model, stream: pq.write_table(rows, stream, row_group_size=1 << 18),
        pq.read_table,
    ),
    "traj": RowFile("details.csv", "mol_type", energy.METRICS, _write_windows, _read_windows),
}


@dataclass(frozen=True)
class Result:
    folder: Path
    config: dict[str, Any]
    rows: pa.Table

    @property
    def task(self) -> str:
        return str(self.config["task"])

    @cached_property
    def molecules(self) -> pa.ChunkedArray:
        """The parent, molecule or trajectory behind each value of a metric."""
        names = self.rows[ROW_FILES[self.task].molecule_column]
        return names.filter(pc.equal(self.rows["space"], self._spaces[0])) if self._spaces else names

    @cached_property
    def _spaces(self) -> list[str]:
        return self.rows["space"].unique().to_pylist() if "space" in self.rows.column_names else []

    def without(self, molecules: Collection[str]) -> "Result":
        """Return the result without these molecules, which it then lists as the skipped ones."""
        if not molecules:
            return self
        kept = self.rows.filter(~pc.field(ROW_FILES[self.task].molecule_column).isin(list(molecules)))
        return Result(self.folder, self.config | {"skipped": molecules}, kept)

    def metrics(self) -> Iterator[tuple[str, Array]]:
        """Yield the label and the values of each headline metric, or of every metric in every space."""
        for at, space in enumerate(self._spaces):
            for name in self.rows.column_names[self.rows.column_names.index("space") + 1 :]:
                yield f"{name} ({space})", self.rows[name].to_numpy()[at :: len(self._spaces)]
        if not self._spaces:
            names = [name for name in ROW_FILES[self.task].headlines if name in self.rows.column_names]
            labels = {} if "mirror_acc_version" in self.config else {"mirror_acc": EARLIER_MIRROR_ACC}
            yield from ((labels.get(name, name), self.rows[name].to_numpy()) for name in names)

    def comparable_metrics(self) -> Iterator[tuple[str, Array]]:
        """Yield the headline metrics. As in the paper, Tanimoto scores stand in for each requested space."""
        for label, values in self.metrics():
            if label.split()[0] in (*ROW_FILES[self.task].headlines, *DRIFTED):
                asked = self.config["metrics"] if self._spaces == ["tanimoto"] else ["tanimoto"]
                yield from ((label.replace("tanimoto", space), values) for space in asked)

    def molecules_behind(self, values: Array) -> int:
        """Count the molecules for which a metric is defined."""
        defined = np.isfinite(values)
        # In `rotation` each molecule has one value, so its 1.5 million keys need not be compared.
        return int(defined.sum()) if self._spaces else len(self.molecules.filter(defined).unique())


def file_names(task: str, model: str) -> tuple[str, str, str]:
    return CONFIG, SUMMARY, ROW_FILES[task].name.format(model=model)


def write(result: Result, summary: pa.Table) -> None:
    """Write the three files. None takes its place before all are written, so a full disk loses nothing."""
    folder, model = result.folder, result.config["model_name"]
    refuse_as_output(folder, names := file_names(result.task, model))
    with scratch_folder(folder, drafts_of(folder, names)), ExitStack() as stack:
        config, means, rows = (stack.enter_context(atomic_write(folder / name)) for name in names)
        means.write(as_csv({"model": model} | row for row in summary.to_pylist()).encode())
        ROW_FILES[result.task].write(result.rows, model, rows)
        means.flush()
        rows.flush()
        written = {SUMMARY: hash_file(Path(means.name)), names[2]: hash_file(Path(rows.name))}
        digests = _own_files(folder) | written
        config.write(json.dumps(result.config | {"file_sha256": digests}, indent=2).encode() + b"\n")
        config.flush()


def read(folder: Path) -> Result:
    try:
        config = stored_config(folder)
        if config["format"] != FORMAT:
            raise ValueError(f"its format is {config['format']}, and this version reads {FORMAT}")
        row_file = ROW_FILES[config["task"]]
        rows = row_file.read(folder / row_file.name.format(model=config["model_name"]))
        if not len(rows):
            raise ValueError("nothing was scored")
        return Result(folder, config, rows)
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise CannotRun(f"{folder} does not hold whole results of gce-eval: {cause}") from error


def same_rows(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Compare two results of `Dataset.identity`. Version 0.1.0 recorded only the digest of the bytes."""
    return any(first.get(name) and first[name] == second.get(name) for name in ("digest", "content"))


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """Return the reasons why the scores of two runs cannot be compared, given their config.json."""
    if not same_rows(first["dataset"], second["dataset"]):
        return ["other data"]
    frames = [config["dataset"].get("frames") for config in (first, second)]
    if all(frames) and not same_rows(*frames):
        return ["other frames"]
    decisive = [name for name in TASKS[first["task"]].model_fields if name not in _INERT]
    changes = _changed(decisive, first, second)
    if "random_pose" in first.keys() & second.keys() and pose_of(first) != pose_of(second):
        changes.append(f"{pose_of(first)}, not {pose_of(second)}")
    return changes


def _changed(options: Iterable[str], first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    changed = (name for name in options if first.get(name) != second.get(name))
    return [f"--{name.replace('_', '-')} {first.get(name)}, not {second.get(name)}" for name in changed]


def refuse_as_output(folder: Path, names: Iterable[str] = ()) -> None:
    """Refuse a folder that cannot be written, or where config.json or one of these files is not ours."""
    refuse_unwritable(folder / CONFIG)
    ours: list[str] = []
    with suppress(ValueError, AttributeError, KeyError):
        ours = [CONFIG, *_own_files(folder)] if stored_config(folder).keys() >= _RECORDED else []
    if foreign := [name for name in (CONFIG, *names) if name not in ours and (folder / name).exists()]:
        found = f"{folder / foreign[0]} was not written by gce-eval, or was changed, and is left alone"
        raise CannotRun(f"{found}; move it, or choose another --output-dir")


def _own_files(folder: Path) -> dict[str, str]:
    """Return the digest of each result file that the folder's config.json lists, unless it was changed."""
    if not (config := stored_config(folder)):
        return {}
    # Versions before 0.5.0 recorded no digests, so the names decide. <lambda> may have lost its brackets.
    models = (config["model_name"], config["model_name"].strip("<>"))
    by_name = {name: None for model in models for name in file_names(config["task"], model)[1:]}
    listed = config.get("file_sha256", by_name)
    found = {path.name: sha256_of(path) for path in sorted(folder.iterdir()) if path.name in listed}
    return {name: digest for name, digest in found.items() if digest and listed[name] in (None, digest)}


def stored_config(folder: Path) -> dict[str, Any]:
    """Return a folder's config.json, which is empty if the folder has no results."""
    return json.loads((folder / CONFIG).read_bytes()) if (folder / CONFIG).is_file() else {}


def what_would_be_lost(folder: Path, config: dict[str, Any]) -> str:
    """Say how the results in a folder differ from those of this run, or return nothing if they do not."""
    if not (old := stored_config(folder)):
        return ""
    if old["task"] != config["task"]:
        return f"the task {old['task']}"
    changes = differences(old, config) + _changed(["model_name", *_EXTENT], old, config)
    if "probes" in old and "probes" not in config:
        changes.append("those of `run`, with its probes")
    # A digest is known only once the embeddings have been read, and versions before 0.5.0 recorded none.
    elif "embeddings_digest" in config and config["embeddings_digest"] != old.get("embeddings_digest"):
        changes.append("other embeddings" if "embeddings_digest" in old else "embeddings of unknown content")
    return "; ".join(changes)


def discard(folder: Path) -> None:
    """Delete the results that gce-eval wrote into a folder."""
    for name in (*_own_files(folder), CONFIG):
        (folder / name).unlink(missing_ok=True)
