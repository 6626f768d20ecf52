"""`checks.judge_conformers`, which takes RDKit molecules."""

import io

import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import checks
from schemas import CannotRun
from tests.builders.molecules import audit_molecules, drawn, embedded, placed

SOUND, TORN = embedded("Cc1ccc[nH]1", hydrogens=False), placed("CO", (0, 0, 1), (0, 0, 4))


def test_the_lines_are_those_of_the_same_molecules_in_a_file(tmp_path):
    molecules = [SOUND, TORN, drawn("CC(C)C"), embedded("C[N+](=O)[O-]"), SOUND]
    audit_molecules(tmp_path, *molecules, table=tmp_path / "table.parquet")
    lines, of_file = checks.judge_conformers(iter(molecules)), pq.read_table(tmp_path / "table.parquet")
    assert lines["verdict"].to_pylist() == ["pass", "fail", "fail", "pass", "pass"]
    assert lines.schema == of_file.schema
    assert lines.drop(["file"]).to_pylist() == of_file.drop(["file"]).to_pylist()


def test_each_conformer_has_a_line_in_order_and_what_has_none_fails(monkeypatch):
    monkeypatch.setattr("checks.auditing.molecules.MOLECULES_AT_A_TIME", 3)
    several, bare = Chem.Mol(TORN), Chem.MolFromSmiles("CCO")
    several.GetConformer().SetId(7)
    several.AddConformer(placed("CO", (0, 0, 1), (0, 0, 2.4)).GetConformer(), assignId=True)
    several.SetProp("_Name", "two\nlines")
    bare.SetProp("_Name", "bare")
    lines = checks.judge_conformers([None, several, bare, SOUND, None])
    assert [list(line.values()) for line in lines.select(range(1, 6)).to_pylist()] == [
        [0, None, None, "fail", "no-conformers"],
        [1, 0, "two\nlines", "fail", "bond-length"],
        [1, 1, "two\nlines", "pass", ""],
        [2, None, "bare", "fail", "no-conformers"],
        [3, 0, None, "pass", ""],
        [4, None, None, "fail", "no-conformers"],
    ]


def test_a_molecule_that_rdkit_cannot_write_soundly_fails_and_is_left_as_it_was():
    no_hydrogen = Chem.MolFromSmiles("Cc1cccn1", sanitize=False)
    no_hydrogen.AddConformer(embedded("CC1CCCN1", hydrogens=False).GetConformer())
    lost = placed("CO", (0, 0, 1), (0, 0, float("nan")))
    before = no_hydrogen.ToBinary()
    lines = checks.judge_conformers([no_hydrogen, lost]).to_pylist()
    assert "valence" in lines[0]["codes"]
    assert lines[1]["codes"] == "bad-number"
    assert no_hydrogen.ToBinary() == before


@pytest.mark.parametrize(("molecules", "verdicts"), [([], []), ([None], ["fail"]), (SOUND, ["pass"])])
def test_a_list_may_be_empty_or_one_molecule(molecules, verdicts):
    assert checks.judge_conformers(molecules)["verdict"].to_pylist() == verdicts


def test_a_name_that_is_not_utf8_does_not_spoil_its_molecule():
    record = f"café{Chem.MolToMolBlock(SOUND)}$$$$\n".encode("latin-1")
    lines = checks.judge_conformers(Chem.ForwardSDMolSupplier(io.BytesIO(record)))
    assert lines["verdict"].to_pylist() == ["pass"]


def test_text_is_refused():
    with pytest.raises(TypeError, match="takes RDKit molecules, not str"):
        checks.judge_conformers([Chem.MolToMolBlock(SOUND)])


@pytest.mark.parametrize(
    "given", [SOUND, [SOUND], Chem.MolToMolBlock(SOUND), [Chem.MolToMolBlock(SOUND)]], ids=range(4)
)
def test_audit_conformers_points_here(given):
    with pytest.raises(CannotRun, match=r"give molecules to checks\.judge_conformers"):
        checks.audit_conformers(given)


def test_conformers_that_share_an_id_are_each_judged():
    molecule = placed("CO", (0, 0, 1), (0, 0, 2.4))
    molecule.AddConformer(TORN.GetConformer())
    assert checks.judge_conformers([molecule])["verdict"].to_pylist() == ["pass", "fail"]


def test_a_molecule_may_lie_far_from_the_origin():
    molecule = placed("CO", (-12345, -12345, 1), (-12345, -12345, 2.4))
    assert checks.judge_conformers([molecule])["verdict"].to_pylist() == ["pass"]
