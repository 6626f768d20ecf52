"""`compare` opens what a release wrote, and can set a run of today beside it."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gce_eval import run
from schemas import CannotRun
from tests.evaluator import models
from tests.evaluator.command import gce_eval, read_csv

STORED = Path(__file__).with_name("1") / "evaluator"
CASES = Path(__file__).parents[1] / "evaluator/reference"
PAPER = ["--metric-version", "paper"]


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
    assert (
        gce_eval("evaluate", "rotation", *files, "--max-keys", 10, *PAPER, "--output-dir", tmp_path).status
        == 0
    )
    outcome = gce_eval("compare", STORED / "rotation", tmp_path, "--format", "csv")
    differences = [line["difference"] for line in csv.DictReader(outcome.stdout.splitlines())]
    assert [float(text) for text in differences if text] == pytest.approx([0] * 12, abs=1e-4)


def run_on_ten(model, folder, **options):
    dataset = CASES / "rotation/rotation"
    return run(
        model, dataset, folder, tasks=["rotation"], max_keys=10, resume=True, stored_pose=True, **options
    )["rotation"].rows.to_pydict()


@pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")
@pytest.mark.parametrize(
    ("name", "model"), [("run-vectors", lambda some: models.signed(some)), ("run-fingerprints", models.bits)]
)
def test_stored_embeddings_resume_for_their_own_model_alone(name, model, tmp_path, capsys):
    folder = shutil.copytree(STORED.parent / name, tmp_path / "old")
    with pytest.raises(CannotRun, match="another model"):
        run_on_ten(lambda some: models.signed(some) * 1.01, folder, model_name=model.__name__)
    assert len(list(folder.glob("embeddings/rotation/*"))) == 1
    resumed = run_on_ten(model, folder)
    assert "Reusing the embeddings" in capsys.readouterr().err
    assert resumed["space"][0] == ("tanimoto" if name == "run-fingerprints" else "cosine")
    np.testing.assert_equal(resumed, run_on_ten(model, tmp_path / "new"))


@pytest.mark.skipif(os.name == "nt", reason="Windows does not allow < in a file name")
def test_stored_embeddings_give_the_scores_that_were_stored_with_them(tmp_path):
    stored = shutil.copytree(STORED.parent / "run-vectors", tmp_path / "old")
    # This is the name that the release wrote. Git cannot check it out on Windows.
    (stored / "rotation/lambda_per_key.parquet").rename(stored / "rotation/<lambda>_per_key.parquet")
    files = ["--dataset-dir", CASES / "rotation/rotation", "--embeddings", stored / "embeddings/rotation"]
    outcome = gce_eval("evaluate", "rotation", *files, "--max-keys", 4, *PAPER, "--output-dir", tmp_path)
    assert outcome.status == 0
    assert "other-dataset" not in outcome.stderr
    lines = csv.DictReader(gce_eval("compare", stored, tmp_path, "--format", "csv").stdout.splitlines())
    differences = [float(line["difference"]) for line in lines if line["difference"]]
    assert len(differences) >= 12
    assert differences == pytest.approx([0] * len(differences), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "task", "flags"),
    [
        ("run-0.3.0", "rotation", ["--max-keys", 4, "--stored-pose", *PAPER]),
        ("run-0.3.0", "chirality", ["--max-molecules", 6, "--stored-pose", *PAPER]),
        ("run-0.3.0-posed", "chirality", ["--max-molecules", 6]),
    ],
)
def test_a_finished_run_resumes_and_compares_with_what_it_was(name, task, flags, tmp_path):
    folder = shutil.copytree(STORED.parent / name, tmp_path / "old")
    usual = ["run", "--model", "tests.evaluator.models:signed", "--task", task, "--output-dir", folder]
    usual += ["--dataset-dir", CASES / task / task, *flags]
    assert gce_eval(*usual).status == 2
    outcome = gce_eval(*usual, "--resume")
    assert outcome.status == 0, outcome
    assert "; 0 remain to be made" in outcome.stderr, outcome
    outcome = gce_eval("compare", STORED.parent / name / task, folder / task, "--format", "csv")
    lines = list(csv.DictReader(outcome.stdout.splitlines()))
    # Rounding decides the `paper` DBI and the clusters of so few points.
    steady = [line for line in lines if line["diagnostic"] == "False" and line["metric"] != "DBI"]
    differences = [float(line["difference"]) for line in steady if line["difference"]]
    assert len(differences) >= 3
    assert differences == pytest.approx([0] * len(differences), abs=1e-4)
    assert (lines[0]["metric"] == "mirror_acc") == name.endswith("posed")
