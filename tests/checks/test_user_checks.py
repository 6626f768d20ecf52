"""Checks that users write."""

import importlib
import json
import sys
from functools import partial

import pytest

import checks
from checks.engine.claim import DeclarationError
from checks.rules import user_checks
from schemas import CannotRun
from tests.helpers import failed, found, waiver_file

OWN = """
import checks
from rdkit import Chem

THIOPHENE = Chem.MolFromSmarts("s1cccc1")

@checks.row_check("rotation.no_thiophene", claim="No molecule has a thiophene.")
def no_thiophene(row):
    if row.mols[0].HasSubstructMatch(THIOPHENE):
        return f"it has one, in shard {row['shard']}"

@checks.row_check("traj_energies.short", claim="Trajectories are short.", level="warning")
def short(row):
    return "it is long" if len(row["energies"]) > 100 else None
"""
ID = "rotation.no_thiophene"


@pytest.fixture(autouse=True)
def nothing_declared(monkeypatch):
    monkeypatch.setattr(user_checks, "_declared", {})


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def thiophenes(draft):
    return [("breach", index) for index, row in enumerate(draft.rows["rotation"]) if "-R3B" in row["key"]]


def test_they_are_reported_selected_and_waived_like_ours(sample, draft, own, tmp_path):
    report = checks.audit(sample.folder, card=sample.card, checks=own, jobs=1)
    assert failed(report) == [ID]
    assert found(report[ID]) == thiophenes(draft)
    assert report["traj_energies.short"].status == "warned"
    assert report["traj_energies.short"].warnings == 10

    waivers = waiver_file(tmp_path, *((ID, "breach", finding.key) for finding in report[ID].findings))
    waived = checks.audit(sample.folder, checks=[own], only=[ID], waivers=waivers, jobs=1)
    assert waived.verdict == "pass"
    assert waived[ID].waived == report[ID].errors
    with pytest.raises(CannotRun, match="unknown check id"):
        checks.audit(sample.folder, waivers=waivers)


def test_workers_load_them(sample, draft, own):
    assert found(checks.audit(sample.folder, checks=own, only=[ID], jobs=2)[ID]) == thiophenes(draft)


@pytest.mark.parametrize("is_on_the_path", [True, False])
def test_loading_them_leaves_the_import_path_as_it_was(command, own, monkeypatch, is_on_the_path):
    if is_on_the_path:
        monkeypatch.syspath_prepend(own.parent)
    before = list(sys.path)
    assert command("explain", ID, "--checks", own)[0] == 0
    assert sys.path == before


def test_the_commands_take_them(command, sample, own, tmp_path):
    assert "thiophene" in command("explain", ID, "--checks", own)[1]
    gate = ["gate", sample.folder, "--card", sample.card, "--config=rotation", "--skip=files.mirror"]
    assert command(*gate, "--checks", own, "--html=r.html")[0] == 1
    assert command(*gate, "--checks", own, "--skip", ID, "--manifest=m.json")[0] == 0
    assert ID in json.loads((tmp_path / "m.json").read_text())["checks"]["skipped"]


def test_one_that_the_program_declares_itself_runs_unasked(sample):
    checks.row_check("chirality.never", claim="Never.")(lambda row: "it fails")
    report = checks.audit(sample.folder, card=sample.card, configs=["chirality"], jobs=1)
    assert failed(report) == ["chirality.never"]
    assert report["chirality.never"].errors == 32


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (lambda row: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda row: row["shrad"], "KeyError: 'shrad (the columns are key, shard"),
        (lambda row: False, "it returned False, not a message or None"),
        (lambda row: exit(0), "SystemExit: 0"),
    ],
)
def test_one_that_raises_is_not_run_with_its_last_line(sample, test, cause):
    checks.row_check("rotation.own", claim="")(test)
    report = checks.audit(sample.folder, card=sample.card, configs=["rotation"], jobs=1)
    result = report["rotation.own"]
    assert report.exit_code == 2
    assert result.status == "not_run"
    assert result.unexamined == 48
    assert len(report.problems) == 1
    assert cause in result.reason
    assert report["rotation.molblocks"].status == "passed"


def test_a_row_whose_molecules_cannot_be_read_is_unexamined(bench, draft, own):
    draft.rows["rotation"][1]["mol_blocks"][-1] = "junk"
    result = bench.check(draft, ID, checks=own)
    assert result.examined == 47
    assert result.unexamined == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import checks\nimport no_such_module\n", "own.py, line 2: ModuleNotFoundError"),
        ("def broken(:\n", "SyntaxError"),
        ("raise SystemExit(0)\n", "SystemExit"),
        ("x = 1\n", "declares no check"),
        (OWN.replace(ID, "rotation.key"), "two checks have the id rotation.key"),
        (OWN.replace("traj_energies.short", ID), f"two checks have the id {ID}"),
        (OWN + OWN, f"two checks have the id {ID}"),
        (OWN.replace(ID, "rotaton.own"), "unknown config 'rotaton'; did you mean 'rotation'?"),
        (OWN.replace(ID, "no_thiophene"), "is not CONFIG.name"),
        (None, "there is no file"),
    ],
)
def test_a_file_that_cannot_be_used_is_exit_2(command, sample, tmp_path, text, message):
    if text:
        (tmp_path / "own.py").write_text(text)
    code, _, errors = command("audit", sample.folder, "--checks=own.py")
    assert code == 2
    assert message in errors
    assert not user_checks._declared


@pytest.mark.parametrize(("check_id", "level"), [("files.mine", "error"), ("rotation.mine", "fatal")])
def test_a_wrong_declaration_is_refused(check_id, level):
    with pytest.raises(DeclarationError):
        checks.row_check(check_id, claim="", level=level)


def test_a_row_without_molecules_is_unexamined(bench, draft, own):
    draft.rows["rotation"][0]["mol_blocks"] = []
    result = bench.audit(draft, only=[ID], checks=own)[ID]
    assert result.examined == len(draft.rows["rotation"]) - 1
    assert result.unexamined == 1


def test_an_audit_that_names_a_module_does_not_change_the_next_one(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(user_checks, "_declared", {})
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "always_failing.py").write_text(
        "import checks\nchecks.row_check('rotation.never', claim='It holds.')(lambda row: 'it does not')"
    )
    module = importlib.import_module("always_failing")
    audit = partial(checks.audit, sample.folder, card="none", only=["rotation.never"], jobs=1)
    assert [audit().verdict, audit(checks=[module]).verdict, audit().verdict] == ["fail"] * 3
