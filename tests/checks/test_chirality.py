import re
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

from checks.sample import recipes
from checks.sample.faults import coordinates, mirrored, with_coordinates
from molblocks import cip, rmsd
from schemas.keys import chirality_key
from tests.faults.block_edits import overwritten
from tests.helpers import failed, found
from tests.shared_data import shared


def with_rows(draft, rows):
    draft.rows = {"chirality": rows}
    draft.recount("chirality")
    draft.settle_card()
    return draft


def one_row(draft, smiles, stereo=None):
    """A draft of one conformer of the SMILES as written."""
    molecule = recipes.embedded(Chem.MolFromSmiles(smiles), np.random.default_rng(3))
    row = {"key": f"CHEMBL1::en0_{stereo or 'achiral'}", "mol_id": "CHEMBL1", "en_id": "0"}
    return with_rows(draft, [row | {"mol_blocks": [Chem.MolToMolBlock(molecule)]}]).rows["chirality"][0]


@pytest.mark.parametrize(
    ("smiles", "stereo", "status", "codes"),
    [
        ("N[C@@H](C)C(=O)O", "A1:S", "passed", []),
        ("N[C@@H](C)C(=O)O", "A1:R", "failed", ["opposite-label"]),
        ("N[C@@H](C)C(=O)O", "A1:S;A2:R", "failed", ["not-a-centre"]),
        ("N[C@@H](C)C(=O)O", "A1:S;A3:R", "failed", ["not-a-centre"]),
        ("N[C@@H](C)C(=O)O", "A1:S;A13:R", "failed", ["no-such-atom"]),
        ("N[C@@H](C)C(=O)O", None, "warned", ["omitted-centre"]),
        ("CN(CC)CCC", "A1:R", "warned", ["pyramidal-centre"]),
        ("C[As](CC)CCC", "A1:R", "warned", ["pyramidal-centre"]),
        ("COP(=O)([O-])OCC", "A2:R", "warned", ["resonant-centre"]),
        ("COP(=O)([O-])OCC", "A2:S", "warned", ["resonant-centre"]),
        ("COP(=O)([O-])OCC", None, "passed", []),
        ("COP(=O)([O-])OC", "A2:R", "failed", ["not-a-centre"]),
        ("CS(=O)[O-]", "A1:R", "warned", ["resonant-centre"]),
        ("C[S@](=O)CC", "A1:S", "passed", []),
        ("C[S@](=O)CC", "A1:R", "failed", ["legacy-labels"]),
        ("C[C@H]1CC[C@@H](C)CC1", "A1:S;A4:S", "passed", []),
        ("C/C=C/[C@H](C)/C=C\\C", "A3:S", "passed", []),
        ("N[C@@H](C)C(=O)[O-].[Na+].O.[Fe]", "A1:S", "passed", []),
        ("N[C@@H](C)C[CH2]", "A1:S", "passed", []),
    ],
)
def test_labels(bench, draft, smiles, stereo, status, codes):
    one_row(draft, smiles, stereo)
    result = bench.check(draft, "chirality.cip")
    assert result.status == status
    assert [finding.code for finding in result.findings] == codes
    assert result.examined == 1


def test_a_fused_cage_and_a_listed_phosphate_pass_and_the_cages_mirror_image_fails(bench, draft):
    rows = pq.read_table(shared("real/odd") / "chirality").to_pylist()
    report = bench.audit(with_rows(draft, rows), "chirality", card="none")
    assert report.exit_code == 0
    assert found(report["chirality.cip"]) == [("resonant-centre", 1)]
    rows[0]["mol_blocks"] = list(map(mirrored, rows[0]["mol_blocks"]))
    assert bench.audit(draft, "chirality", card="none").exit_code == 1


def test_an_amine_salt_whose_perceived_nitrogen_lacks_its_charge_passes_only_with_its_own_labels(
    bench, draft
):
    blocks = one_row(draft, "[NH3+][C@@H](C)C(=O)O", "A1:S")["mol_blocks"]
    blocks[0] = re.sub(r"M  CHG.*\n", "", blocks[0])
    report = bench.audit(draft, "chirality")
    assert found(report["chirality.geometry"]) == [("valence", 0)]
    assert report["chirality.cip"].status == "passed"
    blocks[0] = mirrored(blocks[0])
    assert found(bench.check(draft, "chirality.cip")) == [("unlabelled", 0)]


@pytest.mark.parametrize("check", ["chirality.rmsd", "chirality.noise"])
def test_a_row_of_one_conformer_is_not_counted_as_examined(bench, draft, check):
    result = bench.check(draft, check)
    assert result.examined == sum(row["n_conformers"] > 1 for row in draft.rows["chirality"])
    assert result.unexamined == 0


def test_a_release_with_nothing_to_compare_skips_those_checks_and_passes(bench, draft):
    one_row(draft, "N[C@@H](C)C(=O)O", "A1:S")
    report = bench.audit(draft, "chirality")
    assert report.exit_code == 0
    assert {report[f"chirality.{name}"].status for name in ("parents", "rmsd", "noise")} == {"skipped"}


def test_one_mirrored_conformer_is_not_excused_by_the_legacy_labeller(bench, draft):
    blocks = one_row(draft, "C[S@](=O)CC", "A1:S")["mol_blocks"]
    blocks.append(mirrored(blocks[0]))
    (finding,) = bench.check(draft, "chirality.cip").findings
    assert finding.level == "error"
    assert finding.conformer == 1
    assert finding.depiction.atoms == (1,)


def test_one_labeller_holds_for_the_whole_release(bench, draft):
    sulfoxides = [row for row in draft.rows["chirality"] if " S " in row["mol_blocks"][0]]
    for done, row in enumerate(sulfoxides, 1):
        row["key"] = row["key"][:-1] + {"R": "S", "S": "R"}[row["key"][-1]]
        result = bench.check(draft, "chirality.cip")
        assert result.errors == done
        assert {finding.code for finding in result.findings} == {"legacy-labels"}
        assert not result.notes
    # The legacy labeller finds no centres in this parent's ring.
    draft.rows["chirality"] = [row for row in draft.rows["chirality"] if row["mol_id"] != "CHEMBL900000009"]
    assert 'set cip = "legacy"' in bench.check(draft, "chirality.cip").notes[0]


def test_a_wrong_key_is_told_from_a_mirrored_conformer(bench, draft):
    row = next(row for row in draft.rows["chirality"] if row["n_conformers"] > 2 and ";" not in row["key"])
    for mirror, suspect in ((slice(1), "conformer"), (slice(1, None), "key")):
        row["mol_blocks"][mirror] = map(mirrored, row["mol_blocks"][mirror])
        result = bench.check(draft, "chirality.cip")
        assert [(c.code, c.suspect, c.findings, c.rows) for c in result.by_cause] == [
            ("opposite-label", suspect, result.errors, 1)
        ]


@pytest.mark.parametrize(("volume", "code"), [(0.19, "flat-centre"), (0.21, "opposite-label")])
def test_a_mismatch_only_warns_if_the_centre_is_flat(bench, draft, volume, code):
    blocks = one_row(draft, "F[C@](Cl)(Br)I", "A1:R")["mol_blocks"]
    # Press a tetrahedron towards a square: two opposite bonds rise by an angle, and the other two sink by it.
    angles = np.linspace(0, 0.6, 10_000)
    angle = angles[np.searchsorted(2 * np.cos(angles) ** 2 * np.sin(angles), volume)]
    across, up = 1.8 * np.cos(angle), 1.8 * np.sin(angle)
    xyz = [[across, 0, up], [0, 0, 0], [-across, 0, up], [0, across, -up], [0, -across, -up]]
    blocks[0] = with_coordinates(blocks[0], np.array(xyz))
    blocks.append(mirrored(blocks[0]))
    assert found(bench.check(draft, "chirality.cip")) == [(code, 0)]


def noisy_conformers(draft, smiles, count):
    """Return a row with RDKit's labels, and the noisy conformers that keep them and that lose them."""
    row = one_row(draft, smiles)
    molecule = Chem.MolFromMolBlock(row["mol_blocks"][0], removeHs=False)
    xyz, rng = molecule.GetConformer().GetPositions(), np.random.default_rng(0)
    keeping, losing = [], []
    with cip.pinned_stereo_settings():
        labels = recipes.cip_labels(molecule, xyz)
        for noisy in np.round(rng.normal(xyz, recipes.NOISE, (count, *xyz.shape)), 4):
            blocks = keeping if recipes.cip_labels(molecule, noisy) == labels else losing
            blocks.append(recipes.block_of(molecule, noisy))
    row["key"] = chirality_key("CHEMBL1", 0, labels)
    return row, keeping, losing


@pytest.mark.parametrize(
    "smiles", ["C[C@H]1CO1", "C1CC[C@]2(CO2)NC1=O", "C[C@H]1CC1(C)C", "C[C@H]1CN1", "C[C@H]1CCO1"]
)
def test_every_mirror_image_of_a_centre_in_a_small_ring_fails(bench, draft, smiles):
    row, keeping, _ = noisy_conformers(draft, smiles, 50)
    row["mol_blocks"] = keeping
    assert bench.check(draft, "chirality.cip").status == "passed"
    row["mol_blocks"] = list(map(mirrored, keeping))
    assert found(bench.check(draft, "chirality.cip")) == [("opposite-label", 0)] * len(keeping)


@pytest.mark.parametrize("edit", [str, mirrored])
def test_a_centre_that_rdkit_misreads_from_three_bonds_neither_fails_nor_passes(bench, draft, edit):
    row, _, losing = noisy_conformers(draft, "C1CC[C@]2(CO2)OC1", 200)
    row["mol_blocks"] = list(map(edit, losing))
    result = bench.check(draft, "chirality.cip")
    assert found(result) == [("flat-centre", 0)] * len(losing) != []
    assert result.findings[0].message.endswith("but all four of its neighbours show the opposite")


@pytest.mark.parametrize("obstacle", ["valence", "bound"])
def test_what_rdkit_cannot_label_is_unexamined_until_waived(bench, draft, tmp_path, monkeypatch, obstacle):
    row = one_row(draft, "C[C@H]1CC[C@@H](C)CC1", "A1:S;A4:S")
    if obstacle == "valence":
        row["mol_blocks"][0] = overwritten(row["mol_blocks"][0], 6, 31, "F ")
    else:
        monkeypatch.setattr(cip, "MAX_CIP_ITERATIONS", 1)
    report = bench.audit(draft, only=["chirality.cip"])
    assert report.verdict == "incomplete"
    assert report["chirality.cip"].unexamined == 1
    assert report.exit_code == 2
    waiver = f'check = "chirality.cip"\ncode = "unlabelled"\nkey = "{row["key"]}"\nreason = "known"'
    (tmp_path / "waivers.toml").write_text(f"format = 1\n[[waiver]]\n{waiver}\n")
    assert (
        bench.audit(draft, only=["chirality.cip", "chirality.key"], waivers=tmp_path / "waivers.toml").verdict
        == "pass"
    )


def test_rdkits_global_setting_changes_nothing_and_is_kept(bench, draft):
    one_row(draft, "C[S@](=O)CC", "A1:R")
    before = Chem.GetUseLegacyStereoPerception()
    try:
        results = []
        for legacy in (True, False):
            Chem.SetUseLegacyStereoPerception(legacy)
            results.append(bench.check(draft, "chirality.cip"))
            assert Chem.GetUseLegacyStereoPerception() == legacy
    finally:
        Chem.SetUseLegacyStereoPerception(before)
    assert results[0] == results[1]


def add_conformer_at(row, distance):
    """A uniformly stretched copy, whose RMSD no rotation can lower."""
    block = row["mol_blocks"][0]
    heavy = np.array([line[31] != "H" for line in block.split("\n")[4 : 4 + len(coordinates(block))]])
    xyz = coordinates(block)
    centred = xyz - xyz[heavy].mean(axis=0)
    stretched = xyz + centred * distance / np.sqrt(np.square(centred[heavy]).sum(axis=1).mean())
    row["mol_blocks"].append(with_coordinates(block, stretched))
    pair = np.stack([coordinates(text)[heavy] for text in row["mol_blocks"]])
    assert rmsd.superposed(pair)[0, 1] == pytest.approx(distance, abs=4e-5)


@pytest.mark.parametrize(("distance", "expected"), [(0.3501, []), (0.3499, []), (0.3497, [("too-close", 0)])])
def test_spacing_allows_for_rounding_and_no_more(bench, draft, distance, expected):
    add_conformer_at(one_row(draft, "CCCCCCO"), distance)
    result = bench.check(draft, "chirality.rmsd")
    assert found(result) == expected
    assert result.measurements["least_rmsd"] == pytest.approx(distance, abs=4e-5)


def test_the_convention_is_the_card_files(bench, draft):
    blocks = one_row(draft, "CCc1ccccc1")["mol_blocks"]
    xyz = coordinates(blocks[0])
    xyz[[3, 4, 6, 7]] = xyz[[7, 6, 4, 3]]  # The same shape, with the ring flipped.
    blocks.append(with_coordinates(blocks[0], xyz))
    assert bench.check(draft, "chirality.rmsd").status == "passed"
    draft.card = replace(draft.card, rmsd="symmetric")
    result = bench.check(draft, "chirality.rmsd")
    (finding,) = result.findings
    assert finding.conformer == 1
    stated = re.match(r"it is 0.0000 Å .*\(symmetric; superposed (\S+), raw (\S+)\)", finding.message)
    first, second = (coordinates(block)[:8] for block in blocks)
    expected = recipes._rmsd(first, second), np.sqrt(np.square(first - second).sum() / 8)
    assert stated.groups() == tuple(f"{value:.4f}" for value in expected)
    assert "would hold under the superposed RMSD" in result.notes[0]


def test_a_missing_hydrogen_warns_and_a_molecule_without_any_passes(bench, draft):
    one_row(draft, "FC(Cl)(Br)I")
    assert bench.check(draft, "chirality.hydrogens").status == "passed"
    blocks = one_row(draft, "CCO")["mol_blocks"]
    molecule = Chem.RWMol(Chem.MolFromMolBlock(blocks[0], removeHs=False))
    molecule.RemoveAtom(8)
    molecule.UpdatePropertyCache()
    blocks[0] = Chem.MolToMolBlock(molecule)
    assert found(bench.check(draft, "chirality.hydrogens")) == [("some-implicit", 0)]


def test_the_odd_conformer_is_blamed_even_when_it_comes_first(bench, draft):
    index, row = next((i, row) for i, row in enumerate(draft.rows["chirality"]) if row["n_conformers"] > 2)
    row["mol_blocks"][0] = draft.rows["chirality"][-1]["mol_blocks"][0]
    report = bench.audit(draft, "chirality")
    assert failed(report) == ["chirality.molblocks"]
    assert [(f.code, f.row, f.conformer) for f in report["chirality.molblocks"].findings] == [
        ("atoms-differ", index, 0)
    ]
    assert report["chirality.cip"].unexamined == 1
    assert report["chirality.rmsd"].unexamined == 1


@pytest.mark.parametrize(
    ("sigma", "status"), [(0.06, "warned"), (0.075, "passed"), (0.105, "passed"), (0.12, "warned")]
)
def test_the_noise_is_recovered_from_bond_lengths(bench, draft, sigma, status):
    rng = np.random.default_rng(0)
    for row in draft.rows["chirality"]:
        block, xyz = row["mol_blocks"][0], coordinates(row["mol_blocks"][0])
        row["mol_blocks"] = [with_coordinates(block, rng.normal(xyz, sigma)) for _ in range(20)]
    result = bench.check(draft, "chirality.noise")
    assert result.status == status
    assert result.measurements["sigma"] == pytest.approx(sigma, rel=0.03)
