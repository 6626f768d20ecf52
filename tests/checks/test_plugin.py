import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import checks
from tests.faults import plant
from tests.helpers import flags, run

SPY = """
import os
from checks.engine import tasks
from dataclasses import replace
from schemas import Chirality

Chirality._traits = replace(Chirality.traits(), part_megabytes=0.04)
original = tasks.read_spans

def read_spans(spans):
    (span,) = spans
    with open("reads.log", "a") as log:
        print(span.file.path, span.start, file=log)
    if span.file.config == os.environ.get("DIE_IN"):
        os._exit(9)
    return original(spans)

tasks.read_spans = read_spans
"""


@pytest.fixture
def audit(tmp_path):
    """Runs pytest in a user's folder, whose own conftest and tests must stay out of it."""
    home = tmp_path / "user"
    home.mkdir()
    (home / "spy.py").write_text(SPY)
    (home / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--source')")
    (home / "test_own.py").write_text("def test_own(): assert False")
    (home / "schemas.py").write_text("raise SystemExit('the wrong module')")

    def invoke(*arguments, **env):
        done = run(
            "-p",
            "checks.plugin",
            "-p",
            "spy",
            "--json=report.json",
            *arguments,
            module="pytest",
            cwd=home,
            env=env,
        )
        report = checks.load_report(home / "report.json") if (home / "report.json").exists() else None
        return done, report

    invoke.home = home
    return invoke


def test_xdist_reads_each_part_once_and_finds_what_the_command_finds(audit, bench, draft):
    row = plant(draft, "mirrored-conformer").row
    for name in ("wrong-offset-rotation", "explicit-hydrogen"):
        plant(draft, name)
    release = bench.write(draft)
    done, report = audit(
        "-n", "2", "-rs", f"--source={release.folder}", f"--card={release.card}", "--junitxml=j.xml"
    )
    assert done.returncode == 1
    assert f"chirality row {row} conformer" in done.stdout
    assert "skipped: no rMD17 reference was named" in done.stdout
    reads = (audit.home / "reads.log").read_text().splitlines()
    assert len(reads) == len(set(reads)) > 6

    expected = checks.audit(release.folder, card=release.card)
    assert [replace(c, measurements={}) for c in report.checks] == [
        replace(c, measurements={}) for c in expected.checks
    ]
    junit = ElementTree.parse(audit.home / "j.xml")
    failures = {
        case.get("name").split("[")[0] for case in junit.iter("testcase") if case.find("failure") is not None
    }
    assert failures == {"chirality.cip", "rotation.offsets", "rotation.counts"}
    assert junit.find(".//property") is None


def test_k_selects_checks_even_those_judged_at_the_end(plugin, bench, draft):
    for name in ("explicit-hydrogen", "mirrored-conformer"):
        plant(draft, name)
    release = bench.write(draft)
    selection = "-k", "rotation.counts or rigid"
    assert plugin(f"--source={release.folder}", *flags(release), *selection, "--json=report.json")[0] == 1
    report = checks.load_report("report.json")
    ran = {result.id: result.status for result in report.checks if result.status != "skipped"}
    assert ran == {"chirality.rigid": "passed", "rotation.counts": "failed"}


def test_a_dead_worker_fails_the_run(audit, sample):
    done, report = audit("-n", "1", f"--source={sample.folder}", *flags(sample), DIE_IN="traj_frames")
    assert done.returncode == 2
    assert report.verdict == "incomplete"
    assert report["traj_frames.rmd17"].status == "not_run"
    assert (audit.home / "reads.log").read_text().count("traj_frames") == 1


def test_what_could_not_be_examined_is_a_skip_with_exit_2(plugin, sample):
    configs = "--config=rotation", "--config=traj_energies"
    code, output = plugin("-rs", f"--source={sample.folder / 'traj_energies'}", "--card=none", *configs)
    assert code == 2
    assert "not_run: the source has no rotation" in output


def test_a_source_cannot_steer_its_own_audit_and_is_not_written_to(plugin, bench, draft):
    plant(draft, "float32-energies")
    release = bench.write(draft)
    (release.folder / "pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
    before = set(release.folder.rglob("*"))
    assert plugin("--source", release.folder, "--card=none", "--config=traj_energies")[0] == 1
    assert set(release.folder.rglob("*")) == before


def test_a_named_test_file_is_refused_not_ignored(plugin, sample, tmp_path):
    (tmp_path / "test_own.py").write_text("def test_own(): pass")
    code, output = plugin(f"--source={sample.folder}", "test_own.py", "--json=report.json")
    assert code == 2
    assert "run test_own.py in a pytest call" in output
    assert not (tmp_path / "report.json").exists()


def test_a_source_without_data_exits_2(plugin, tmp_path):
    code, output = plugin("--source=nowhere", "--json=report.json")
    assert code == 2
    assert "no file or folder 'nowhere'" in output
    assert not (tmp_path / "report.json").exists()


def test_the_plugin_has_no_entry_point(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import sys, json\ndef test_own(): print(json.dumps('checks' in sys.modules))"
    )
    assert json.dumps(False) in run("-qs", module="pytest", cwd=tmp_path).stdout


def test_audit_source_adds_the_audit_to_a_users_own_tests(bench, draft, tmp_path):
    plant(draft, "wrong-offset-rotation")
    release = bench.write(draft)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_own.py").write_text("def test_own(): pass")
    options = f"-p checks.plugin --card={release.card} --config=rotation"
    (tmp_path / "pytest.ini").write_text(
        f"[pytest]\naddopts = {options}\naudit_source = {release.folder.name}"
    )
    done = run("-v", ".", module="pytest", cwd=tmp_path / "tests")
    assert done.returncode == 1
    assert "test_own PASSED" in done.stdout
    assert "rotation::offsets[all] FAILED" in done.stdout
    assert "chirality::cip[part0]" not in done.stdout
    alone = run("test_own.py", module="pytest", cwd=tmp_path / "tests")
    assert alone.returncode == 0
    assert "1 passed" in alone.stdout
