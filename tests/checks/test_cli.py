import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from checks.rules.registry import built_in_checks
from schemas.card import load_card
from tests.builders.trials import sound_draft
from tests.faults import plant
from tests.helpers import flags, run


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def test_a_fault_exits_1_with_every_report_and_the_source_untouched(command, tmp_path, monkeypatch):
    monkeypatch.setattr("checks.sample.draft_sample", sound_draft)
    code, output, _ = command("sample", "release", "--fault", "flipped-label")
    row = int(output.split("at row ")[1].split(",")[0])
    before = snapshot(tmp_path / "release")
    reports = [f"--{kind}=out/report.{kind}" for kind in ("json", "html", "junit", "markdown", "failures")]
    code, output, _ = command(*output.split("3dcs-check ")[-1].split(), *reports)
    assert code == 1
    assert f"chirality row {row} " in output
    assert snapshot(tmp_path / "release") == before
    assert len(list((tmp_path / "out").iterdir())) == 5
    assert pq.read_table(tmp_path / "out/report.failures")["row"].unique().to_pylist() == [row]


def test_the_sample_is_the_same_every_time_and_overwrites_nothing(command, sample, tmp_path):
    assert command("sample", ".")[0] == 0
    for path in sample.folder.rglob("*.parquet"):
        assert (tmp_path / path.relative_to(sample.folder)).read_bytes() == path.read_bytes()
    code, _, errors = command("sample", ".")
    assert code == 2
    assert "not an empty folder" in errors


def test_a_printed_card_fits_its_release_and_agrees_with_the_builders_plan(command, sample, tmp_path):
    (tmp_path / "made.toml").write_text(command("card", sample.folder)[1])
    made, planned = load_card(tmp_path / "made.toml"), load_card(sample.card)
    for config, figures in planned.figures.items():
        assert {name: made.figures[config][name] for name in figures} == figures
    code, output, _ = command(
        "audit", sample.folder, "--card=made.toml", "--only=files.checksum", "--only=*.counts"
    )
    assert code == 0
    assert "PASS  5 passed" in output


def test_no_card_is_made_of_damaged_files(command, bench, draft):
    plant(draft, "lfs-pointer")
    code, output, errors = command("card", bench.write(draft).folder)
    assert code == 1
    assert output == ""
    assert "git lfs pull" in errors


def test_explain(command):
    assert [line.split()[0] for line in command("explain")[1].splitlines()] == list(built_in_checks())
    assert "opposite-label" in command("explain", "chirality.cip")[1]
    assert command("explain", "opposite-label")[1].startswith("chirality.cip")


def test_the_manifest_is_written_only_on_a_pass(command, sample, tmp_path):
    gate = ["gate", sample.folder, *flags(sample), "--config=traj_energies", "--manifest=manifest.json"]
    assert command(*gate)[0] == 2
    assert not (tmp_path / "manifest.json").exists()
    assert command(*gate, "--skip=files.mirror")[0] == 0
    assert json.loads((tmp_path / "manifest.json").read_text())["verdict"] == "pass"
    assert "manifest.json is from an earlier run" in command(*gate)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit"], "name one SOURCE"),
        (["audit", "nowhere"], "no file or folder 'nowhere'"),
        (["audit", "data/hf"], "no file or folder 'data/hf'"),
        (["audit", "."], "holds no parquet or Arrow data"),
        (["audit", ".", "--card", "missing.toml"], "cannot read card file"),
        (["audit", ".", "--json", "."], "it is a folder"),
        (["audit", ".", "--json", "a", "--html", "a"], "both name a"),
        (["audit", ".", "--no-such-flag"], "No such option"),
        (["explain", "chirality.cpi"], "did you mean 'chirality.cip'"),
        (["sample", "new", "--fault", "mirror-conformer"], "did you mean 'mirrored-conformer'"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2_with_its_cause(command, arguments, message):
    code, _, errors = command(*arguments)
    assert code == 2
    assert message in errors


def test_a_crash_is_not_blamed_on_the_data(command, sample, monkeypatch):
    monkeypatch.setattr("checks.engine.running.make_plan", lambda *_: 1 / 0)
    code, _, errors = command("audit", sample.folder)
    assert code == 2
    assert "Traceback" not in errors


def test_a_file_name_that_is_not_utf8_is_read(command, sample, tmp_path):
    folder = tmp_path / "caf\udce9"
    shutil.copytree(sample.folder / "traj_energies", folder)
    assert (
        command("audit", folder, "--card=none", "--json=r.json", "--html=r.html", "--failures=f.parquet")[0]
        == 0
    )


@pytest.mark.parametrize("arguments", [["--help"], ["audit", "--help"], ["cache", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "checks", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not {"rdkit", "numba", "pandera", "pyarrow"} & imported


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    from numba.core.caching import CacheImpl

    from molblocks.jit import kernel

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert kernel(lambda value: value + 1)(1) == 2


def test_a_users_package_of_the_same_name_does_not_hide_ours(sample, tmp_path):
    for own in ("schemas", "checks"):
        (tmp_path / own).mkdir()
        (tmp_path / own / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = shutil.which("3dcs-check", path=Path(sys.executable).parent)
    arguments = [script, "audit", sample.folder, "--only=files.readable", "--jobs=2"]
    done = subprocess.run(
        arguments, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0
    assert done.stderr == ""


def test_a_terminal_without_unicode_gets_escapes():
    done = run("explain", "chirality.rmsd", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert "0.350 \\xc5" in done.stdout


@pytest.mark.parametrize(("is_compiled", "notices"), [(False, 1), (True, 0)])
def test_compiling_is_announced_once(command, sample, monkeypatch, is_compiled, notices):
    monkeypatch.setattr("checks.engine.running.is_compiled", lambda _: is_compiled)
    errors = command("audit", sample.folder, "--card=none", "--config=rotation")[2]
    assert errors.count("Compiling the checks") == notices
