import numpy as np
import pytest
from rdkit import Chem

from checks.sample import recipes
from checks.sample.faults import coordinates, with_coordinates
from tests.builders.trials import release_draft
from tests.faults.block_edits import with_loose_hydrogen
from tests.helpers import flags, found
from tests.shared_data import shared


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
    assert finding.row == index
    assert finding.conformer == conformer
    assert finding.message.endswith(
        f"is {abs(turn)}.0° from where torsion_deg puts it; "
        f"{count - 1} of the {count} conformers are within 35°"
    )


def test_shuffled_angles_blame_no_conformer(bench, draft):
    _, row = long_row(draft)
    np.random.default_rng(0).shuffle(row["torsion_deg"])
    (finding,) = bench.check(draft, "rotation.torsions").findings
    assert finding.conformer is None
    assert finding.message.split(":")[0] == "no inter-ring dihedral follows torsion_deg"


def test_angles_in_radians_are_named(bench, draft):
    for row in draft.rows["rotation"]:
        row["torsion_deg"] = np.radians(row["torsion_deg"]).tolist()
    result = bench.check(draft, "rotation.torsions")
    assert [finding.code for finding in result.findings if finding.level == "error"] == ["widespread"]
    assert all("radians" in one.message for one in result.findings if one.code != "not-the-dihedral")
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
    assert [(one.code, one.file) for one in result.findings if one.code != "not-the-dihedral"] == expected
    share = len(draft.rows["rotation"][negated]) / len(draft.rows["rotation"])
    assert result.measurements["share_negative_sign"] == pytest.approx(share, abs=0.1)
    assert result.measurements["share_positive_sign"] == pytest.approx(1 - share, abs=0.1)


def raise_angles(rows, by):
    for row in rows:
        row["torsion_deg"] = [wrapped(angle + by) for angle in row["torsion_deg"]]


@pytest.mark.parametrize(("by", "files"), [(9.9, 0), (15, 3)])
def test_angles_from_another_zero_warn_of_every_file(bench, draft, by, files):
    raise_angles(draft.rows["rotation"], by)
    result = bench.check(draft, "rotation.torsions")
    assert [(one.level, one.code) for one in result.findings] == [("warning", "not-the-dihedral")] * files


def test_one_file_with_another_zero_fails_the_command_and_the_plugin(bench, draft, plugin):
    raise_angles(draft.rows["rotation"][16:32], 90)
    (finding,) = bench.check(draft, "rotation.torsions").findings
    assert finding.level == "error"
    assert finding.file == "rotation/train-00001-of-00003.parquet"
    assert finding.message.endswith("but in 100% of those of rotation/train-00000-of-00003.parquet")
    release = bench.write(draft)
    code, output = plugin(f"--source={release.folder}", *flags(release), "-k", "rotation.torsions")
    assert code == 1
    assert "1 failed" in output


def test_a_file_of_under_ten_scans_is_too_small_to_judge(bench, draft):
    del draft.rows["rotation"][27:]
    raise_angles(draft.rows["rotation"], 90)
    assert bench.check(draft, "rotation.torsions").status == "passed"


@pytest.mark.parametrize(
    "edit", [np.flip, lambda angles: np.roll(angles, 1), lambda angles: wrapped(angles + 90)]
)
def test_real_scans_with_misaligned_angles_are_not_the_dihedral(bench, edit):
    recipe = release_draft(shared("real/recipe")).copy()
    recipe.files["rotation"] = 1
    for row in recipe.rows["rotation"]:
        row["torsion_deg"] = edit(np.array(row["torsion_deg"])).tolist()
    assert ("not-the-dihedral", None) in found(bench.check(recipe, "rotation.torsions"))


def test_a_lone_conformer_is_not_counted_as_a_scan_but_needs_its_bond(bench, draft):
    rows = draft.rows["rotation"]
    assert bench.check(draft, "rotation.torsions").examined == sum(row["n_conformers"] > 1 for row in rows)
    for row in rows:
        del row["mol_blocks"][1:], row["torsion_deg"][1:]
    assert bench.check(draft, "rotation.torsions").status == "skipped"
    rows[3]["mol_blocks"] = draft.rows["chirality"][0]["mol_blocks"][:1]
    assert found(bench.check(draft, "rotation.torsions")) == [("no-inter-ring-bond", 3)]


def test_repeated_molecules_get_one_warning_with_their_number_and_the_first_pair(bench, draft):
    rows = draft.rows["rotation"]
    for copy, original in ((40, 2), (20, 5), (41, 5)):
        molecule = Chem.MolFromMolBlock(rows[original]["mol_blocks"][0])
        block = Chem.MolToMolBlock(Chem.RenumberAtoms(molecule, list(range(molecule.GetNumAtoms()))[::-1]))
        rows[copy]["mol_blocks"] = [with_coordinates(block, coordinates(block) + copy)]
    (finding,) = bench.check(draft, "rotation.duplicates").findings
    assert finding.code == "repeated-molecules"
    assert finding.message == (
        "3 of 48 rows hold the molecule of an earlier row; "
        f"the first is row 20 ({rows[20]['key']}), which repeats row 5 ({rows[5]['key']})"
    )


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
    assert result.status == "passed"
    assert result.measurements["share_on_grid"] == 1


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
    assert report.verdict == "pass"
    assert report["rotation.torsions"].status == "passed"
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
    assert result.status == "warned"
    assert found(result) == [("unusual", 7)]
