"""The chemistry of `3dcs-check conformers`."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from rdkit.Chem import rdMolTransforms
from scipy.spatial.transform import Rotation

import checks
from checks.rules.conformers import duplicates as shape_duplicates
from checks.rules.shared import duplicates
from molblocks import smiles as smiles_module
from molblocks.skeleton import Skeleton
from tests.builders.molecules import audit_molecules, codes, drawn, embedded, placed, with_positions
from tests.helpers import failed, found
from tests.oracles.stereo_smiles import mirror_image, trial
from tests.shared_data import shared


@pytest.fixture
def audit(tmp_path):
    return partial(audit_molecules, tmp_path)


@pytest.mark.parametrize("v3000", [False, True])
def test_sound_molecules_pass_with_nothing_unexamined(audit, v3000):
    sound = [
        embedded("CC(=O)Nc1ccc(O)cc1"),
        embedded("C[C@H](N)C(=O)[O-]", hydrogens=False),
        drawn("c1ccccc1O"),
        drawn("O=C=O"),
        drawn("CCCC"),
        placed("Cl[Pt](Cl)(Cl)Cl", (2.3, 0, 0), (0, 0, 0), (0, 2.3, 0), (-2.3, 0, 0), (0, -2.3, 0)),
        placed("[Fe+2]", (0, 0, 0)),
        placed("[Fe+3]", (0, 0, 0)),
    ]
    report = audit(*sound, v3000=v3000)
    assert report.verdict == "pass"
    assert codes(report) == []
    assert report["conformers.geometry"].examined == len(sound)
    assert report["conformers.smiles"].status == "skipped"


@pytest.mark.parametrize("v3000", [False, True])
@pytest.mark.parametrize(
    ("molecule", "code", "cause"),
    [
        (drawn("CC(=O)Oc1ccccc1C(=O)O", header="2D"), "flat", "its header says 2D"),
        (placed("[Na+].[Cl-]", (0, 0, 1), (0, 0, 3.4)), "disconnected", "it has 2 fragments"),
        (placed("CO.O", (0, 0, 1), (0, 0, 2.4), (0, 0, 9)), "disconnected", "holds atom 2 (O)"),
        (drawn("CC(C)C"), "flat", "atom 1 (C) is tetrahedral"),
        (drawn("CO", hydrogens=True), "flat", "atom 0 (C) is tetrahedral"),
        (drawn("CS(=O)c1ccccc1"), "flat", "atom 1 (S) is pyramidal"),
        (drawn("CP(C)C"), "flat", "atom 1 (P) is pyramidal"),
        (drawn("C1CCOCC1"), "flat", "in a puckered ring"),
        (placed("CCO", *[(0, 0, 0)] * 3), "flat", "share one point"),
        (placed("CCO", *[(1, 2, 3)] * 3), "flat", "share one point"),
        (placed("[Na+].[Cl-]", *[(1, 2, 3)] * 2), "flat", "share one point"),
        (placed("C.C", (0, 0, 1), (0, 0, 2.5)), "no-bonds", "no bonds"),
        (placed("CO", (0, 0, 1), (0, 0, 4)), "bond-length", "3.00 Å"),
        (placed("C*", (0, 0, 1), (0, 0, 2.4)), "not-an-element", ""),
    ],
)
def test_a_fault_is_a_finding_at_its_row(audit, molecule, code, cause, v3000):
    report = audit(embedded("CCO"), molecule, embedded("CCN"), v3000=v3000)
    (finding,) = (finding for check in report.checks for finding in check.findings)
    assert finding.code == code
    assert finding.row == 1
    assert finding.conformer is None
    assert cause in finding.message


@pytest.mark.parametrize(
    ("ion", "distance", "clashes"), [("[Li+]", 1.83, False), ("[Zn+2]", 1.85, False), ("[Li+]", 1.0, True)]
)
def test_a_metal_ion_keeps_only_its_covalent_radius(audit, ion, distance, clashes):
    report = audit(placed(f"C[O-].{ion}", (0, 0, 1), (0, 0, 2.4), (0, 0, 2.4 + distance)))
    assert codes(report) == ["clash"] * clashes + ["disconnected"]


def test_v3000_may_have_dative_bonds_and_a_thousand_atoms_beside_v2000(audit):
    steps = np.arange(1200)
    chain = placed("C" * 1200, *np.column_stack([steps * 1.25, steps % 2 * 0.85, steps * 0 + 1]))
    torn = Chem.Mol(chain)
    torn.GetConformer().SetAtomPosition(1199, (1500.5, 2.2, 1))
    ammine = placed("N->[Cu+]", (0, 0, 1), (0, 0, 3))
    report = audit(embedded("CCO"), chain, embedded("CCN"), ammine, torn)
    assert found(report["conformers.geometry"]) == [("bond-length", 4)]
    assert report["conformers.geometry"].examined == 5
    assert "atoms 1198 (C) and 1199 (C)" in report["conformers.geometry"].findings[0].message


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (lambda text: text.replace("1.000000", "1.0.0000", 1), "bad-number"),
        (lambda text: text.replace("1.000000", "nan", 1), "bad-number"),
        (lambda text: text.replace("1.000000", "1e99", 1), "bad-number"),
        (lambda text: text.replace("M  END\n", ""), "malformed"),
        (lambda text: text.replace("COUNTS 2 1", "COUNTS 3 1"), "malformed"),
        (lambda text: text + text, "text-after-end"),
    ],
)
def test_what_rdkit_would_let_through_in_v3000_is_found(audit, edit, code):
    assert codes(audit(edit(Chem.MolToV3KMolBlock(placed("CO", (0, 0, 1), (0, 0, 2.4)))))) == [code]


@pytest.mark.parametrize("rows_at_a_time", [2, 1000])
def test_a_repeated_structure_names_its_first_row(audit, monkeypatch, rows_at_a_time):
    monkeypatch.setattr(duplicates, "ROWS_AT_A_TIME", rows_at_a_time)
    monkeypatch.setattr("schemas.loading.sd_reader.CHUNK_BYTES", 1000)
    monkeypatch.setattr("schemas.loading.parts.BATCH_BYTES", 4)
    result = audit(*map(embedded, ["CCO", "CCN", "CCS", "CCN", "CCF", "CCO", "CCN"]))["conformers.duplicates"]
    assert [(one.row, one.message.split()[8]) for one in result.findings] == [(3, "1"), (5, "0"), (6, "1")]


@pytest.mark.parametrize(
    ("built", "stated", "code"),
    [
        ("C[C@H](N)C(=O)O", "N[C@@H](C)C(=O)O", None),
        ("C[C@H](N)C(=O)O", "CC(N)C(=O)O", None),
        ("C[C@H](N)C(=O)O", "N[C@H](C)C(=O)O", "other-stereo"),
        ("C[C@H](N)C(=O)O", "N[C@H](C)C(=O)O |&1:1|", None),
        ("C[C@H](N)C(=O)O", "C[C@H]([NH3+])C(=O)[O-]", "other-molecule"),
        ("C[C@H](N)C(=O)O", "C[C@H](N)C(=O)O.Cl", "other-molecule"),
        ("C[C@H](O)[C@H](N)CC", "C[C@H](O)C(N)CC", None),
        ("C[C@H](O)[C@@H](C)O", "C[C@@H](O)[C@H](C)O", None),  # The meso form, written from its other end.
        ("C[C@H](O)[C@@H](C)O", "C[C@H](O)[C@H](C)O", "other-stereo"),
        ("C[C@H]1CC[C@H](O)CC1", "C[C@@H]1CC[C@@H](O)CC1", None),
        ("C[C@H]1CC[C@H](O)CC1", "C[C@H]1CC[C@@H](O)CC1", "other-stereo"),
        ("C[S@](=O)c1ccccc1", "C[S@](=O)c1ccccc1", None),
        ("C[S@](=O)c1ccccc1", "C[S@@](=O)c1ccccc1", "other-stereo"),
        ("C[C@H]1CO1", "C[C@@H]1CO1", "other-stereo"),
        ("C/C=C/CO", "OC/C=C/C", None),
        ("C/C=C/CO", "C/C=C\\CO", "other-stereo"),
        ("C/C=C\\CO", "CC=CCO", None),
        ("CC1=C(O)C=CC=CC=C1", "CC1C(O)=CC=CC=CC=1", None),  # Kekulé forms that RDKit does not call aromatic.
        ("Cc1ccccc1[N+](=O)[O-]", "CC1=CC=CC=C1N(=O)=O", None),
        ("Cc1c[nH]cn1", "Cc1cnc[nH]1", "other-molecule"),
        (
            "C1CCC2CCCCC2C1",
            "C1CCC(C1)C1CCCC1",
            "other-molecule",
        ),  # Colour refinement cannot tell these apart.
        ("CCO", "[2H]C([2H])([2H])CO", None),
        ("CCO", "COC", "other-molecule"),
        ("CNC(N)=[NH2+]", "C[NH+]=C(N)N", None),
        ("Cn1cc[nH+]c1", "C[n+]1cc[nH]c1", None),
        ("Cc1nnn[n-]1", "Cc1nn[n-]n1", None),
        ("CN=[N+]=[N-]", "C[N-][N+]#N", None),
        ("C[S@](=O)c1ccccc1", "C[S@+]([O-])c1ccccc1", None),
        ("C[S@](=O)c1ccccc1", "C[S@@+]([O-])c1ccccc1", "other-stereo"),
        ("C[O-]", "C[O]", "other-molecule"),
        ("C[C@@H](N)C(=O)O", "C[C@H](N)C(=O)O |r|", None),
        ("C[C@@H](O)[C@H](C)N", "C[C@H](O)[C@@H](C)N |&1:1,3|", None),
        ("C[C@H](O)[C@H](C)N", "C[C@H](O)[C@@H](C)N |&1:1,3|", "other-stereo"),
        ("C[C@H](O)[C@H](C)N", "C[C@H](O)[C@@H](C)N |r|", "other-stereo"),
        ("C[C@H](O)[C@H](C)N", "C[C@H](O)[C@@H](C)N |&1:1,o1:3|", None),
        ("C[C@@H](O)[C@H](C)N", "C[C@H](O)[C@@H](C)N |a:1,&1:3|", "other-stereo"),
        ("C/C=C/C=C=C", "C/C=C/C=C=C", None),
        ("CC(C)O", "C[C@H](C)O", None),
    ],
)
def test_a_conformer_is_compared_with_its_smiles(audit, built, stated, code):
    result = audit(embedded(built), embedded(built, hydrogens=False), smiles=[stated] * 2)[
        "conformers.smiles"
    ]
    assert found(result) == ([(code, 0), (code, 1)] if code else [])
    assert result.examined == 2


def test_a_hydrogen_that_defines_a_double_bond_is_followed(audit):
    result = audit(*[embedded("[H]/N=C(/C)CC")] * 2, smiles=["[H]/N=C(/C)CC", "[H]/N=C(\\C)CC"])[
        "conformers.smiles"
    ]
    assert found(result) == [("other-stereo", 1)]


def test_a_mirrored_centre_is_named_by_its_atom_in_the_block(audit):
    molecule = embedded("C[C@H](N)CC")
    (centre,) = molecule.GetSubstructMatch(Chem.MolFromSmarts("[$(CN)]"))
    report = audit(mirror_image(molecule), smiles=["C[C@H](N)CC"])
    assert failed(report) == ["conformers.smiles"]
    assert report["conformers.smiles"].findings[0].message.endswith(f"the centre at atom {centre}")


def test_an_unreadable_smiles_leaves_its_row_unexamined(audit):
    report = audit(*map(embedded, ["CCO", "CCN", "CCS"]), smiles=["C(", "", "CCS"])
    result = report["conformers.smiles"]
    assert found(result) == [("unreadable", 0), ("unreadable", 1)]
    assert result.unexamined == 2
    assert report.verdict == "incomplete"
    assert report.exit_code == 2


@pytest.mark.parametrize(
    ("molecule", "smiles"),
    [
        (placed("FC(Cl)Br", (1.4, 0, 1), (0, 0, 1), (-0.9, 1.5, 1), (-1, -1.7, 1)), "F[C@H](Cl)Br"),
        (placed("FC=CF", (-0.7, 1.1, 1), (0, 0, 1), (1.3, 0, 1), (2, 0, 2.1)), "F/C=C/F"),
        (placed("N=C(F)Cl", (1.3, 0, 1), (0, 0, 1), (-0.7, 1.1, 1), (-0.9, -1.5, 1)), "[H]/N=C(/F)Cl"),
    ],
)
def test_a_configuration_that_the_coordinates_do_not_show_never_passes(audit, molecule, smiles):
    result = audit(molecule, smiles=[smiles])["conformers.smiles"]
    assert found(result) == [("unreadable", 0)]
    assert result.examined == 0
    assert result.unexamined == 1


def test_too_many_symmetries_leave_a_row_unexamined(audit, monkeypatch):
    monkeypatch.setattr(smiles_module, "MAX_SYMMETRIES", 2)
    result = audit(embedded("FC(F)[C@H](O)[C@H](O)C(F)F"), smiles=["FC(F)[C@H](O)[C@@H](O)C(F)F"])[
        "conformers.smiles"
    ]
    assert found(result) == [("unreadable", 0)]
    assert result.examined == 0


def test_real_molecules_pass_and_their_mirror_images_fail():
    tally, wrong = trial(shared("real/molecules/chembl_stereo.csv"), 25, most_atoms=28)
    assert wrong == []
    assert tally["original", None] == 25
    assert tally["mirrored", "other-stereo"] > 15


def test_real_files_of_other_programs_are_read_whole():
    report = checks.audit_conformers(shared("real/molecules"), jobs=1)
    assert report["conformers.molblocks"].examined == 333 + 517 + 101
    assert failed(report) == ["conformers.geometry"]


@pytest.mark.parametrize(
    ("molecule", "smiles", "kind"),
    [
        (embedded("CC=C=CF"), "CC=[C@]=CF", "cumulene"),
        (embedded("CC=C=C=CC"), "C/C=C=C=C/C", "cumulene"),
        (embedded("CCO"), "C[C@H]([2H])O", "isotope"),
        (embedded("CPCC"), "C[P@H]CC", "does not perceive"),
        (embedded("C1=CCCCCC1"), "C1=C/CCCCC/1", "does not perceive"),
        (embedded("CC1CCC2(CC1)CCC(C)CC2"), "C[C@H]1CC[C@]2(CC1)CC[C@H](C)CC2", "does not perceive"),
        (embedded("CC(C)O"), "C[C@H]([13CH3])O", "isotope"),
        (
            placed("F[Pt](Cl)(Br)I", (2, 0, 1), (0, 0, 1), (0, 2.3, 1), (-2.4, 0, 1), (0, -2.6, 1)),
            "F[Pt@SP1](Cl)(Br)I",
            "not tetrahedral",
        ),
    ],
)
def test_stereochemistry_that_is_not_judged_never_passes(audit, molecule, smiles, kind):
    result = audit(molecule, smiles=[smiles])["conformers.smiles"]
    assert found(result) == [("unreadable", 0)]
    assert result.unexamined == 1
    assert kind in result.findings[0].message


def test_symmetric_side_chains_are_not_enumerated(audit, monkeypatch):
    asked, mappings_from = [], Skeleton.mappings_from
    monkeypatch.setattr(Skeleton, "mappings_from", lambda *all: asked.append(all[2]) or mappings_from(*all))
    peptide = "N[C@@H](C(C)C)C(=O)" * 4 + "O"
    result = audit(embedded(peptide), smiles=[peptide.replace("@@", "@", 1)])["conformers.smiles"]
    assert found(result) == [("other-stereo", 0)]
    assert asked == [1]


def test_a_waiver_holds_with_and_without_smiles(audit, command, tmp_path):
    torn = placed("CO", (0, 0, 1), (0, 0, 4))
    for made_with, used_with in ((None, ["CO"]), (["CO"], None)):
        audit(torn, smiles=made_with, failures=tmp_path / "failures.parquet")
        (tmp_path / "waivers.toml").write_text(command("waive", "failures.parquet", "--reason=known")[1])
        assert audit(torn, smiles=used_with, waivers=tmp_path / "waivers.toml").verdict == "pass"


def turned(molecule, seed, shift=0.0):
    """A copy in another pose. `shift` moves its first atom, by that RMSD before superposition."""
    xyz = molecule.GetConformer().GetPositions()
    xyz[0, 0] += shift * len(xyz) ** 0.5
    return with_positions(molecule, Rotation.random(random_state=seed).apply(xyz) + seed)


@pytest.mark.parametrize("chunk_bytes", [3000, 1 << 20])
def test_turned_copies_have_the_same_shape_within_a_run(audit, monkeypatch, chunk_bytes):
    monkeypatch.setattr("schemas.loading.sd_reader.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("schemas.loading.parts.BATCH_BYTES", 4)
    alanine = embedded("C[C@H](N)C(=O)O")
    run = [
        alanine,
        mirror_image(alanine),
        turned(alanine, 1, 0.014),
        *(turned(alanine, n) for n in range(2, 8)),
    ]
    run += [turned(alanine, 8, -0.009), alanine, embedded("CCO"), turned(alanine, 9)]
    result = audit(*run)["conformers.duplicates"]
    assert found(result) == [*(("same-shape", row) for row in range(3, 10)), ("same-structure", 10)]
    assert all("from row 0 of" in finding.message for finding in result.findings[:-1])


def test_a_shape_is_compared_only_within_the_window(audit, monkeypatch):
    monkeypatch.setattr(shape_duplicates, "WINDOW", 2)
    a, b, c = (turned(embedded("CCCO"), 0, shift) for shift in (0, 0.02, -0.02))
    assert found(audit(a, b, c, turned(a, 1), turned(c, 2))["conformers.duplicates"]) == [("same-shape", 4)]


def test_a_turned_copy_in_a_list_names_both_conformers(tmp_path):
    molecule = embedded("CCCO")
    poses = list(map(Chem.MolToMolBlock, [turned(molecule, 0, 0.02), molecule, turned(molecule, 1)]))
    pq.write_table(pa.table({"poses": [poses]}), tmp_path / "a.parquet")
    (finding,) = checks.audit_conformers(tmp_path / "a.parquet", jobs=1)["conformers.duplicates"].findings
    assert finding.conformer == 2
    assert "from conformer 1," in finding.message


def test_a_dative_bond_may_be_written_in_v2000(audit):
    report = audit(Chem.MolToV2KMolBlock(placed("N->[Cu+]", (0, 0, 1), (0, 0, 3))))
    assert codes(report) == []
    assert report["conformers.geometry"].examined == 1


def test_a_hydrogen_bond_is_neither_measured_nor_compared_with_the_smiles(audit):
    molecule = Chem.RWMol(embedded("Oc1ccccc1C=O"))
    chain = molecule.GetSubstructMatch(Chem.MolFromSmarts("[#1]OccC=O"))
    for atoms in (chain[:4], chain[2:]):  # Turn the two groups towards each other.
        rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *atoms, 0)
    molecule.AddBond(chain[0], chain[-1], Chem.BondType.HYDROGEN)
    report = audit(molecule, v3000=True, smiles=["Oc1ccccc1C=O"])
    assert codes(report) == []
    assert report.verdict == "pass"


def zigzag_ring(atoms):
    """Write the block of a ring of carbons. RDKit would take seconds to build a large one."""
    turns, radius = np.arange(atoms) * 2 * np.pi / atoms, 1.26 * atoms / 2 / np.pi
    xyz = np.column_stack([radius * np.cos(turns), radius * np.sin(turns), np.arange(atoms) % 2 * 0.85])
    lines = ["BEGIN CTAB", f"COUNTS {atoms} {atoms} 0 0 0", "BEGIN ATOM"]
    lines += [f"{at + 1} C {x:.3f} {y:.3f} {z:.3f} 0" for at, (x, y, z) in enumerate(xyz)]
    lines += ["END ATOM", "BEGIN BOND", *(f"{at} 1 {at} {at % atoms + 1}" for at in range(1, atoms + 1))]
    table = "".join(f"M  V30 {line}\n" for line in [*lines, "END BOND", "END CTAB"])
    return f"ring\n\n\n  0  0  0  0  0  0  0  0  0  0999 V3000\n{table}M  END\n"


def test_a_ring_system_beyond_the_limit_is_refused_before_rdkit_reads_it(audit, monkeypatch):
    monkeypatch.setattr("molblocks.any_conformer.read_molecule", None)
    (finding,) = audit(zigzag_ring(4000))["conformers.molblocks"].findings
    assert finding.code == "too-large"
    assert "has 4,000 bonds; the limit is 2,000" in finding.message


def test_the_limit_on_rings_is_for_each_ring_system(audit, monkeypatch):
    monkeypatch.setattr("molblocks.any_conformer.MAX_BONDS_IN_RING_SYSTEM", 6)
    molecules = map(embedded, ["CCCCCCCC", "c1ccccc1-c1ccccc1", "c1ccc2ccccc2c1"])
    assert found(audit(*molecules, v3000=True)["conformers.molblocks"]) == [("too-large", 2)]
