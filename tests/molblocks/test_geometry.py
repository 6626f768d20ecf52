import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import rdMolAlign
from scipy.spatial.transform import Rotation

from checks.sample.recipes import embedded
from molblocks import rmsd
from molblocks.cip import Structure, pinned_stereo_settings
from molblocks.geometry import with_guessed_bonds
from molblocks.graph import has_rotatable_bond, ring_bonds, skeleton_signature
from molblocks.scanner import scan
from tests.helpers import sdf_blocks
from tests.oracles.cip_suite import RIGHT, WRONG, judge, judge_file
from tests.shared_data import shared

SHAPES = {"solid": [1, 1, 1], "planar": [1, 1, 0], "linear": [1, 0, 0]}


def rdkit_rmsd(first, second):
    molecules = []
    for xyz in (first, second):
        molecule = Chem.MolFromSmiles(".".join("C" * len(xyz)))
        conformer = Chem.Conformer(len(xyz))
        conformer.SetPositions(xyz)
        molecule.AddConformer(conformer)
        molecules.append(molecule)
    return rdMolAlign.AlignMol(*molecules, atomMap=[(atom, atom) for atom in range(len(first))])


def scanned(smiles):
    return scan(
        pa.array([Chem.MolToMolBlock(embedded(Chem.MolFromSmiles(smiles), np.random.default_rng(0)))])
    )


@given(
    st.integers(0, 2**32), st.integers(2, 40), st.sampled_from(list(SHAPES)), st.sampled_from([0.01, 0.3, 3])
)
def test_rmsd_is_rdkits(seed, atoms, shape, noise):
    rng = np.random.default_rng(seed)
    first = rng.normal(0, 3, (atoms, 3)) * SHAPES[shape]
    second = Rotation.random(rng=rng).apply(first + rng.normal(0, noise, (atoms, 3)) * SHAPES[shape]) + 5
    assert rmsd.superposed(np.stack([first, second]))[0, 1] == pytest.approx(
        rdkit_rmsd(first, second), abs=1e-6
    )


@given(st.integers(0, 2**32), st.sampled_from([1e-2, 1e-4, 1e-8]), st.sampled_from([0, 0.01, 1]))
def test_rmsd_of_nearly_linear_molecules_is_that_of_an_svd(seed, thickness, noise):
    """RDKit's own alignment stops early on these, above the optimum."""
    rng = np.random.default_rng(seed)
    first, shift = rng.normal(0, 3, (2, 6, 3)) * [1, thickness, thickness]
    first, second = first - first.mean(axis=0), Rotation.random(rng=rng).apply(first + noise * shift)
    second -= second.mean(axis=0)
    left, _, right = np.linalg.svd(second.T @ first)
    turned = second @ (left * [1, 1, np.linalg.det(left @ right)]) @ right
    expected = np.sqrt(np.square(turned - first).sum(axis=1).mean())
    assert rmsd.superposed(np.stack([first, second]))[0, 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_turned_copy_is_at_no_distance(shape):
    first = np.random.default_rng(1).normal(0, 3, (25, 3)) * SHAPES[shape]
    pair = np.stack([first, Rotation.random(rng=2).apply(first)])
    assert rmsd.superposed(pair)[0, 1] < 1e-6 < 1 < rmsd.raw(pair)[0, 1]


def test_a_mirror_image_is_not_superposed():
    first = np.random.default_rng(1).normal(0, 3, (10, 3))
    assert rmsd.superposed(np.stack([first, -first]))[0, 1] == pytest.approx(
        rdkit_rmsd(first, -first), abs=1e-6
    )
    assert rdkit_rmsd(first, -first) > 1


def test_rmsd_of_real_conformers_is_rdkits():
    blocks = scan(
        pa.array([b.decode() for b in sdf_blocks(shared("real/molecules/astex_conformers_3d.sdf"))])
    )
    geometries = [blocks.heavy_xyz(block) for block in range(len(blocks))]
    pairs = [pair for pair in itertools.pairwise(geometries) if pair[0].shape == pair[1].shape]
    assert len(pairs) > 400
    assert max(abs(rmsd.superposed(np.stack(pair))[0, 1] - rdkit_rmsd(*pair)) for pair in pairs) < 1e-6


@given(
    st.sampled_from(["C1CC2CCC1C2Cc1ccccc1", "C12C3C4C1C5C2C3C45.CCO", "C1CCC11CCC1CC1CC1", "CCCC"]),
    st.randoms(),
)
def test_ring_bonds_are_rdkits_in_any_order(smiles, rng):
    molecule = Chem.MolFromSmiles(smiles)
    bonds = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), bond.IsInRing()) for bond in molecule.GetBonds()]
    rng.shuffle(bonds)
    in_ring = ring_bonds(molecule.GetNumAtoms(), np.array(bonds, np.int16))
    assert in_ring.tolist() == [expected for *_, expected in bonds]


@pytest.mark.parametrize(
    ("smiles", "expected"),
    [
        ("CCCC", True),
        ("CCC", False),
        ("CC=CC", False),
        ("CC1CCCCC1O", False),
        ("C1CC1C1CC1", True),
        ("CCC#C", True),
    ],
)
def test_rotatable_bonds(smiles, expected):
    blocks = scanned(smiles)
    assert has_rotatable_bond(blocks.elements(0), blocks.bonds(0)) == expected


def test_skeletons_ignore_atom_order_but_not_isomers():
    blocks = map(scanned, ("Cc1ccccc1O", "c1(O)c(C)cccc1", "Cc1cccc(O)c1"))
    ortho, renumbered, meta = (skeleton_signature(b.elements(0), b.bonds(0)) for b in blocks)
    assert ortho == renumbered != meta


@pytest.mark.parametrize(
    ("smiles", "answer", "outcome"),
    [
        ("N[C@@H](C)C(=O)O", "S", RIGHT),  # L-alanine
        ("N[C@@H](CS)C(=O)O", "R", RIGHT),  # L-cysteine
        ("N[C@@H](C)C(=O)O", "R", WRONG),
        ("CC[C@H](CC)O", "U", RIGHT),
    ],
)
def test_known_labels(smiles, answer, outcome):
    with pinned_stereo_settings():
        assert judge(smiles, answer) == outcome


def test_labels_ignore_the_files_flags():
    blocks = scanned("N[C@@H](C)C(=O)O")
    with pinned_stereo_settings():
        structure = Structure(blocks.text(0))
        assert [structure.labels(blocks.xyz(0) * sign, [1]) for sign in (1, -1)] == [{1: "S"}, {1: "R"}]


@pytest.mark.parametrize(
    "smiles", ["N[C@@H](C)C(=O)O", "C[S@](=O)CC", "C[C@H]([2H])O", "C/C=C/[C@H](C)/C=C\\C"]
)
def test_remembered_labels_are_those_of_each_geometry(smiles):
    blocks, rng, memo = scanned(smiles), np.random.default_rng(0), {}
    with pinned_stereo_settings():
        structure = Structure(blocks.text(0))
        atoms = range(len(blocks.xyz(0)))
        geometries = [blocks.xyz(0) * sign + rng.normal(0, 0.6, (len(atoms), 3)) for sign in (1, -1) * 40]
        fresh = [structure.labels(xyz, atoms) for xyz in geometries]
        assert [structure.labels(xyz, atoms, memo) for xyz in geometries] == fresh
    assert 1 < len(memo) < len(geometries)


def test_the_answers_of_the_centres_suite(tmp_path):
    lines = shared("real/molecules/centres_validate.smi").read_text().splitlines()
    (tmp_path / "small.smi").write_text("\n".join(line for line in lines if len(line.partition(" ")[0]) < 45))
    outcomes = judge_file(tmp_path / "small.smi")
    assert len(outcomes[RIGHT]) >= 41
    # Each of these depends on something that a SMILES can leave open and a geometry cannot, or on resonance.
    assert [line.split()[1] for line in outcomes[WRONG]] == ["E,R", "r,r", "U"]


def test_only_blocks_without_bonds_get_guessed_ones():
    water = Chem.MolFromXYZBlock("3\n\nH 1 0 0.1\nO 0 0 0.1\nH 0 1 0.1")
    chain = Chem.MolFromXYZBlock("3\n\nC 0 0 1\nC 0 0 2.5\nO 0 0 3.9")
    bonded = embedded(Chem.MolFromSmiles("CO"), np.random.default_rng(0))
    blocks = scan(pa.array(map(Chem.MolToMolBlock, (water, bonded, chain, bonded)), pa.string()))
    guessed = with_guessed_bonds(blocks.molecules)
    assert [some.tolist() for some in np.split(guessed.bonds, guessed.bond_start[1:-1])] == [
        [[0, 1, 1], [2, 1, 1]],
        blocks.bonds(1).tolist(),
        [[0, 1, 1], [1, 2, 1], [2, 1, 1]],
        blocks.bonds(3).tolist(),
    ]
