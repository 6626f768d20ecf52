"""Run `gce-eval` in this process, and read back what it wrote."""

import contextlib
import csv
import io
import json
from typing import NamedTuple

import pyarrow.parquet as pq
from rdkit.DataStructs import CreateFromBitString

from gce_eval.cli import main


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def gce_eval(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ending:
            status = ending.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def _value(cell):
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(cell or "nan")
    return cell


def read_csv(path):
    with path.open(newline="") as file:
        return [{name: _value(cell) for name, cell in row.items()} for row in csv.DictReader(file)]


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def warning_codes(folder):
    return [warning["code"] for warning in read_config(folder)["warnings"]]


def read_rows(task, folder):
    """A dict for each parent, each molecule and space, or each window."""
    if task == "chirality":
        return json.loads((folder / "custom_per_molecule.json").read_text())
    if task == "rotation":
        return pq.read_table(folder / "custom_per_key.parquet").to_pylist()
    windows = []
    for line in read_csv(folder / "details.csv"):
        if not windows or line["metric"] in windows[-1]:
            windows.append({name: line[name] for name in ("mol_type", "sample_start", "sample_end")})
        windows[-1][line["metric"]] = line["value"]
    return windows


def results(folder):
    """The bytes of every output file but config.json, which names the options."""
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "config.json"}
    assert len(files) == 2
    return files


def assert_refused(outcome, status, *phrases):
    assert outcome.status == status, outcome
    error = outcome.stderr.splitlines()[-1]
    assert error.startswith("error: ")
    for phrase in phrases:
        assert phrase in error


def bit_vectors(rows):
    """Fingerprints with a bit set wherever a row is positive."""
    return [CreateFromBitString("".join("01"[int(value > 0)] for value in row)) for row in rows]
