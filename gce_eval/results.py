"""A folder of results in the toolkit's files: write it, read it back, and tell how two were run."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gce_eval.arrays import Array
from gce_eval.errors import warn
from gce_eval.options import TASKS
from schemas.errors import CannotRun
from schemas.support.output import atomic_write, spreadsheet_safe

FORMAT, CONFIG = 1, "config.json"
HEADLINES = {
    "chirality": "ESA_AUC NN1_acc sil_sup DBI clarity hopkins sil_unsup clarity_unsup",
    "rotation": "A1_spearman A2_kendall G_cka_rbf H_LIE@k J_isotonic_R2 torsion_sp AS",
    "traj": "spearman kendall iso_R2 dCor cka_rbf EJS ROC_AUC PR_AUC TS Smoothness KS W1",
}
LOWER_IS_BETTER = ("DBI", "H_LIE@k", "KS", "W1")
_DRIFTED = ("H_LIE@k__offset_drift", "AS__offset_drift")  # as the paper printed them
_ROW_FILES = {"chirality": "{}_per_molecule.json", "rotation": "{}_per_key.parquet", "traj": "details.csv"}
_ROW_NAMES = {"chirality": "mol_id", "rotation": "key", "traj": "mol_type"}
# Options that change no score. A molecule list is judged by the molecules that it gave.
_INERT = {
    "layout",
    "offset_mode",
    "shard_file_pattern",
    "molecule_list",
    "block_size",
    "energy_precision_check",
}
_INERT |= {"extra_metrics", "replicate_offset_drift"}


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
        names = self.rows[_ROW_NAMES[self.task]]
        return names.filter(pc.equal(self.rows["space"], self.rows["space"][0])) if self._spaces else names

    @cached_property
    def _spaces(self) -> list[str]:
        return self.rows["space"].unique().to_pylist() if self.task == "rotation" else []

    def metrics(self) -> Iterator[tuple[str, Array]]:
        """The headline metrics; for `rotation`, every metric in every space."""
        for at, space in enumerate(self._spaces):
            for name in self.rows.column_names[self.rows.column_names.index("space") + 1 :]:
                yield f"{name} ({space})", self.rows[name].to_numpy()[at :: len(self._spaces)]
        if not self._spaces:
            yield from ((name, self.rows[name].to_numpy()) for name in HEADLINES[self.task].split())

    def comparable_metrics(self) -> Iterator[tuple[str, Array]]:
        """The headlines. Tanimoto scores stand in for each space that was asked for, as in the paper."""
        for label, values in self.metrics():
            name = label.split()[0]
            if name in HEADLINES[self.task].split() or name in _DRIFTED:
                asked = self.config["metrics"] if self._spaces == ["tanimoto"] else ["tanimoto"]
                yield from ((label.replace("tanimoto", space), values) for space in asked)

    def molecules_behind(self, values: Array) -> int:
        defined = np.isfinite(values)
        return len(self.molecules.filter(defined).unique()) if self.task == "traj" else int(defined.sum())


def write(result: Result, summary: pa.Table) -> None:
    """No file takes its place until all three are written, so a full disk leaves an earlier run whole."""
    model = result.config["model_name"]
    with ExitStack() as drafts:
        config, means, rows = (
            drafts.enter_context(atomic_write(result.folder / name))
            for name in (CONFIG, "summary.csv", _ROW_FILES[result.task].format(model))
        )
        _put(config, json.dumps(result.config, indent=2) + "\n")
        _put(means, as_csv({"model": model} | row for row in summary.to_pylist()))
        if result.task == "rotation":
            pq.write_table(result.rows, rows, row_group_size=1 << 18)
        elif result.task == "chirality":
            records = [r | {"k_unsup": _whole(r["k_unsup"])} for r in result.rows.to_pylist()]
            _put(rows, json.dumps(records, indent=2) + "\n")
        else:
            windows = (list(row.items()) for row in result.rows.to_pylist())
            lines = (dict(w[:3], model=model, metric=name, value=v) for w in windows for name, v in w[3:])
            _put(rows, as_csv(lines))


def _put(stream: BinaryIO, text: str) -> None:
    stream.write(text.encode())
    stream.flush()


def _whole(value: float) -> float:
    return value if math.isnan(value) else int(value)


def as_csv(rows: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        writer.writerow(
            spreadsheet_safe(v) if isinstance(v, str) else "" if math.isnan(v) else v for v in row.values()
        )
    return text.getvalue()


def read(folder: Path) -> Result:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config["format"] != FORMAT:
            raise ValueError(f"its format is {config['format']}, and this version reads {FORMAT}")
        path = folder / _ROW_FILES[config["task"]].format(config["model_name"])
        if config["task"] == "rotation":
            rows = pq.read_table(path)
        elif config["task"] == "chirality":
            rows = pa.Table.from_pylist(json.loads(path.read_bytes()))
        else:
            lines = pyarrow.csv.read_csv(path)
            each = {name: lines.filter(pc.field("metric") == name) for name in HEADLINES["traj"].split()}
            rows = pa.table({name: some["value"].cast(pa.float64()) for name, some in each.items()})
            rows = rows.append_column("mol_type", each["KS"]["mol_type"])
        if not len(rows):
            raise ValueError("nothing was scored")
        return Result(folder, config, rows)
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise CannotRun(f"{folder} does not hold whole results of gce-eval: {cause}") from error


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """What keeps the scores of two configs from being compared."""
    if first["dataset"]["digest"] != second["dataset"]["digest"]:
        return ["other data"]
    names = [name for name in TASKS[first["task"]].model_fields if name not in _INERT | {"molecules"}]
    return [
        f"--{name.replace('_', '-')} {first.get(name)}, not {second.get(name)}"
        for name in names
        if first.get(name) != second.get(name)
    ]


def warn_if_replacing(folder: Path, config: dict[str, Any]) -> None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # then there are no results to lose
        old = json.loads((folder / CONFIG).read_bytes())
        other_model = [f"the model {old['model_name']}"] * (old["model_name"] != config["model_name"])
        if changes := other_model + differences(old, config):
            warn(
                "overwrites", f"this run replaces the results in {folder}, which are of {'; '.join(changes)}"
            )
