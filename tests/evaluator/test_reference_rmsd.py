"""The symmetry-aware RMSD against RDKit's GetBestRMS."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom

from gce_eval.metrics.geometry import rmsd_matrices
from tests.oracles.evaluator import best_rms
from tests.shared_data import shared

TOLERANCE = 1e-6  # Å


def ours(*molecules):
    return rmsd_matrices(
        pa.array([b for blocks in molecules for b in blocks]), np.array([*map(len, molecules)])
    )


def conformers(smiles, hydrogens=False):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    ids = rdDistGeom.EmbedMultipleConfs(molecule, 5, randomSeed=1)
    molecule = molecule if hydrogens else Chem.RemoveHs(molecule)
    return [Chem.MolToMolBlock(molecule, confId=conformer) for conformer in ids]


def records(name):
    return shared(f"real/molecules/{name}").read_text().split("$$$$\n")[:-1]


def block_of(record):
    return record[: record.index("M  END")] + "M  END\n"


def count_agreements(molecules):
    """Each molecule has RDKit's matrix, or fails where RDKit does."""
    agreed = 0
    for blocks, found in zip(molecules, ours(*molecules), strict=True):
        try:
            with rdBase.BlockLogs():
                expected = best_rms(blocks)
        except (ValueError, RuntimeError):
            assert isinstance(found, str)
        else:
            np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE)
            agreed += 1
    return agreed


@pytest.mark.parametrize("hydrogens", [False, True])
@pytest.mark.parametrize(
    "smiles",
    [
        "CCCc1ccc(cc1)-c1ccccc1",
        "CCCC[N+](=O)[O-]",
        "CCCCC(=O)O",
        "CCCCC(=O)[O-]",
        "CCCCC(N)=N",
        "CCCCC(N)=O",
        "CCCS(=O)(=O)[O-]",
        "CCCOP(=O)(O)O",
        "FC(F)(F)CCCC(C)(C)C",
        "[13CH3]C(C)CCC[2H]",
        "CCCc1[nH]ccn1",
    ],
)
def test_symmetric_groups(smiles, hydrogens):
    assert count_agreements([conformers(smiles, hydrogens)]) == 1


def test_real_conformers():
    ligands = defaultdict(list)
    for record in records("astex_conformers_3d.sdf"):
        ligands[record.split("<ligand>")[1].splitlines()[1]].append(block_of(record))
    # Some of a ligand's conformers do not sanitise, so each pair is tried alone too.
    pairs = [pair for blocks in ligands.values() for pair in combinations(blocks, 2)]
    assert count_agreements(list(ligands.values())) >= 20
    assert count_agreements(pairs) >= 1200


@pytest.mark.parametrize("name", ["pubchem_3d_no_h.sdf", "pdb_components_3d.sdf"])
def test_real_molecules_against_a_scrambled_copy(name):
    """Random coordinates make every symmetry count."""
    rng, molecules = np.random.default_rng(0), []
    for block in map(block_of, records(name)):
        lines = block.split("\n")
        for atom in range(4, 4 + int(lines[3][:3])):
            lines[atom] = "".join(f"{value:10.4f}" for value in rng.normal(0, 3, 3)) + lines[atom][30:]
        molecules.append([block, "\n".join(lines)])
    assert count_agreements(molecules) >= 0.9 * len(molecules)


def test_a_faulty_molecule_gets_a_cause_and_spares_the_others():
    good, flat = conformers("CCCO"), Chem.MolToMolBlock(Chem.MolFromSmiles("CCCO"))
    five_bonds = conformers("CC(C)(C)C")[0].replace("  1  2  1", "  1  2  2")
    found = ours(
        [good[0], "junk"], [good[0], conformers("CCCCO")[0]], [five_bonds] * 2, [good[0], flat], good
    )
    for cause, phrase in zip(found, ["conformer 1", "atom counts", "valence", "conformer 1"], strict=False):
        assert phrase in cause
    np.testing.assert_allclose(found[-1], best_rms(good), atol=TOLERANCE)
