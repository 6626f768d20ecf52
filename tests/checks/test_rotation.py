import numpy as np
import pytest
from rdkit import Chem

from checks.sample import recipes
from tests.faults.block_edits import with_loose_hydrogen
from tests.helpers import found


def long_row(draft):
    return next((index, row) for index, row in enumerate(draft.rows["rotation"]) if row["n_conformers"] > 8)


def wrapped(angle):
    return (angle + 180) % 360 - 180


def test_both_ends_of_the_range_pass(bench, draft):
    draft.rows["rotation"][0]["torsion_deg"][0], draft.rows["rotation"][1]["torsion_deg"][0] = 180.0, -180.0
    assert bench.check(draft, "rotation.schema").status == "passed"


@pytest.mark.parametrize(
    ("edit", "warns"),
    [
        (lambda angles: [wrapped(100 - angle) for angle in angles], False),
        (lambda angles: [wrapped(angles[0] + 69.5), *angles[1:]], False),
        (lambda angles: [wrapped(angles[0] + 70.5), *angles[1:]], True),
        (lambda angles: np.radians(angles).tolist(), True),
    ],
    ids=["other sign and origin", "34.75 degrees either side", "35.25 degrees either side", "radians"],
)
def test_torsions_up_to_sign_and_a_constant(bench, draft, edit, warns):
    index, row = long_row(draft)
    row["torsion_deg"] = edit(row["torsion_deg"])
    assert found(bench.check(draft, "rotation.torsions")) == [("not-followed", index)] * warns


@pytest.mark.parametrize(("conformer", "turn"), [(0, 180), (3, 120), (3, -75)])
def test_a_stray_conformer_is_named_with_its_distance_from_the_rest(bench, draft, conformer, turn):
    index, row = long_row(draft)
    row["torsion_deg"][conformer] = wrapped(row["torsion_deg"][conformer] + turn)
    (finding,) = bench.check(draft, "rotation.torsions").findings
    count = row["n_conformers"]
    assert (finding.row, finding.conformer) == (index, conformer)
    assert finding.message.endswith(
        f"is {abs(turn)}.0° from where torsion_deg puts it; "
        f"{count - 1} of the {count} conformers are within 35°"
    )


def test_shuffled_angles_blame_no_conformer(bench, draft):
    _, row = long_row(draft)
    np.random.default_rng(0).shuffle(row["torsion_deg"])
    (finding,) = bench.check(draft, "rotation.torsions").findings
    assert (finding.conformer, finding.message.split(":")[0]) == (
        None,
        "no inter-ring dihedral follows torsion_deg",
    )


def test_angles_in_radians_are_named(bench, draft):
    for row in draft.rows["rotation"]:
        row["torsion_deg"] = np.radians(row["torsion_deg"]).tolist()
    result = bench.check(draft, "rotation.torsions")
    assert [finding.code for finding in result.findings if finding.level == "error"] == ["widespread"]
    assert all("radians" in finding.message for finding in result.findings)
    assert result.notes == ("Convert torsion_deg from radians to degrees.",)


@pytest.mark.parametrize(
    ("negated", "file"),
    [(slice(0), None), (slice(None), None), (slice(0, None, 2), None), (slice(16), 0), (slice(16, 32), 1)],
    ids=["no row", "all rows", "every other row", "the first file", "the second file"],
)
def test_a_file_with_the_other_sign_warns(bench, draft, negated, file):
    for row in draft.rows["rotation"][negated]:
        row["torsion_deg"] = [-angle for angle in row["torsion_deg"]]
    result = bench.check(draft, "rotation.torsions")
    expected = [] if file is None else [("sign-differs", f"rotation/train-0000{file}-of-00003.parquet")]
    assert [(finding.code, finding.file) for finding in result.findings] == expected
    share = len(draft.rows["rotation"][negated]) / len(draft.rows["rotation"])
    assert result.measurements["share_negative_sign"] == pytest.approx(share, abs=0.1)
    assert result.measurements["share_positive_sign"] == pytest.approx(1 - share, abs=0.1)


def test_every_inter_ring_bond_is_tried(bench, draft):
    row = recipes.scan_row(
        "0-R0B0G0_0-R0B0G0_0_0", "c1ccccc1-c1ccc(cc1)-c1ccccn1", 8, np.random.default_rng(0)
    )
    molecules = map(Chem.MolFromMolBlock, row["mol_blocks"])
    backwards = []
    for molecule in molecules:
        editable = Chem.RWMol(molecule)
        first, second = molecule.GetSubstructMatch(recipes.INTER_RING)[1:3]
        editable.RemoveBond(first, second)
        editable.AddBond(first, second, Chem.BondType.SINGLE)  # Now the scanned bond comes last.
        backwards.append(Chem.MolToMolBlock(editable))
    draft.rows["rotation"][0] |= row | {"mol_blocks": backwards}
    result = bench.check(draft, "rotation.torsions")
    assert (result.status, result.measurements["share_on_grid"]) == ("passed", 1)


def test_a_molecule_that_is_no_biaryl_warns(bench, draft):
    row = next(row for row in draft.rows["chirality"] if row["n_conformers"] > 1)
    draft.rows["rotation"][0] |= {"mol_blocks": row["mol_blocks"], "torsion_deg": [0.0] * row["n_conformers"]}
    assert found(bench.check(draft, "rotation.torsions")) == [("no-inter-ring-bond", 0)]


def test_a_loose_hydrogen_as_in_the_real_release_only_warns(bench, draft):
    index, row = long_row(draft)
    molecule = Chem.MolFromMolBlock(with_loose_hydrogen(row["mol_blocks"][0]), removeHs=False)
    last = molecule.GetNumAtoms() - 1
    row["mol_blocks"][0] = Chem.MolToMolBlock(Chem.RenumberAtoms(molecule, [last, *range(last)]))
    report = bench.audit(draft, "rotation", card="none")
    assert (report.verdict, report["rotation.torsions"].status) == ("pass", "passed")
    assert sorted(found(report["rotation.molblocks"])) == [
        ("bonds-differ", index),
        ("explicit-hydrogen", index),
    ]
    assert report["rotation.counts"].measurements["figures"]["blocks_with_hydrogen"] == 1


def test_a_repeated_conformer_and_a_2d_header_warn(bench, draft):
    index, row = long_row(draft)
    row["mol_blocks"][5] = row["mol_blocks"][2]
    row["mol_blocks"][7] = row["mol_blocks"][7].replace("3D", "2D")
    result = bench.check(draft, "rotation.molblocks")
    assert [(f.level, f.code, f.row, f.conformer) for f in result.findings] == [
        ("warning", "same-coordinates", index, 5),
        ("warning", "declared-2d", index, 7),
    ]
    assert "conformer 2" in result.findings[0].message


def test_global_offsets_are_recognised_once_a_shard(bench, draft):
    total = 0
    for row in draft.rows["rotation"]:
        row["offset"], total = total, total + row["n_conformers"]
    assert found(bench.check(draft, "rotation.offsets")) == [
        ("global-offsets", row) for row in range(3, 48, 3)
    ]


def test_a_key_of_another_shape_only_warns(bench, draft):
    draft.rows["rotation"][7]["key"] = "biphenyl"
    result = bench.check(draft, "rotation.key")
    assert (result.status, found(result)) == ("warned", [("unusual", 7)])
