"""The audit and the gate on the sample, served by the loopback Hub."""

import io
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import checks
from checks.cli import main
from checks.pinning.card import card_text
from checks.sample import build_sample
from tests.helpers import CONFIGS
from tests.hub.repos import ENERGIES, REPO, mirror, parquet, readme
from tests.loopback_hub import files_of, serve_rmd17, set_offline
from threedcs_common.parallel import Executor

PULL_REQUEST = f"{REPO}@refs/pr/1"
ROTATION = "rotation/train-00001-of-00003.parquet"


@pytest.fixture(scope="module")
def legacy(tmp_path_factory, sound):
    files = files_of(build_sample(tmp_path_factory.mktemp("hub") / "legacy", ["float32-energies"]).folder)
    return {name: files[name] for name in sound}


@pytest.fixture
def options(sample):
    return {"card": sample.card, "rmd17": sample.rmd17, "jobs": 1}


@pytest.fixture
def command(sample, monkeypatch, capsys):
    """Runs `3dcs-check` in this process; gives its exit code and all that it printed."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["3dcs-check", *map(str, words), "--card", str(sample.card)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


def mirror_of(config):
    return f"{REPO}-{config.replace('_', '-')}"


def publish_mirrors(hub, files):
    for config in CONFIGS:
        hub.commit(mirror_of(config), mirror(files, config))


def result(report, check_id):
    return next(check for check in report.checks if check.id == check_id)


def test_the_published_repository_at_main_implies_mirrors_which_are_not_downloaded(hub, sound, options):
    commit = hub.commit(REPO, sound)
    publish_mirrors(hub, sound)
    report = checks.audit(REPO, **options)
    assert report.verdict == "pass"
    assert report.commit == commit
    assert [result(report, f"files.{name}").status for name in ("checksum", "mirror")] == ["passed"] * 2
    assert result(report, "files.mirror").examined == 4
    assert sorted(hub.downloads) == [(REPO, name) for name in sorted(sound) if name != "README.md"]

    pinned = checks.audit(f"{REPO}@{commit}", only=["files.mirror"], **options)
    assert result(pinned, "files.mirror").status == "skipped"


def test_a_named_mirror_that_was_re_encoded_fails(hub, sound, command):
    hub.commit("o/release", sound)
    hub.commit("o/same", mirror(sound, "rotation"))
    recoded = parquet(pq.read_table(io.BytesIO(sound[ROTATION])), compression="gzip")
    hub.commit("o/recoded", mirror(sound | {ROTATION: recoded}, "rotation"))
    audit = ("audit", "o/release", "--config", "rotation", "--only", "files.mirror", "--mirror")

    assert command(*audit, "rotation=o/same")[0] == 0
    assert hub.downloads == []
    code, output = command(*audit, "rotation=o/recoded")
    assert code == 1
    assert "only the encoding differs" in output


def test_a_commit_is_not_its_own_mirror(hub, sound):
    commit = hub.commit("o/release", sound)
    mirrors = {"rotation": f"o/release@{commit}"}
    report = checks.audit("o/release", configs=["rotation"], only=["files.mirror"], mirrors=mirrors)
    assert report.exit_code == 2
    assert "it is the source itself" in result(report, "files.mirror").reason


def test_a_mirror_that_cannot_be_reached_blocks_the_gate(hub, sound, options):
    hub.commit(REPO, sound)
    report = checks.gate(REPO, **options)
    assert report.verdict == "incomplete"
    assert report.exit_code == 2
    assert result(report, "files.mirror").status == "not_run"


def test_the_gate_passes_a_pull_request_that_restores_float64(hub, sound, legacy, options, tmp_path):
    baseline, candidate = hub.commit(REPO, legacy), hub.commit(REPO, sound, ref="refs/pr/1")
    publish_mirrors(hub, sound)
    manifest = tmp_path / "manifest.json"
    report = checks.gate(PULL_REQUEST, baseline=REPO, mirrors=["published"], manifest=manifest, **options)
    assert report.verdict == "pass"
    assert report.diff.commit == baseline
    assert {diff.config: diff.precision or diff.state for diff in report.diff.configs} == dict.fromkeys(
        CONFIGS, "identical"
    ) | {"traj_energies": "float32 -> float64"}
    assert json.loads(manifest.read_text())["commit"] == candidate
    assert [r.path for r in hub.requests if r.route == "download" and r.revision == baseline] == [ENERGIES]


def test_a_further_config_on_the_hub_is_declared_by_card_and_then_fetched_and_mirrored(hub, sound, tmp_path):
    further = {"more/train-00000-of-00001.parquet": sound[ENERGIES]}
    folders = {"traj_energies": "traj_energies", "more": "more"}
    hub.commit("o/release", {"README.md": readme(folders), ENERGIES: sound[ENERGIES], **further})
    hub.commit("o/copy", mirror(further, "more"))
    (tmp_path / "card.toml").write_text(card_text("o/release", [], Executor(jobs=1)))
    options = {"card": tmp_path / "card.toml", "configs": ["more"], "mirrors": {"more": "o/copy"}}
    report = checks.audit("o/release", only=["more.float64", "files.mirror", "files.checksum"], **options)
    assert report.verdict == "pass"
    assert report["more.float64"].examined == 10
    assert report["files.mirror"].examined == 1


def test_bytes_flipped_in_transit_stop_the_gate_and_are_not_blamed_on_the_data(hub, sound, options, slept):
    hub.commit(REPO, sound, ref="refs/pr/1")
    hub.fail("download", path=ENERGIES, transfer="flip")
    report = checks.gate(PULL_REQUEST, configs=["traj_energies"], skip=["files.mirror"], **options)
    assert report.exit_code == 2
    assert f"cannot fetch {ENERGIES}" in report.problems[0]
    assert not list(hub.cache.rglob("*.parquet"))


def test_a_fault_of_the_hub_exits_with_2_though_a_sound_revision_is_cached(hub, sound, legacy, command):
    audit = ("audit", "o/release", "--config", "traj_energies")
    hub.commit("o/release", sound)
    assert command(*audit)[0] == 0
    hub.commit("o/release", legacy)
    hub.fail("download", path=ENERGIES, status=404)
    code, output = command(*audit)
    assert code == 2
    assert "cannot fetch" in output
    assert "PASS" not in output


def test_the_process_ends_though_the_hub_never_answers(hub, monkeypatch):
    monkeypatch.setenv("THREEDCS_TIMEOUT", "0.1")
    hub.fail("revision", transfer="silence")
    words = [sys.executable, "-m", "checks", "audit", REPO]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"3dcs-check: cannot resolve {REPO}@main: 127.0.0.1")
    assert "did not answer: it stalled" in done.stderr


def test_offline_a_cached_config_is_audited_and_the_others_are_not_blamed(hub, sound, command, monkeypatch):
    hub.commit("o/release", sound)
    command("audit", "o/release", "--config", "traj_energies")
    set_offline(monkeypatch)
    assert command("audit", "o/release", "--config", "traj_energies")[0] == 0
    code, output = command("audit", "o/release")
    assert code == 2
    assert "only partly cached" in output


def test_the_reference_can_be_downloaded(hub, sample, options, monkeypatch):
    serve_rmd17(hub, sample.rmd17, monkeypatch)
    report = checks.audit(sample.folder, only=["traj_energies.rmd17"], **options | {"rmd17": "download"})
    assert result(report, "traj_energies.rmd17").status == "passed"
    assert len(hub.requests) == 10


def test_the_hubs_own_conversion_has_no_readme_to_compare(hub, sound):
    converted = {
        "traj_energies/train/0000.parquet": sound[ENERGIES],
        "rotation/train/0000.parquet": sound[ROTATION],
    }
    for ref in ("refs/convert/parquet", "main"):
        hub.commit(REPO, converted, ref=ref)
    options = {"card": "none", "only": ["files.metadata", "files.complete"], "jobs": 1}
    report = checks.audit(f"{REPO}@refs/convert/parquet", **options)
    assert report["files.complete"].status == "passed"
    assert report["files.metadata"].status == "skipped"
    assert "the Hub's automatic conversion" in report["files.metadata"].reason
    assert checks.audit(REPO, **options)["files.metadata"].status == "failed"
