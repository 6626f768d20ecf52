"""A release on the Hub is checked as it arrives, and gives the report that a local copy gives."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
import pytest

import checks
from checks.engine import running
from checks.pinning.card import card_text
from schemas import CannotRun
from tests.builders.trials import sound_draft
from tests.faults import plant
from tests.helpers import flags, run, small_parts
from tests.hub.repos import ENERGIES
from tests.loopback_hub import published_files, set_offline
from threedcs_common.parallel import Executor

REPO = "owner/release"
CUTS = ("download", 0), ("range", 1)
"""The client resumes a cut transfer by a ranged request. The first such request is for the footer."""
LAST_FILE = "rotation/train-00002-of-00003.parquet"
FAULTS = [
    "mirrored-conformer",
    "other-parent",
    "second-key-rotation",
    "second-key-chirality",
    "wrong-offset-rotation",
    "duplicate-key-rotation",
    "broken-block-rotation",
    "torn-bond-rotation",
    "explicit-hydrogen",
    "float32-energies",
    "moved-atom",
]


def publish(hub, folder, ref="main"):
    files = published_files(folder)
    hub.commit(REPO, files, ref=ref)
    return files


def left_behind(hub, scratch):
    """Whatever is in the caches and the temporary folder, other than the empty folders that xdist makes."""
    paths = (
        path for folder in (hub.cache, hub.cache.parent / "assets", scratch) for path in folder.glob("*")
    )
    return [path for path in paths if not path.name.startswith("pytest-of-")]


def findings_of(report):
    """The report without what the Hub adds, which is a commit, and digests to compare the files with."""
    own = [check for check in report.checks if check.id not in ("files.checksum", "files.content")]
    return own, report.verdict, report.digests, report.files


@pytest.mark.parametrize("seed", range(3))
def test_local_kept_and_streamed_runs_agree(hub, bench, scratch, tmp_path, monkeypatch, seed):
    rng, draft = np.random.default_rng(seed), sound_draft().copy()
    draft.files = {config: int(rng.integers(1, 6)) for config in draft.files}
    draft.settle_card()
    for name in rng.choice(FAULTS, 5, replace=False):
        plant(draft, name, seed)
    release = bench.write(draft, row_group_size=int(rng.integers(5, 400)))
    files = publish(hub, release.folder)
    for config in ("chirality", "rotation"):
        small_parts(monkeypatch.setattr, config, int(rng.integers(30_000, 200_000)))

    def audit(name, source, **options):
        outputs = {"failures": tmp_path / f"{name}.parquet", "sdf": tmp_path / f"{name}.sdf"}
        report = checks.audit(source, card=release.card, rmd17=release.rmd17, jobs=1, **outputs, **options)
        return findings_of(report), pq.read_table(outputs["failures"]), outputs["sdf"].read_bytes()

    local = audit("local", release.folder)
    assert local[0][1] == "fail"
    assert audit("streamed", REPO, stream=True) == local
    assert left_behind(hub, scratch) == []
    # Some files are there before the run starts, so the others arrive after files that follow them.
    for name in rng.permutation(sorted(files))[: len(files) // 2]:
        huggingface_hub.hf_hub_download(REPO, name, repo_type="dataset")
    cached = sorted(hub.cache.rglob("*"))
    assert audit("partly cached", REPO, stream=True) == local
    assert sorted(hub.cache.rglob("*")) == cached
    assert audit("kept", REPO) == local


@pytest.mark.parametrize(
    ("fault", "output"), [("torn-bond-rotation", "sdf"), ("wrong-offset-chirality", "failures")]
)
def test_each_file_is_fetched_once_and_at_most_three_are_held(
    hub, bench, draft, scratch, tmp_path, monkeypatch, fault, output
):
    draft.files["rotation"] = 8
    draft.settle_card()
    plant(draft, fault)
    release = bench.write(draft)
    files, held, run_task = publish(hub, release.folder), [], running.run_task

    def counting(*given):
        held.append(len([folder for folder in scratch.glob("*/*") if folder.is_dir()]))
        return run_task(*given)

    monkeypatch.setattr(running, "run_task", counting)
    outputs = {"failures": tmp_path / "all.parquet", output: tmp_path / output}
    checks.audit(REPO, card=release.card, rmd17=release.rmd17, stream=True, jobs=1, **outputs)
    fetched = [name for _, name in hub.downloads]
    assert sorted(fetched) == sorted(set(files) - {"README.md"})
    assert 1 <= max(held) <= 3
    sizes = [
        sum(len(files[other]) for other in fetched if other.split("/")[0] == name.split("/")[0])
        for name in fetched
    ]
    assert sizes == sorted(sizes)


def test_only_what_the_selected_checks_read_is_fetched(hub, sound, monkeypatch):
    hub.commit(REPO, sound)
    assert checks.audit(REPO, card="none", only=["traj_energies.float64"]).exit_code == 0
    assert {request.path for request in hub.requests} == {"", "README.md", ENERGIES}
    set_offline(monkeypatch)
    assert checks.audit(REPO, card="none", only=["traj_energies.float64"]).exit_code == 0


def test_the_first_error_is_shown_while_files_are_still_to_come(hub, bench, draft, command):
    row = plant(draft, "mirrored-conformer").row
    publish(hub, bench.write(draft).folder)
    hub.fail("download", path=LAST_FILE, status=404)
    code, _, errors = command("audit", REPO, "--card=none", "--config=chirality", "--config=rotation")
    assert code == 1
    assert errors.count("First error of") == 1
    assert f"First error of chirality.cip: chirality row {row} " in errors


def test_a_download_that_does_not_fit_streams_by_itself(hub, sound, scratch, monkeypatch, capsys):
    hub.commit(REPO, sound)
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda at: usage(at) if at.is_relative_to(scratch) else SimpleNamespace(free=9000),
    )
    assert checks.audit(REPO, card="none", configs=["rotation"], jobs=1).verdict == "pass"
    assert "has only 9.0 kB free, so this run keeps nothing" in capsys.readouterr().err
    assert not list(hub.cache.rglob("*.parquet"))


def test_a_cluster_cannot_stream(sample):
    with pytest.raises(CannotRun, match="--stream cannot be used with --scheduler"):
        checks.audit(sample.folder, stream=True, scheduler="tcp://127.0.0.1:1")


def fill_the_disk(hub, monkeypatch):
    download = huggingface_hub.hf_hub_download

    def until_full(repo, name, **options):
        if name == LAST_FILE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return download(repo, name, **options)

    monkeypatch.setattr("schemas.sources.hub.repo.hf_hub_download", until_full)


@pytest.mark.usefixtures("slept")
@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (
            lambda hub, _: [
                hub.fail(route, path=LAST_FILE, transfer="cut", after=skip) for route, skip in CUTS
            ],
            "failed",
        ),
        (lambda hub, _: hub.fail("download", path=LAST_FILE, transfer="flip"), "the bytes that arrived"),
        (fill_the_disk, "No space left on device"),
    ],
    ids=["cut transfer", "wrong bytes", "full disk"],
)
def test_a_failed_download_ends_the_run_with_nothing_left(hub, sound, scratch, monkeypatch, harm, cause):
    hub.commit(REPO, sound)
    harm(hub, monkeypatch)
    report = checks.audit(REPO, card="none", configs=["rotation"], stream=True, jobs=1)
    assert report.exit_code == 2
    assert f"cannot fetch {LAST_FILE}" in report.problems[0]
    assert cause in report.problems[0]
    assert report["rotation.geometry"].examined > 0
    assert "passed" not in {check.status for check in report.checks if check.subject == "rotation"}
    assert left_behind(hub, scratch) == []


@pytest.mark.parametrize(
    ("words", "stop", "code"),
    [
        (("checks", "audit", REPO), signal.SIGINT, 130),
        (("pytest", "-p", "checks.plugin", f"--source={REPO}"), signal.SIGTERM, 2),
    ],
)
def test_a_signal_ends_a_streamed_run_with_nothing_left(hub, sound, scratch, words, stop, code):
    hub.commit(REPO, sound)
    hub.fail("download", path=LAST_FILE, transfer="stall")
    words = [sys.executable, "-m", *words, "--card=none", "--config=rotation", "--stream"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        try:
            assert hub.stalling.wait(120)
            process.send_signal(stop)
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == code
    assert "interrupt" in output.lower()
    assert left_behind(hub, scratch) == []


DEADLY = """
import os, checks

@checks.row_check("rotation.deadly", claim="The worker survives.")
def deadly(row):
    os._exit(9)
"""


@pytest.mark.parametrize(
    "words",
    [("checks", "audit", REPO, "--jobs=2"), ("pytest", "-n2", "-p", "checks.plugin", f"--source={REPO}")],
)
def test_a_dead_worker_ends_a_streamed_run_with_nothing_left(hub, bench, draft, scratch, tmp_path, words):
    draft.files["rotation"] = 8
    publish(hub, bench.write(draft).folder)
    (tmp_path / "deadly.py").write_text(DEADLY)
    options = "--card=none", "--config=rotation", "--stream", "--checks=deadly.py"
    done = run(*words[1:], *options, module=words[0], cwd=tmp_path)
    assert done.returncode == 2
    assert "INCOMPLETE" in done.stdout
    assert left_behind(hub, scratch) == []


def test_the_plugin_streams_and_finds_what_the_command_finds(hub, bench, draft, scratch, tmp_path):
    for name in ("mirrored-conformer", "wrong-offset-rotation", "second-key-rotation"):
        plant(draft, name)
    release = bench.write(draft)
    files = publish(hub, release.folder)
    words = (
        "-n2",
        "-p",
        "checks.plugin",
        f"--source={REPO}",
        *flags(release),
        "--stream",
        "--json=report.json",
    )
    assert run(*words, module="pytest", cwd=tmp_path).returncode == 1
    local = checks.audit(release.folder, card=release.card, rmd17=release.rmd17, jobs=1)
    (tmp_path / "local.json").write_text(local.to_json())
    streamed, local = (checks.load_report(tmp_path / name) for name in ("report.json", "local.json"))
    assert findings_of(streamed) == findings_of(local)
    assert len(hub.downloads) == len(files) - 1
    assert left_behind(hub, scratch) == []


def test_a_streamed_gate_fetches_a_shared_file_once(hub, bench, draft, scratch, tmp_path):
    old = bench.write(draft)
    draft.rows["rotation"][20]["key"] += "0"
    new = bench.write(draft)
    publish(hub, old.folder)
    files = publish(hub, new.folder, "refs/pr/1")

    def gate(name, source, baseline, **more):
        options = {"card": new.card, "rmd17": new.rmd17, "skip": ["files.mirror"], "jobs": 1}
        report = checks.gate(source, baseline=baseline, remap=tmp_path / name, **options, **more)
        return (
            findings_of(report),
            replace(report.diff, baseline="", commit=None),
            pq.read_table(tmp_path / name),
        )

    assert gate("streamed", f"{REPO}@refs/pr/1", REPO, stream=True) == gate("local", new.folder, old.folder)
    changed = draft.file_names("rotation")[1]
    assert sorted(name for _, name in hub.downloads) == sorted([*set(files) - {"README.md"}, changed])
    assert left_behind(hub, scratch) == []


def test_card_streams_each_file_once(hub, sample, sound, scratch):
    hub.commit(REPO, sound)
    streamed = card_text(REPO, [], Executor(jobs=1), stream=True)
    assert streamed.splitlines()[2:] == card_text(sample.folder, [], Executor(jobs=1)).splitlines()[2:]
    assert len(hub.downloads) == len(sound) - 1
    assert left_behind(hub, scratch) == []
