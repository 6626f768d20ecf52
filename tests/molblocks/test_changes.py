"""A changed molecule keeps its chemistry, and loses every trace of its marks and its numbering."""

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from molblocks import changes

SMILES = [
    "C[C@H](N)C(=O)[O-]",
    "[13CH3][S@](=O)c1cc[nH]c1",
    "F/C=C/[C@@H](Cl)[CH2]",
    "N->[Cu+2]<-N[C@H](F)Cl",
]


def as_read(smiles):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    return Chem.MolFromMolBlock(Chem.MolToMolBlock(molecule), removeHs=False, sanitize=False)


def perceived(molecule):
    Chem.SanitizeMol(molecule := Chem.Mol(molecule))
    Chem.AssignStereochemistryFrom3D(molecule)
    return Chem.MolToSmiles(molecule)


@pytest.mark.parametrize("change", [changes.unmarked, changes.renumbered])
@pytest.mark.parametrize("smiles", SMILES)
def test_the_stereoisomer_is_left_in_the_coordinates_alone(smiles, change):
    molecule = as_read(smiles)
    copy = change(molecule, np.random.default_rng(0))
    assert perceived(copy) == perceived(molecule)
    assert not set(Chem.MolToSmiles(copy)) & set("@/\\")
    assert copy.GetRingInfo().NumRings() == molecule.GetRingInfo().NumRings()


def test_the_mirror_image_is_the_enantiomer():
    image = changes.mirrored(as_read("C[C@H](N)F"), np.random.default_rng(0))
    assert perceived(image) == perceived(as_read("C[C@@H](N)F"))


def test_atom_map_numbers_do_not_give_the_old_order_away():
    copy = changes.renumbered(as_read("[CH3:1][OH:2]"), np.random.default_rng(0))
    assert {atom.GetAtomMapNum() for atom in copy.GetAtoms()} == {0}
