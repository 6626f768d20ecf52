import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from checks.cli.cache import cache
from schemas.dataset import LAST_FLOAT32_REVISION as OLD
from tests.cache.layouts import NEW, STALE, download, put, state
from threedcs_common.errors import CannotRun

APP = typer.Typer()
APP.command()(cache)


def run(*arguments, answer=None):
    return CliRunner().invoke(APP, list(map(str, arguments)), input=answer, catch_exceptions=False)


def test_the_exit_code_says_whether_a_float32_copy_exists(clean):
    assert run().exit_code == 0
    assert "There is no Hugging Face cache" in run().output
    download(revision=NEW)
    assert run().exit_code == 0
    assert run().output.endswith("1 copy of traj_energies: 1 float64.\n")
    download()
    assert run().exit_code == 1
    assert "remedy  run `3dcs-check cache --fix`" in run().output


def test_a_copy_that_stays_damaged_ends_in_exit_2_even_after_a_fix(clean):
    download()
    download(revision=NEW).write_bytes(b"PAR1")
    result = run("--fix", "--yes")
    assert result.exit_code == 2
    assert result.output.endswith("1 unreadable. A float32 copy cannot be ruled out.\n")


def test_pickles_are_named_and_counted_but_never_loaded(clean):
    for number in range(12):
        put(clean.work / f"model{number}.pt", b"\x80\x02cos\nmkdir\n(Vloaded\ntR.")
    result = run(".", "--json", "report.json")
    assert result.exit_code == 0
    assert not Path("loaded").exists()
    assert f"not opened  {clean.work / 'model0.pt'}\n" in result.output
    assert "2 more, which --json lists" in result.output
    assert "Not opened: 12 files" in result.output
    assert len(json.loads(Path("report.json").read_text())["unopened"]) == 12


def test_the_json_report(clean):
    link = download()
    run("--json", "out/report.json")
    report = json.loads(Path("out/report.json").read_text())
    (copy,) = report["copies"]
    assert report["format"] == 1
    assert {name: copy[name] for name in ("path", "links", "form", "status", "revision")} == {
        "path": str(link.resolve()),
        "links": [str(link)],
        "form": "hub-blob",
        "status": "float32",
        "revision": OLD,
    }
    assert "--fix" in copy["remedy"]


@pytest.mark.parametrize("answer", ["\n", "yes please\n"])
def test_fix_shows_its_plan_and_takes_only_yes_for_an_answer(clean, answer):
    link = download()
    before = state(clean.home)
    result = run("--fix", answer=answer)
    assert f"--fix will remove:\n  {link}\n  {link.resolve()}\nRemove them?" in result.output
    assert result.exit_code == 1
    assert state(clean.home) == before


@pytest.mark.parametrize(("flags", "answer"), [([], "Y\n"), (["--yes"], None)])
def test_fix_reports_what_is_left(clean, flags, answer):
    link = download()
    removed = [str(link), str(link.resolve())]
    assert run("--fix", "--json", "report.json", *flags, answer=answer).exit_code == 0
    report = json.loads(Path("report.json").read_text())
    assert report["copies"] == []
    assert report["removed"] == removed


def test_fix_fails_while_a_saved_copy_remains(used):
    result = run("--fix", "--yes")
    assert result.exit_code == 1
    assert result.output.endswith("2 float32, 2 float64.\n")
    assert "--fix may remove none of these" in run("--fix", "--yes").output


def test_a_file_that_cannot_be_removed_is_named(clean, monkeypatch):
    link = download()

    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "unlink", refuse)
    result = run("--fix", "--yes")
    assert result.exit_code == 1
    assert result.stderr == f"cannot remove {link}: Permission denied\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fix"], "got no answer.*add --yes"),
        (["--yes"], "--yes only answers"),
        (["nowhere", "--fix", "--yes"], "cannot scan 'nowhere': No such file"),
        ([os.devnull], "cannot scan .*Not a directory"),
        (["", "--fix", "--yes"], "cannot scan ''"),
        ([".", "--json", "mine.parquet"], "would overwrite mine.parquet"),
    ],
)
def test_wrong_use_changes_nothing(clean, arguments, message):
    download()
    put(clean.work / "mine.parquet", STALE)
    before = state(clean.home)
    with pytest.raises(CannotRun, match=message):
        run(*arguments)
    assert state(clean.home) == before


def test_a_path_stays_text(clean):
    put(clean.work / "[red]\x1b[2J\nfloat64" / "x", STALE)
    output = run(clean.work).output
    assert "\x1b" not in output
    assert "[red]\\x1b[2J\\nfloat64/x" in output


def test_the_real_command_scans_without_the_heavy_libraries(clean):
    download()
    command = [sys.executable, "-X", "importtime", "-m", "checks", "cache"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1
    assert done.stdout.endswith("1 float32.\n")
    assert imported & {"pyarrow", "rdkit", "numba", "pandera", "huggingface_hub"} == {"pyarrow"}
