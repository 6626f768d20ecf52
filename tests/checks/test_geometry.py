"""Physically possible molecules, duplicates across rows, `widespread` and `--strict`."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import checks
from checks.reports.html import charts_of
from checks.sample.faults import coordinates, mirrored, with_coordinates
from molblocks.cip import Structure, pinned_stereo_settings
from schemas.keys import parse_chirality_key
from tests.builders.trials import release_draft
from tests.faults import plant
from tests.helpers import failed, flags, found, waiver_file
from tests.shared_data import shared


def edit(row, conformer, change):
    xyz = coordinates(row["mol_blocks"][conformer])
    row["mol_blocks"][conformer] = with_coordinates(row["mol_blocks"][conformer], change(xyz))


def codes(report):
    return [(result.id, finding.code) for result in report.checks for finding in result.findings]


@pytest.mark.parametrize(("factor", "unit"), [(1.8897, "Bohr"), (100, "pm"), (0.1, "nm"), (3, None)])
def test_another_unit_is_one_finding_that_names_it(bench, draft, factor, unit):
    edit(draft.rows["rotation"][4], 0, lambda xyz: xyz * factor)
    report = bench.audit(draft, "rotation")
    assert codes(report) == [("rotation.geometry", "scale")]
    (finding,) = report["rotation.geometry"].findings
    assert finding.row == 4
    assert finding.conformer == 0
    assert finding.value == pytest.approx(0.94 * factor, rel=0.05)
    assert finding.message.endswith(f"right in {unit}" if unit else "1.4")


def test_a_torn_bond_names_its_atoms_its_length_and_the_limit(bench, draft):
    def pull(xyz):
        xyz[0] = xyz[1] + 4 * (xyz[0] - xyz[1]) / np.linalg.norm(xyz[0] - xyz[1])
        return xyz

    edit(draft.rows["chirality"][0], 0, pull)
    report = bench.audit(draft, "chirality")
    assert codes(report) == [("chirality.geometry", "bond-length")]
    assert report.verdict == "pass"
    (finding,) = report["chirality.geometry"].findings
    assert finding.message.startswith("the bond of atoms ")
    assert "(C) is 4.00 Å long, 2.63 times the sum of covalent radii, outside 0.35 to 1.60" in finding.message
    assert 0 in finding.depiction.atoms


def test_hydrogens_at_one_point_are_named_in_every_row(bench, draft):
    plant(draft, "hydrogens-at-origin")
    result = bench.check(draft, "chirality.geometry")
    assert {
        finding.row for finding in result.findings if "hydrogens sit at one point" in finding.message
    } == set(range(32))
    assert result.errors == 1
    assert result.findings[0].message == "32 of 32 rows have the warning bond-length"


def test_two_hydrogens_on_one_point_are_found_though_their_bonds_are_sound(bench, draft):
    molecule = Chem.MolFromMolBlock(draft.rows["chirality"][0]["mol_blocks"][0], removeHs=False)
    first, _, second = molecule.GetSubstructMatch(Chem.MolFromSmarts("[#1][#6][#1]"))
    edit(
        draft.rows["chirality"][0],
        0,
        lambda xyz: xyz[np.where(np.arange(len(xyz)) == first, second, range(len(xyz)))],
    )
    assert found(bench.check(draft, "chirality.geometry")) == [("clash", 0)]


def without_bonds(block):
    lines = block.split("\n")
    return "\n".join(
        [*lines[:3], lines[3][:3] + "  0" + lines[3][6:], *lines[4 : 4 + int(lines[3][:3])], "M  END\n"]
    )


def test_a_conformer_without_bonds_is_unexamined_until_waived(bench, draft, tmp_path):
    row = draft.rows["rotation"][3]
    row["mol_blocks"][0] = without_bonds(row["mol_blocks"][0])
    result = bench.check(draft, "rotation.geometry")
    assert found(result) == [("no-bonds", 3)]
    assert result.unexamined == 1
    assert not result.is_complete
    waivers = waiver_file(tmp_path, ("rotation.geometry", "no-bonds", row["key"]))
    assert bench.check(draft, "rotation.geometry", waivers=waivers).is_complete


def test_frames_without_bonds_are_judged_by_their_nearest_atoms(bench, draft):
    frames = draft.rows["traj_frames"]
    for row in frames[1:7]:
        row["mol_block"] = without_bonds(row["mol_block"])
    for row, factor in ((3, 1.8897), (5, np.r_[np.ones(20), 9][:, None]), (8, 0.1)):
        block = frames[row]["mol_block"]
        frames[row]["mol_block"] = with_coordinates(block, coordinates(block) * factor)
    result = bench.check(draft, "traj_frames.geometry")
    assert sorted(found(result)) == [("bond-length", 5), ("scale", 3), ("scale", 8)]
    assert result.is_complete


def test_a_planar_scan_is_valid_and_a_planar_noisy_conformer_is_not(bench, draft):
    drawing = Chem.MolToMolBlock(Chem.MolFromSmiles("c1ccccc1-c1ccccn1")).replace("2D", "3D")
    draft.rows["rotation"][0] |= {
        "mol_blocks": [with_coordinates(drawing, coordinates(drawing) + 0.5)],
        "torsion_deg": [0.0],
    }
    edit(draft.rows["chirality"][0], 0, lambda xyz: xyz * [1, 1, 0] + [0, 0, 0.5])
    draft.recount("rotation")
    assert codes(bench.audit(draft, "chirality", "rotation", card="none")) == [
        ("chirality.molblocks", "flat")
    ]


def test_a_repeated_row_is_found_in_any_order_and_in_another_file(bench, draft):
    rows = draft.rows["rotation"]
    rows[40] |= {name: rows[1][name][::-1] for name in ("mol_blocks", "torsion_deg")}
    (finding,) = bench.check(draft, "rotation.duplicates").findings
    assert finding.row == 40
    assert finding.message == f"it has the atoms and coordinates of row 1 ({rows[1]['key']})"


@pytest.mark.parametrize(
    ("rows", "torn", "is_widespread"), [(48, 24, False), (48, 25, True), (12, 9, False), (12, 10, True)]
)
def test_widespread_takes_over_half_of_the_rows_and_ten(bench, draft, rows, torn, is_widespread):
    del draft.rows["rotation"][rows:]
    draft.files["rotation"] = 1
    for row in draft.rows["rotation"][:torn]:
        for conformer in range(row["n_conformers"]):
            edit(row, conformer, lambda xyz: xyz + 9 * (np.arange(len(xyz)) == 0)[:, None])
    result = bench.check(draft, "rotation.geometry")
    assert [finding.code for finding in result.findings if finding.level == "error"] == [
        "widespread"
    ] * is_widespread
    (torn_bonds,) = (cause for cause in result.by_cause if cause.code == "bond-length")
    assert torn_bonds.rows == torn
    assert torn_bonds.findings == sum(r["n_conformers"] for r in draft.rows["rotation"][:torn])


@pytest.mark.parametrize(
    ("torn", "files"), [(9, []), (16, ["rotation/train-00000-of-00003.parquet"]), (32, [None])]
)
def test_widespread_is_judged_for_each_file_unless_the_config_has_it(bench, draft, torn, files):
    for row in draft.rows["rotation"][:torn]:
        edit(row, 0, lambda xyz: xyz + 9 * (np.arange(len(xyz)) == 0)[:, None])
    findings = bench.check(draft, "rotation.geometry").findings
    assert [finding.file for finding in findings if finding.code == "widespread"] == files


def test_strict_fails_on_a_warning_unless_it_is_waived(bench, draft, tmp_path):
    key = draft.rows["rotation"][plant(draft, "clash").row]["key"]
    lenient, strict = (bench.audit(draft, "rotation", strict=strict) for strict in (False, True))
    assert lenient.exit_code == 0
    assert strict.exit_code == 1
    assert failed(strict) == ["rotation.geometry"]
    codes = ("clash", "bond-angle", "not-planar", "not-tetrahedral")
    waivers = waiver_file(tmp_path, *(("rotation.geometry", code, key) for code in codes))
    assert bench.audit(draft, "rotation", strict=True, waivers=waivers).verdict == "pass"


def test_pytest_has_strict_and_a_test_for_widespread(bench, draft, plugin):
    for name in ("clash", "radians"):
        plant(draft, name)
    release = bench.write(draft)
    _, output = plugin(f"--source={release.folder}", *flags(release), "--config=rotation", "--strict")
    assert "FAILED 3dcs::rotation.geometry[part" in output
    assert "FAILED 3dcs::rotation.torsions[widespread]" in output
    assert "FAILED 3dcs::rotation.geometry[widespread]" not in output


def test_the_margins_show_bond_ratios_and_the_energy_fit(sample):
    charts = {
        chart.title: chart for chart in charts_of(checks.audit(sample.folder, card=sample.card, jobs=1))
    }
    assert sum(charts["Shortest and longest bond of each conformer in rotation"].counts) == 2 * 332
    assert sum(charts["How well the geometries explain the energies in traj_energies"].counts[30:]) == 1


@pytest.fixture
def recipe():
    return release_draft(shared("real/recipe")).copy()


def test_real_molecules_pass_with_warnings_on_torn_salts_and_one_scan(bench, recipe, tmp_path):
    report = bench.audit(recipe, "chirality", "rotation", failures=tmp_path / "all.parquet")
    assert report.verdict == "pass"
    assert set(codes(report)) == {
        ("chirality.geometry", "bond-length"),
        ("rotation.duplicates", "repeated-molecules"),  # Most molecules were scanned with two restraints.
        ("rotation.torsions", "not-followed"),
    }
    assert [round(finding.value) for finding in report["rotation.torsions"].findings] == [101]
    assert len(report["chirality.geometry"].findings) == report["chirality.geometry"].warnings
    for row in {finding.row for finding in report["chirality.geometry"].findings}:
        assert len(Chem.GetMolFrags(Structure(recipe.rows["chirality"][row]["mol_blocks"][0]).molecule)) > 1


def test_real_legacy_keys_pass_only_under_that_labeller(bench, recipe, command):
    for row, key in zip(
        recipe.rows["chirality"], shared("real/recipe/legacy_keys.txt").read_text().split(), strict=True
    ):
        row["key"] = key
    result = bench.check(recipe, "chirality.cip")
    assert result.status == "failed"
    assert 'cip = "legacy"' in result.notes[0]
    assert 'cip = "legacy"' in command("card", bench.write(recipe).folder)[1]
    recipe.card = replace(recipe.card, cip="legacy")
    assert bench.check(recipe, "chirality.cip").errors == 0


def test_every_real_row_whose_labels_change_fails_when_mirrored(bench, recipe, tmp_path):
    changed = set()
    with pinned_stereo_settings():
        for index, row in enumerate(recipe.rows["chirality"]):
            row["mol_blocks"] = list(map(mirrored, row["mol_blocks"]))
            listed, block = dict(parse_chirality_key(row["key"]).centres), row["mol_blocks"][0]
            changed |= {index} if Structure(block).labels(coordinates(block), listed) != listed else set()
    bench.check(recipe, "chirality.cip", failures=tmp_path / "all.parquet")
    errors = pq.read_table(tmp_path / "all.parquet", filters=[("level", "=", "error")])
    assert set(errors["row"].to_pylist()) == changed
    assert len(changed) > 140
