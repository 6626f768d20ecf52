"""The rules on bonds, angles, rings, double bonds and contacts."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem, rdMolTransforms
from scipy.spatial.transform import Rotation

import checks
from checks.rules.shared.geometry import SHAPED
from checks.rules.shared.shape_rules import SHAPE_CODES, measure_shapes
from molblocks.contacts import find_contacts
from molblocks.ensembles import NONE
from molblocks.scanner import scan
from molblocks.topology import topologies_of
from tests.builders.molecules import audit_molecules, codes, embedded, placed, with_positions
from tests.oracles.shapes import judged
from tests.shared_data import shared

VARIED = [
    "CC(=O)Nc1ccc(OCCN2CCOCC2)cc1",
    "C/C=C(/CC)c1cn2ccccc2n1",
    "CO/N=C(/C)C1CC1C1CCC1C=C",
    "O=c1cc[nH]c(=O)n1CC#N",
    "CNS(=O)(=O)c1ccsc1CC=C=C",
    "FC1CCC2CCCCC2C1CCCCl",
    "CC1CCC(CC1)c1ccc2ccccc2c1.CCO",
    "c1ccc2c(c1)Sc1ccccc1N2C",
    "C[NH+](C)CC(C)(C)c1cc[n+](C)cc1[N+](=O)[O-]",
]


def measured(molecules, every_value=True):
    blocks = scan(pa.array(list(map(Chem.MolToMolBlock, molecules))), any_conformer=True)
    rules = measure_shapes(blocks, blocks.molecules, SHAPED, every_value=every_value).rules
    return [
        (
            {code: rule.values[at] for code, rule in rules.items()},
            [c for c in rules if rules[c].is_broken[at]],
        )
        for at in range(len(molecules))
    ]


@pytest.fixture(scope="module")
def shaken():
    rng, molecules = np.random.default_rng(0), []
    for molecule in (embedded(smiles, hydrogens) for smiles in VARIED for hydrogens in (True, False)):
        xyz = molecule.GetConformer().GetPositions()
        for noise, depth in ((0.02, 1), (0.1, 1), (0.2, 1), (0.35, 1), (0.5, 1), (0.01, 0.05), (0.05, 0.5)):
            molecules.append(with_positions(molecule, rng.normal(xyz * [1, 1, depth], noise).round(4)))
    return molecules


def test_the_kernels_agree_with_a_plain_oracle(shaken):
    expected = list(map(judged, shaken))
    for (values, broken), (their_values, their_broken) in zip(measured(shaken), expected, strict=True):
        assert values == pytest.approx(their_values, abs=1e-4, nan_ok=True)
        assert broken == their_broken
    assert [broken for _, broken in measured(shaken, every_value=False)] == [broken for _, broken in expected]
    assert min(Counter(code for _, broken in expected for code in broken)[code] for code in SHAPE_CODES) > 1


def test_no_finding_changes_when_a_molecule_is_turned_shifted_or_renumbered(shaken):
    rng, moved = np.random.default_rng(1), []
    for molecule in shaken:
        xyz = Rotation.random(random_state=rng).apply(molecule.GetConformer().GetPositions()) + 300
        moved.append(Chem.RenumberAtoms(with_positions(molecule, xyz), rng.permutation(len(xyz)).tolist()))
    for before, after in zip(measured(shaken, False), measured(moved, False), strict=True):
        assert after[0] == pytest.approx(before[0], rel=0.01, abs=0.02, nan_ok=True)
        assert after[1] == before[1]


def angled(degrees):
    turn = np.radians(degrees)
    return placed("CCC", (1.5, 0, 1), (0, 0, 1), (1.5 * np.cos(turn), 1.5 * np.sin(turn), 1))


def crowned(smiles, radius, height):
    turns = np.arange(6) * np.pi / 3
    return placed(
        smiles,
        *np.column_stack([radius * np.cos(turns), radius * np.sin(turns), 1 + height * np.cos(3 * turns)]),
    )


def twisted(smiles, degrees):
    molecule = Chem.Mol(embedded(smiles, hydrogens=False))
    rdMolTransforms.SetDihedralDeg(
        molecule.GetConformer(), *molecule.GetSubstructMatch(Chem.MolFromSmarts("*-*=*-*")), degrees
    )
    return molecule


def in_line(smiles, *positions):
    return placed(smiles, *((x, 0, 1) for x in positions))


def hydrogens_apart(distance):
    molecule = Chem.MolFromSmiles("F[H].[H]F", sanitize=False)
    conformer = Chem.Conformer(4)
    conformer.SetPositions(np.array([(x, 0, 1) for x in (-0.9, 0, distance, distance + 0.9)]))
    molecule.AddConformer(conformer)
    return molecule


@pytest.mark.parametrize(
    ("code", "build", "sound", "faulty", "words"),
    [
        (
            "bond-length",
            lambda x: in_line("CC", 0, x * 1.52),
            1.23,
            1.25,
            "1.25 times its usual length, outside",
        ),
        ("bond-length", lambda x: in_line("CC", 0, x * 1.52), 0.79, 0.77, "outside 0.78 to 1.24"),
        ("bond-length", lambda x: in_line("C=C", 0, x * 1.52 * 0.87), 1.23, 1.25, "atoms 0 (C) and 1 (C)"),
        ("bond-length", lambda x: in_line("C#C", 0, x * 1.52 * 0.78), 1.23, 1.25, "1.48 Å long"),
        ("bond-length", lambda x: in_line("CC[Li]", 0, x * 1.52, 4.3), 1.49, 1.51, "outside 0.65 to 1.50"),
        ("bond-angle", angled, 80.5, 79.5, "atoms 0 (C), 1 (C) and 2 (C) is 79.5°, under 80°"),
        (
            "ring-not-flat",
            lambda x: crowned("c1ccccc1", 1.39, x),
            0.195,
            0.205,
            "0.205 Å from its plane, over 0.2",
        ),
        (
            "ring-flat",
            lambda x: crowned("C1COCCN1", 1.47, x),
            0.062,
            0.058,
            "0.058 Å of its plane, under 0.06",
        ),
        ("double-bond-twisted", lambda x: twisted("CC=Cc1ccccc1", x), 131, 129, "twisted by 51.0°, over 50°"),
        ("double-bond-twisted", lambda x: twisted("CC=NOC", x), 49, 90, "twisted by 90.0°"),
        (
            "clash",
            lambda x: in_line("C[NH3+].[CH3-]", -1.5, 0, 3.3 * x),
            0.67,
            0.65,
            "van der Waals radii, under 0.66",
        ),
        ("clash", lambda x: in_line("CI.N", 0, 2.1, 2.1 + 3.7 * x), 0.52, 0.48, "under 0.5"),
        ("clash", hydrogens_apart, 1.01, 0.99, "0.99 Å apart, under 1.0 Å"),
    ],
)
def test_each_limit_is_an_error_that_names_its_atoms_and_value(tmp_path, code, build, sound, faulty, words):
    report = audit_molecules(tmp_path, build(sound), build(faulty))
    (finding,) = (one for one in report["conformers.geometry"].findings if one.level == "error")
    assert finding.code == code
    assert finding.row == 1
    assert report.exit_code == 1
    assert words in finding.message
    assert [f"{atom} (" in finding.message for atom in finding.depiction.atoms].count(True) > 1


def test_a_conformer_gets_a_finding_for_each_code_but_scale_stands_alone(tmp_path):
    torn_and_flat = crowned("C1CCCCC1", 2.0, 0)
    assert codes(audit_molecules(tmp_path, torn_and_flat)) == ["bond-length", "ring-flat"]
    assert codes(audit_molecules(tmp_path, crowned("C1CCCCC1", 2.9, 0))) == ["scale"]


def test_a_carbon_with_five_bonds_is_an_error(tmp_path):
    block = Chem.MolToMolBlock(embedded("CC(C)(C)C", hydrogens=False)).replace("  1  0\n", "  2  0\n", 1)
    report = audit_molecules(tmp_path, block)
    assert codes(report) == ["valence"]
    assert report.exit_code == 1


def test_in_a_release_a_shape_is_only_a_warning(bench, draft):
    draft.rows["rotation"][0]["mol_blocks"][0] = Chem.MolToMolBlock(crowned("C1CCCCC1", 1.5, 0))
    result = bench.check(draft, "rotation.geometry")
    assert result.status == "warned"
    assert [finding.code for finding in result.findings] == ["ring-flat"]


STRAINED = {
    "spiropentane": "C1CC12CC2",
    "bicyclobutane": "C1C2C1C2",
    "bicyclopentane": "C1C2CC1C2",
    "cubane": "C12C3C4C1C1C2C3C41",
    "quadricyclane": "C1C2C3C2C2C1C32",
    "cyclopropene": "CC1=C(C)C1",
    "diazirine": "CC1(C)N=N1",
    "thianorbornene": "C1CC2C=CC1S2",
    "allene": "CC=C=CC",
    "penam": "O=C1CC2SCCN12",
    "cyclooctatetraene": "C1=CC=CC=CC=C1",
    "thioxanthene": "CC=C1c2ccccc2Sc2ccccc21",
}


def porphine():
    """Each quarter has a bridging carbon, four pyrrole carbons and a nitrogen, where crystals have them."""
    quarter = np.array([-2.43 + 2.43j, -1.11 + 2.86j, -0.68 + 4.23j, 0.68 + 4.23j, 1.11 + 2.86j, 2.05j])
    points = np.concatenate([quarter * (-1j) ** turns for turns in range(4)])
    smiles = "C1=C2C=CC(=N2)C=C2C=CC(N2)=CC2C=CC(N=2)=CC2=CC=C1N2"
    return placed(smiles, *np.column_stack([points.real, points.imag, np.ones(24)]))


def trans_cyclooctene():
    """Relax the molecule from given carbon positions, because RDKit 2026.3.1 cannot embed it."""
    half = np.array([(0.73, -1.57, 0.26), (1.73, -0.61, -0.43), (1.83, 0.81, 0.17), (0.47, 1.36, 0.48)])
    molecule = Chem.AddHs(placed("C1CCC=CCCC1", *half, *half[::-1] * (-1, 1, -1)), addCoords=True)
    AllChem.MMFFOptimizeMolecule(molecule, maxIters=2000)
    return molecule


def test_strained_but_real_molecules_pass(tmp_path):
    molecules = [Chem.Mol(embedded(smiles)) for smiles in STRAINED.values()]
    for name, molecule in zip(STRAINED, molecules, strict=True):
        AllChem.MMFFOptimizeMolecule(molecule, maxIters=2000)
        molecule.SetProp("_Name", name)
    molecules += [
        porphine(),
        trans_cyclooctene(),
        in_line("FF", 0, 1.42),
        placed("C1=C[Pt]1", (0, 0.7, 1), (0, -0.7, 1), (2, 0, 1)),
        placed("CC1O[Zn]O1", (-1.5, 0, 1), (0, 0, 1), (0.65, 1.1, 1), (2.4, 0, 1), (0.65, -1.1, 1)),
    ]
    findings = audit_molecules(tmp_path, *molecules)["conformers.geometry"].findings
    assert [(finding.key, finding.message) for finding in findings] == []


def test_the_closest_pair_of_a_collapsed_chain_is_found():
    xyz = np.random.default_rng(0).uniform(1, 4, (2800, 3))
    xyz[2000] = xyz[17] + [0, 0.002, 0]
    ((values, broken),) = measured([placed("C" * 2800, *xyz)], every_value=False)
    assert values["clash"] == pytest.approx(0.002 / 3.4, rel=0.01)
    assert "clash" in broken


def test_distorted_molecules_fail_and_few_real_ones_do(tmp_path):
    path = shared("real/shapes/labelled.sdf.gz")
    checks.audit_conformers(path, key="made", table=tmp_path / "table.parquet", jobs=1)
    lines = pq.read_table(tmp_path / "table.parquet").to_pylist()
    passed = Counter(line["key"] for line in lines if line["verdict"] == "pass")
    assert passed == {"sound": 47, "experimental": 365}


def test_the_first_hundred_findings_are_shown_though_they_span_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("schemas.loading.sd_reader.CHUNK_BYTES", 7000)
    monkeypatch.setattr("schemas.loading.parts.BATCH_BYTES", 4)
    result = audit_molecules(tmp_path, *(in_line("CO", 0, 3 + row / 100) for row in range(130)))[
        "conformers.geometry"
    ]
    assert [finding.row for finding in result.findings] == list(range(100))
    assert result.errors == 130
    assert result.by_cause[0].rows == 130
    assert result.by_cause[0].findings == 130


def test_a_clash_is_found_between_any_two_atoms_of_blocks_of_any_size():
    rng, chains, pairs = np.random.default_rng(0), [], []
    for size in [*range(28, 70), *range(28, 70), 127, 128, 129, 512, 513]:
        steps, (first, second) = np.arange(size), sorted(rng.choice(range(0, size, 5), 2, replace=False))
        xyz = np.column_stack([steps * 1.25, steps % 2 * 0.85, np.ones(size)])
        chains.append(placed("C" * size, *xyz))
        xyz[second] = xyz[first] + [0, 0, 2.2]
        chains.append(placed("C" * size, *xyz))
        pairs += [[NONE, NONE], [first, second]]
    molecules = scan(pa.array(list(map(Chem.MolToMolBlock, chains)))).molecules
    contacts = find_contacts(molecules, topologies_of(molecules, True), judges_shape=True)
    assert contacts.atoms.tolist() == pairs
