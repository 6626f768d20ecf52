"""The kernels on bonds, planes, valences, shapes and energies, against RDKit and plain NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem, rdBase
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from sklearn.linear_model import Ridge

from checks.rules.shared.geometry import RELAXED
from checks.sample.faults import FIRST_ATOM, atom_count, coordinates, mirrored, with_coordinates
from molblocks import energy_fit
from molblocks.geometry import distances_from_plane, measure_bonds
from molblocks.scanner import scan
from molblocks.shapes import are_alike, describe_shapes, occur_among
from molblocks.slow_grammar import read_molecule
from molblocks.topology import topologies_of
from molblocks.valence import judge_valences
from tests.builders.trials import sound_draft
from tests.faults.block_edits import overwritten
from tests.helpers import sdf_blocks
from tests.oracles.fuzzing import seed_blocks
from tests.shared_data import shared

TABLE = Chem.GetPeriodicTable()


@pytest.fixture(scope="module")
def texts():
    """The sample's conformers, rescaled and shaken by several amounts."""
    rng, rows = np.random.default_rng(0), sound_draft().rows
    blocks = [row["mol_blocks"][0] for row in (*rows["chirality"], *rows["rotation"])]
    return [
        with_coordinates(block, rng.normal(coordinates(block) * scale, noise))
        for block in blocks
        for scale, noise in ((1, 0), (1, 0.4), (1.45, 0.1), (0.72, 0.05))
    ]


def test_bond_ratios_and_scale(texts):
    molecules = scan(pa.array(texts)).molecules
    bonds = measure_bonds(molecules, topologies_of(molecules, False), RELAXED, False)
    for block, molecule in enumerate(map(read_molecule, texts)):
        apart = Chem.Get3DDistanceMatrix(molecule)
        elements = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()])
        pairs = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()])
        ratios = apart[*pairs.T] / np.vectorize(TABLE.GetRcovalent)(elements[pairs].astype(object)).sum(
            axis=1
        )
        median = np.median(ratios[(elements[pairs] > 1).all(axis=1)])
        expected = ratios.min(), ratios.max(), np.nan if 0.7 <= median <= 1.4 else median
        found = bonds.shortest[block], bonds.longest[block], bonds.wrong_scale[block]
        assert found == pytest.approx(expected, nan_ok=True)
        assert bonds.outside[block] == ((ratios < 0.65) | (ratios > 1.5)).sum()
    assert min(np.isfinite(bonds.wrong_scale).sum(), (bonds.outside > 0).sum()) > 20


def test_distance_from_the_best_plane(texts):
    centred = [xyz - xyz.mean(axis=0) for xyz in map(coordinates, texts)]
    expected = [np.abs(xyz @ np.linalg.svd(xyz)[2][2]).max() if len(xyz) >= 15 else np.inf for xyz in centred]
    assert distances_from_plane(scan(pa.array(texts)).molecules, 15) == pytest.approx(expected, abs=1e-7)


def test_a_shape_survives_a_rigid_motion_but_not_a_mirror(texts):
    texts = texts[1::4]
    turns = Rotation.random(len(texts), 0)
    moved = [
        with_coordinates(text, turns[index].apply(coordinates(text)) + 50) for index, text in enumerate(texts)
    ]
    before, after, images = (
        describe_shapes(scan(pa.array(some)).molecules) for some in (texts, moved, list(map(mirrored, texts)))
    )
    assert are_alike(before, after).all()
    assert not are_alike(before, images).any()
    kinds, theirs = np.zeros(len(texts), np.uint32), np.concatenate([after[::2], images])
    expected = are_alike(before[:, None], theirs).any(axis=1)
    assert (occur_among(kinds, before, np.zeros(len(theirs), np.uint32), theirs) == expected).all()


def rdkit_finds_a_valence_error(text):
    with rdBase.BlockLogs():
        return Chem.MolFromMolBlock(text, removeHs=False) is None


def assert_valences_are_rdkits(raw_blocks, at_least):
    blocks = scan(pa.array(raw_blocks, pa.binary()).cast(pa.string()))
    expected = [
        block for block in np.flatnonzero(blocks.ok) if rdkit_finds_a_valence_error(blocks.text(block))
    ]
    assert sorted(judge_valences(blocks).faults) == expected
    assert len(expected) >= at_least


def test_valences_of_edited_blocks():
    rng, edited = np.random.default_rng(0), []
    for block in [raw.decode() for raw in seed_blocks()] * 150:
        atom, choice = int(rng.integers(atom_count(block))), rng.integers(5)
        if choice == 0:
            block = overwritten(block, FIRST_ATOM + atom_count(block), 6, f"{rng.integers(1, 5):3}")
        elif choice == 1:
            block = overwritten(
                block,
                FIRST_ATOM + atom,
                31,
                str(rng.choice(["B ", "N ", "O ", "P ", "S ", "Cl", "Fe", "Na"])),
            )
        elif choice == 2:
            block = overwritten(
                block, FIRST_ATOM + atom, int(rng.choice([36, 48])), f"{rng.integers(1, 8):3}"
            )
        else:
            kind, value = ("CHG", rng.choice([-2, -1, 1, 2])) if choice == 3 else ("RAD", rng.integers(1, 4))
            block = block.replace("M  END", f"M  {kind}  1{atom + 1:4}{value:4}\nM  END")
        edited.append(block.encode())
    assert_valences_are_rdkits(edited, 500)


def test_valences_of_every_real_block():
    raw = [block for path in sorted(shared("real/molecules").glob("*.sdf")) for block in sdf_blocks(path)]
    for config in ("chirality", "rotation"):
        raw += (
            pq.read_table(shared(f"real/recipe/{config}"))["mol_blocks"]
            .combine_chunks()
            .flatten()
            .to_pylist()
        )
    for text in (path.read_text() for path in sorted(shared("real/writers").glob("*.mol"))):
        raw.append(overwritten(text, FIRST_ATOM, 20, "    0.5000"))  # Most are 2D, which the scanner refuses.
    assert_valences_are_rdkits(raw, 278)


def test_the_energy_fit_is_a_cross_validated_ridge_regression():
    arrays = sound_draft().reference["rmd17_uracil"]
    xyz, energies = arrays["coords"].astype(np.float32), arrays["energies"]
    energies = (energies - energies.mean()) / energies.std()
    inverse = 1 / np.array([pdist(frame) for frame in xyz])
    features = np.hstack([inverse, inverse**2])
    features, expected = (features - features.mean(axis=0)) / features.std(axis=0), np.empty(len(xyz))
    for held_out in (np.arange(len(xyz)) % 5 == fold for fold in range(5)):
        model = Ridge(0.01, fit_intercept=False).fit(features[~held_out], energies[~held_out])
        expected[held_out] = model.predict(features[held_out])
    found = energy_fit.predict_energies(xyz, energies)
    assert found.energies == pytest.approx(expected, abs=1e-3)
    assert found.r_squared[0] == pytest.approx(1 - np.mean((energies - expected) ** 2), abs=1e-4)
