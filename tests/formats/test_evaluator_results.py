"""`compare` opens what a release wrote, and can set a run of today beside it."""

import csv
from pathlib import Path

import pytest

from tests.evaluator.command import gce_eval, read_csv

STORED = Path(__file__).with_name("1") / "evaluator"
CASES = Path(__file__).parents[1] / "evaluator/reference"


def test_stored_results_open_whole():
    outcome = gce_eval("compare", STORED, "--format", "csv")
    found = {
        line["metric"]: float(line["mean"] or "nan") for line in csv.DictReader(outcome.stdout.splitlines())
    }
    stored = {
        name.removesuffix("_mean"): v for name, v in read_csv(STORED / "chirality/summary.csv")[0].items()
    }
    stored |= {f"{r['metric']} ({r['space']})": r["mean"] for r in read_csv(STORED / "rotation/summary.csv")}
    stored |= {row["metric"]: row["mean"] for row in read_csv(STORED / "traj/summary.csv")}
    assert len(found) == 8 + 14 + 12
    assert found == pytest.approx({name: stored[name] for name in found}, nan_ok=True)


def test_a_stored_run_pairs_with_a_new_one(tmp_path):
    files = [
        "--dataset-dir",
        CASES / "rotation/rotation",
        "--embeddings",
        CASES / "rotation/embeddings/flat.npy",
    ]
    assert gce_eval("evaluate", "rotation", *files, "--max-keys", 10, "--output-dir", tmp_path).status == 0
    outcome = gce_eval("compare", STORED / "rotation", tmp_path, "--format", "csv")
    differences = [line["difference"] for line in csv.DictReader(outcome.stdout.splitlines())]
    assert [float(text) for text in differences if text] == pytest.approx([0] * 12, abs=1e-4)
