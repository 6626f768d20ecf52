"""Every run that the toolkit computed, through the command, within the tolerances stated beside them."""

import json
import math
from pathlib import Path

import pytest

from tests.evaluator.command import gce_eval, read_config, read_csv, read_rows
from tests.shared_data import shared

CASES = Path(__file__).with_name("reference")
RUNS = [
    pytest.param(path.parent, run, id=f"{path.parent.name}-{run['name']}")
    for path in sorted(CASES.glob("*/expected.json"))
    for run in json.loads(path.read_text())
]
BY_MATRIX_PRODUCT = {"spearman", "kendall", "iso_R2", "dCor", "cka_rbf", "ROC_AUC", "PR_AUC"}
BY_THRESHOLD = {"EJS", "TS", "Smoothness", "KS", "W1"}


def allowed_gap(run, name, row):
    metric = row.get("metric", name).removesuffix("__offset_drift")
    scale = max(1, abs(row[name]))
    if run["task"] != "traj":
        residue = metric == "H_LIE@k" and run["name"].endswith("paper") and row["space"] == "cosine"
        if residue and row.get("n_conformers", 2) == 2:
            return 5e-4 * scale
        return (0.02 if metric == "C_mantel_p" else 1e-6) * scale
    if "tanimoto" not in run["config"]["metric_embed_resolved"].values():
        if metric.startswith("EJS_tau") or metric == "qZ90":
            return 1e-3 * abs(row.get("mean", row[name]))
        if metric in BY_THRESHOLD or metric.startswith("EJS_lam"):
            return 1e-3 * scale
        if metric in BY_MATRIX_PRODUCT:
            return 5e-5 * scale
    return 1e-7 * scale


def assert_rows_match(run, found, expected):
    assert [list(row) for row in found] == [list(row) for row in expected]
    for number, (got, row) in enumerate(zip(found, expected, strict=True)):
        for name, want in row.items():
            where = f"row {number}, {row.get('metric', '')} {name}"
            if want is None:
                assert not math.isfinite(got[name]), where
            elif isinstance(want, float):
                assert abs(got[name] - want) <= allowed_gap(run, name, row), where
            else:
                assert got[name] == want, where


@pytest.mark.parametrize(("case", "run"), RUNS)
def test_run_matches_the_toolkit(case, run, tmp_path, monkeypatch):
    monkeypatch.chdir(case)
    assert_run_matches(run, tmp_path)


@pytest.mark.parametrize("number", range(2))
def test_real_gemnet_embeddings_match_the_toolkit(number, tmp_path, monkeypatch):
    monkeypatch.chdir(shared("reference/evaluator/energy_gemnet"))
    assert_run_matches(json.loads(Path("expected.json").read_text())[number], tmp_path)


def assert_run_matches(run, tmp_path):
    # These fingerprints ignore stereochemistry, so each parent has just one.
    flags = run["flags"] + ["--allow", "constant-vectors"] * run["name"].startswith("morgan")
    outcome = gce_eval(
        "evaluate", run["task"], "--dataset-dir", run["dataset"], *flags, "--output-dir", tmp_path
    )
    assert outcome.status == 0, outcome.stderr
    assert_rows_match(run, read_rows(run["task"], tmp_path), run["rows"])
    assert_rows_match(run, read_csv(tmp_path / "summary.csv"), run["summary"])
    config = read_config(tmp_path)
    for name, want in run["config"].items():
        got = {key: config[name][key] for key in want} if name == "selection" else config[name]
        assert got == want, name
