"""The rules on each atom's own shape, on radicals and on fragments."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem
from scipy.spatial.transform import Rotation

import checks
from tests.builders.distortions import distorted, invert, lift, saturate, set_angle, set_length
from tests.builders.molecules import audit_molecules, codes, embedded, placed, with_positions
from tests.shared_data import shared


def relaxed(smiles):
    molecule = Chem.Mol(embedded(smiles))
    AllChem.MMFFOptimizeMolecule(molecule)
    return molecule


def square_planar(molecule, atoms):
    xyz = molecule.GetConformer().GetPositions()
    for atom, direction in zip(atoms[1:], [(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)], strict=True):
        xyz[atom] = xyz[atoms[0]] + np.linalg.norm(xyz[atom] - xyz[atoms[0]]) * np.array(direction)
    return with_positions(molecule, xyz + 1)


def fold_ring(molecule, _):
    """Turn one ring of naphthalene by 70° about the bond that the two share."""
    molecule = Chem.RemoveHs(molecule)
    atoms = molecule.GetSubstructMatch(Chem.MolFromSmarts("[R2]1[R2]cccc1"))
    xyz, moved = molecule.GetConformer().GetPositions(), list(atoms[2:])
    axis = xyz[atoms[1]] - xyz[atoms[0]]
    turn = Rotation.from_rotvec(70 * axis / np.linalg.norm(axis), degrees=True)
    xyz[moved] = xyz[atoms[0]] + turn.apply(xyz[moved] - xyz[atoms[0]])
    return with_positions(molecule, xyz)


@pytest.mark.parametrize("v3000", [False, True])
@pytest.mark.parametrize(
    ("smiles", "edit", "code"),
    [
        ("N#Cc1ccccc1", ("cC#N", set_angle, 95), "bond-angle"),
        ("N#Cc1ccccc1", ("cC#N", set_angle, 120), "bond-angle"),
        ("CC#CC", ("CC#C", set_angle, 110), "bond-angle"),
        ("CN=[N+]=[N-]", ("N=N=N", set_angle, 120), "bond-angle"),
        ("CCOCC", ("COC", set_angle, 179), "bond-angle"),
        ("CCCCC", ("[CH2]C[CH2]", set_angle, 175), "bond-angle"),
        ("C", ("C([#1])([#1])([#1])[#1]", square_planar), "bond-angle"),
        ("FC(F)(Cl)Cl", ("C(F)(F)(Cl)Cl", square_planar), "not-tetrahedral"),
        ("CCC(C)=O", ("C=O", saturate), "not-tetrahedral"),
        ("Clc1ccccc1", ("Clc(c)c", lift, 90), "not-planar"),
        ("CCC(C)=O", ("O=C(C)C", lift, 55), "not-planar"),
        ("CNC(C)=O", ("O=C(C)N", lift, 55), "not-planar"),
        ("C[N+](=O)[O-]", ("O=N(C)O", lift, 60), "not-planar"),
        ("c1ccc2ccccc2c1", ("c", fold_ring), "not-planar"),
        ("CC(N)C(=O)O", ("[#1]CN", invert), "bond-angle"),
        ("CCO", ("[#1]C[#1]", set_angle, 1), "bond-angle"),
        ("C[SiH3]", ("[#1][Si][#1]", set_angle, 1), "bond-angle"),
        ("O=c1cccc[nH]1", ("[#1][#7]", invert), "bond-angle"),
        ("CCO", ("C[#1]", set_length, 0.72), "bond-length"),
        ("CCO", ("C[#1]", set_length, 1.55), "bond-length"),
    ],
)
def test_an_impossible_atom_is_an_error(tmp_path, smiles, edit, code, v3000):
    sound = relaxed(smiles)
    findings = audit_molecules(tmp_path, sound, distorted(sound, *edit), v3000=v3000)[
        "conformers.geometry"
    ].findings
    assert ("error", code) in [(finding.level, finding.code) for finding in findings]
    assert {finding.row for finding in findings} == {1}


def bent(smiles, degrees, length=1.4):
    turn = np.radians(degrees)
    return placed(smiles, (length, 0, 1), (0, 0, 1), (length * np.cos(turn), length * np.sin(turn), 1))


def pyramid(smiles, angle_sum):
    """The second atom is the apex, and its three angles are equal."""
    radius = np.sin(np.radians(angle_sum / 6)) / np.sin(np.pi / 3)
    turns, height = np.arange(3) * 2 * np.pi / 3, np.sqrt(max(1 - radius**2, 0))
    base = 1.42 * np.column_stack([radius * np.cos(turns), radius * np.sin(turns), [height] * 3]) + 1
    return placed(smiles, base[0], (1, 1, 1), *base[1:])


def cyclohexyne(degrees):
    """The angle is that at either end of the triple bond."""
    first = 0.6 + 1.46 * np.exp(1j * np.radians(180 - degrees))
    half = np.array([0.6, first, 0.76 + 1j * (first.imag + 1.4)])
    points = np.concatenate([half, -half[::-1].conjugate()])
    return placed("C1CCCCC#1", *np.column_stack([points.real, points.imag, np.ones(6)]))


def methanol(edit):
    return lambda value: distorted(relaxed("CO"), *edit, value)


@pytest.mark.parametrize(
    ("build", "sound", "faulty", "words"),
    [
        (lambda x: bent("CC#N", x), 146, 144, "is 144.0°, under 145°"),
        (cyclohexyne, 121, 119, "is 119.0°, under 120°"),
        (lambda x: bent("CCC", x), 144, 146, "is 146.0°, over 145°"),
        (lambda x: bent("COC", x), 154, 156, "is 156.0°, over 155°"),
        (lambda x: bent("CC=C", x), 154, 155.02, "is 155.02°, over 155°"),
        (methanol(("CO[#1]", set_angle)), 76, 74, "under 75°"),
        (methanol(("O[#1]", set_length)), 1.25, 1.27, "1.31 times its usual length, outside 0.75 to 1.30"),
        (methanol(("O[#1]", set_length)), 0.74, 0.72, "0.74 times its usual length"),
        (methanol(("CO", set_length)), 1.76, 1.762, "1.241 times its usual length, outside 0.78 to 1.24"),
        (lambda x: pyramid("CC(C)=C", x), 341, 339, "atom 1 (C) should be planar, but its angles among"),
        (lambda x: pyramid("CC(C)C", x), 354, 356, "sum to 356.0°, over 355°"),
        (lambda x: pyramid("C[NH+](C)C", x), 354, 356, "atom 1 (N) should be tetrahedral"),
    ],
)
def test_each_limit_on_an_atom(tmp_path, build, sound, faulty, words):
    (finding,) = audit_molecules(tmp_path, build(sound), build(faulty))["conformers.geometry"].findings
    assert finding.row == 1
    assert words in finding.message


def with_old_style_charges(molecule):
    """Write each charge of 1 into its atom's line too, as many programs do."""
    lines = Chem.MolToMolBlock(molecule).split("\n")
    for atom in (atom for atom in molecule.GetAtoms() if atom.GetFormalCharge() == 1):
        line = lines[4 + atom.GetIdx()]
        lines[4 + atom.GetIdx()] = f"{line[:36]}  3{line[39:]}"
    return "\n".join(lines)


@pytest.mark.parametrize("write", [Chem.MolToMolBlock, Chem.MolToV3KMolBlock, with_old_style_charges])
@pytest.mark.parametrize(
    ("molecule", "expected"),
    [
        (pyramid("C[C+](C)C", 360), []),
        (pyramid("C[C-](C)C", 360), []),
        (pyramid("C[C](C)C", 360), ["radical"]),
        (pyramid("CN(C)C", 360), []),
        (pyramid("CN(C)C", 325), []),
        (pyramid("C[NH+](C)C", 360), ["not-tetrahedral"]),
        (bent("[SiH3]O[SiH3]", 180, 1.63), []),
        (bent("CN=P", 175, 1.5), []),
        (bent("P=[N+]=P", 140, 1.58), []),
        (bent("C[C+]=C", 180), []),
        (bent("CN=[CH+]", 180), []),
        (bent("CN=[C]", 180), ["radical"]),
        (placed("CN=C=S", (-1.4, 0.1, 1), (0, 0, 1), (1.2, 0, 1), (2.8, 0, 1)), []),
    ],
)
def test_an_atom_is_judged_by_its_charge_and_its_neighbours(tmp_path, molecule, expected, write):
    assert codes(audit_molecules(tmp_path, write(molecule))) == expected


def test_radicals_that_valence_fields_make_are_a_warning(tmp_path):
    pose = Chem.Mol(embedded("CCCCS", hydrogens=False))
    for atom in pose.GetAtoms():
        atom.SetNoImplicit(True)
    pose.UpdatePropertyCache()
    block = Chem.MolToMolBlock(pose)
    report = audit_molecules(tmp_path, block)
    (finding,) = report["conformers.geometry"].findings
    assert "M  RAD" not in block
    assert finding.code == "radical"
    assert "(C) has unpaired electrons (the first of 4 such atoms)" in finding.message
    assert report.exit_code == 0


@pytest.mark.parametrize("v3000", [False, True])
@pytest.mark.parametrize(
    ("smiles", "level"),
    [
        ("CO.CN", "error"),
        ("C[O-].C[NH3+]", "warning"),
        ("CO.OO", "warning"),
        ("CO.C[NH3+]", "warning"),
        ("CO.[CH2-][NH3+]", "error"),
    ],
)
def test_two_uncharged_organic_fragments_fail_and_a_salt_is_kept(tmp_path, smiles, level, v3000):
    molecule = placed(smiles, (0, 0, 1), (1.43, 0, 1), (0, 5, 1), (1.45, 5, 1))
    report = audit_molecules(tmp_path, molecule, v3000=v3000, keep=tmp_path / "kept.sdf")
    (finding,) = report["conformers.geometry"].findings
    assert finding.code == "disconnected"
    assert finding.level == level
    assert bool((tmp_path / "kept.sdf").read_text()) == (level == "warning")


def test_a_drawn_hydrogen_bond_joins_two_molecules(tmp_path):
    dimer = Chem.RWMol(Chem.MolFromSmiles("CO[H].OC", sanitize=False))
    conformer = Chem.Conformer(5)
    conformer.SetPositions(np.array([(-0.4, 1.35, 1), (0, 0, 1), (0.97, 0, 1), (2.85, 0, 1), (3.6, -1.2, 1)]))
    dimer.AddConformer(conformer)
    assert codes(audit_molecules(tmp_path, dimer, v3000=True)) == ["disconnected"]
    dimer.AddBond(2, 3, Chem.BondType.HYDROGEN)
    assert codes(audit_molecules(tmp_path, dimer, v3000=True)) == []
    assert checks.judge_conformers([dimer])["codes"].to_pylist() == [""]
    dimer.GetConformer().SetPositions(conformer.GetPositions() + np.outer([0, 0, 0, 1, 1], [30, 0, 0]))
    assert codes(audit_molecules(tmp_path, dimer, v3000=True)) == ["bond-length"]


def failing_rows(path, folder):
    checks.audit_conformers(path, table=folder / "table.parquet", jobs=1)
    lines = pq.read_table(folder / "table.parquet").to_pylist()
    return {line["row"]: line for line in lines if line["verdict"] == "fail"}


def test_the_flat_centres_of_a_generative_model_fail(tmp_path):
    failing = failing_rows(shared("real/geometries/pocket2mol.sdf.gz"), tmp_path)
    flat = [row for row, line in failing.items() if line["codes"] == "not-tetrahedral"]
    assert flat == [17, 19, 32, 34, 52]
    assert min(failing[row]["not-tetrahedral"] for row in flat) > 355


@pytest.mark.parametrize(("name", "most"), [("mmff94_suite", 2), ("egfr_conformers", 0)])
def test_sound_geometries_pass(tmp_path, name, most):
    assert len(failing_rows(shared(f"real/geometries/{name}.sdf.gz"), tmp_path)) <= most
