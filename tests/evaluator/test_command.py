"""The command as a process: flags, output, workers, and ways of being stopped."""

import os
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.evaluator import models
from tests.evaluator.command import assert_refused, gce_eval, read_config, read_csv, results
from tests.evaluator.conftest import usual_flags
from threedcs_common.scratch import scratch_folder

TASKS = ("chirality", "rotation", "traj")


def start(*arguments, **options):
    command = [sys.executable, "-m", "gce_eval", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    ("task", "flags", "phrase"),
    [
        ("chirality", ["--unsup-kmax", 1], "--unsup-kmax 1"),
        ("chirality", ["--allow", "row-order"], "'same-embeddings'"),
        ("chirality", ["--model-name", "../up"], "without slashes"),
        ("chirality", ["--n-jobs", 0], "number of jobs"),
        ("rotation", ["--metrics", "cosine", "l1"], "--metrics l1"),
        ("rotation", ["--sample-ratio", "nan"], "--sample-ratio"),
        ("rotation", ["--shards", 3], "no shard 3, only 0, 2, 10"),
        ("rotation", ["--min-conformers", 21], "21 or more"),
        ("rotation", ["--shard-file-pattern", "{x}.npz"], "{shard}"),
        ("rotation", ["--replicate-offset-drift"], "by shard"),
        ("traj", ["--molecules", "water"], "rmd17_toluene"),
        ("traj", ["--window", 80], "--legacy-traj-len (80)"),
        ("traj", ["--legacy-traj-len", 100_000], "has 80 frames"),
        ("traj", ["--output-dir", os.devnull], "not a folder that you may write to"),
    ],
)
def test_wrong_usage(task, flags, phrase, evaluate):
    assert_refused(evaluate(task, *flags), 2, phrase)


def test_the_toolkits_spellings_are_taken(evaluate):
    assert evaluate("chirality", "--unsup-kmax", "n-1", "--n-jobs", -1, "--dry-run").status == 0
    assert [evaluate("chirality", "--unsup-kmax", no, "--dry-run").status for no in ("none", "all")] == [0, 0]
    assert (
        evaluate("traj", "--block-size", 512, "--molecules", "toluene", "naphthalene", "--dry-run").status
        == 0
    )


def test_the_table_counts_the_molecules_behind_each_mean(data, evaluate, out):
    shown = evaluate("rotation").stdout
    summary = read_csv(out / "summary.csv")
    assert len({row["n_finite"] for row in summary}) > 1
    for row in summary:
        label = "AS" if row["metric"] == "AS" else rf"{row['metric']} \({row['space']}\)"
        assert re.search(rf"{label} +{row['mean']:.4f} +{row['n_finite']} ", shown)
    assert re.search(r"spearman +[-.\d]+ +2 ", evaluate("traj").stdout)


@pytest.mark.parametrize(
    ("version", "labels"), [("v2", ["AS"]), ("paper", ["AS (cosine)", "AS (euclidean)"])]
)
def test_a_metric_that_is_the_same_in_both_spaces_is_shown_once(version, labels, evaluate, out):
    shown = evaluate("rotation", "--metric-version", version).stdout
    for table in (shown, gce_eval("compare", out).stdout):
        assert re.findall(r"\bAS(?: \(\w+\))?", table) == labels


def test_diagnostics_stand_apart_under_the_protocol(evaluate, out):
    scores, diagnostics = evaluate("traj").stdout.split(" diagnostic ", 1)
    assert "spearman" in scores
    assert "KS" not in scores
    assert "KS" in diagnostics
    assert read_config(out)["protocol"] == "metric version v2, unknown pose"
    assert read_config(out)["protocol"] in scores


def test_results_go_under_the_toolkits_home(data, tmp_path, monkeypatch):
    monkeypatch.setenv("THREE_DBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    flags = ["--dataset-dir", data.root, "--embeddings", data.root / "rotation.npy"]
    assert gce_eval("evaluate", "rotation", *flags).status == 0
    assert list(tmp_path.rglob("config.json")) == [tmp_path / "home/results/rotation/custom/config.json"]


def test_text_stays_text(data, evaluate, out, tmp_path):
    outcome = evaluate("traj", "--model-name", "=[bold]A1")
    assert "=[bold]A1" in outcome.stdout
    assert {row["model"] for name in results(out) for row in read_csv(out / name)} == {"'=[bold]A1"}
    np.savez(tmp_path / "odd.npz", **{"\x1b[2J": data.chirality, "[red]": data.chirality})
    assert_refused(evaluate("chirality", "--embeddings", tmp_path / "odd.npz"), 2, r"\x1b[2J, [red]")


def test_help_imports_nothing_heavy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    stdout, imports = start("evaluate", "rotation", "--help", env=environment).communicate()
    assert "--sample-ratio" in stdout
    assert "gce_eval.options" in imports
    assert not re.search("rdkit|numba|pandera", imports)


@pytest.mark.parametrize("task", ["rotation", "traj"])  # The tests of `mirror_acc` give `chirality` workers.
def test_workers_give_the_serial_output_and_compile_nothing(
    task, evaluate, out, tmp_path, monkeypatch, capfd
):
    assert evaluate(task).status == 0
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    assert evaluate(task, "--n-jobs", 2, "--output-dir", tmp_path / "two").status == 0
    assert results(tmp_path / "two") == results(out)
    from_workers = capfd.readouterr().out
    assert "data loaded" in from_workers
    assert "data saved" not in from_workers


def test_a_dask_cluster_gives_the_serial_output(data, evaluate, out, tmp_path):
    distributed = pytest.importorskip("distributed")
    np.savez_compressed(tmp_path / "packed.npz", data.rotation)  # unpacked where the workers can read it
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        for task in TASKS:
            flags = ["--embeddings", tmp_path / "packed.npz"] if task == "rotation" else []
            before = cluster.scheduler.n_tasks
            outcome = evaluate(
                task, *flags, "--scheduler", cluster.scheduler_address, "--output-dir", out / task
            )
            assert outcome.status == 0, outcome
            assert cluster.scheduler.n_tasks > before
            assert evaluate(task, "--output-dir", tmp_path / task).status == 0
            assert results(out / task) == results(tmp_path / task)
        run = [
            "run",
            "--model",
            f"{models.__file__}:signed",
            "--dataset-dir",
            data.root,
            "--task",
            "rotation",
        ]
        assert (
            gce_eval(*run, "--scheduler", cluster.scheduler_address, "--output-dir", out / "run").status == 0
        )
    assert gce_eval(*run, "--output-dir", tmp_path / "run").status == 0
    assert results(out / "run/rotation") == results(tmp_path / "run/rotation")


def test_a_stopped_run_leaves_nothing(data, out, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    process = start(
        *usual_flags(data, "traj", out),
        *("--n-samples", 100_000, "--n-jobs", 2),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env=os.environ | {"TMPDIR": str(scratch), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"},
    )
    try:
        # A worker shows that it is scoring by loading a kernel.
        assert any("data loaded" in line or "data saved" in line for line in process.stdout)
        process.terminate()
        _, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    said = [line for line in stderr.splitlines() if not line.endswith(" elapsed")]
    assert process.returncode == 130, stderr
    assert said == ["error: interrupted"]
    assert [*out.glob("*"), *scratch.iterdir()] == []


KILLED_WHILE_WRITING = """
import os, signal, sys
from gce_eval import cli

def sync(descriptor, calls=[]):
    calls.append(descriptor)
    if len(calls) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = sync
cli.main(sys.argv[2:])
"""


@pytest.mark.parametrize(("command", "writes"), [("evaluate", 1), ("run", 2)])
def test_the_next_run_removes_what_a_killed_one_left(command, writes, data, out, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    flags = usual_flags(data, "rotation", out)
    if command == "run":
        flags = ["run", "--model", "control:shape", "--task", "rotation", *flags[2:4], "--output-dir", out]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, str(writes), *map(str, flags)])
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.rglob(".*.tmp"))
    assert list(tmp_path.rglob(".3dcs-scratch-*"))
    assert gce_eval(*flags).status == 0
    assert list(tmp_path.rglob(".*")) == []


def test_another_machines_scratch_folder_is_left_alone_though_no_lock_shows(tmp_path):
    (theirs := tmp_path / ".3dcs-scratch-00000000-abc/work").mkdir(parents=True)
    with scratch_folder(tmp_path):
        assert theirs.is_dir()


def test_the_files_of_a_living_run_and_of_the_user_are_left_alone(evaluate, out):
    with scratch_folder(out) as in_use:
        (draft := out / ".summary.csv.0123abcd.tmp").touch()
        (notes := out / ".notes.txt.0123abcd.tmp").touch()
        assert evaluate("traj").status == 0
        assert in_use.is_dir()
        assert draft.exists()
    assert evaluate("traj").status == 0
    assert list(out.glob(".*")) == [notes]


@pytest.mark.parametrize(
    ("packed", "phrase"), [(False, "cannot write"), (True, "cannot unpack the embeddings")]
)
def test_a_full_disk_leaves_the_earlier_run_whole(packed, phrase, data, evaluate, out, tmp_path):
    assert evaluate("rotation", "--metric-version", "paper").status == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    np.savez_compressed(tmp_path / "packed.npz", np.tile(data.rotation, 4))
    # Room for config.json and summary.csv, but not for the last file.
    room = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, room[1]))
    try:
        outcome = evaluate("rotation", *(["--embeddings", tmp_path / "packed.npz"] if packed else []))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
    assert_refused(outcome, 2, phrase, "File too large")
    assert {path: path.read_bytes() for path in out.iterdir()} == before
