"""Turn, mirror or renumber an RDKit molecule, or remove its stereo marks or its header."""

from collections.abc import Callable, Iterable

import numpy as np
from rdkit import Chem
from scipy.spatial.transform import Rotation

Change = Callable[[Chem.Mol, np.random.Generator], Chem.Mol]
_SHIFT = np.array([1.0, -2.0, 2.0])  # In Å.


def turned(molecule: Chem.Mol, rng: np.random.Generator) -> Chem.Mol:
    """Turn the molecule at random, and move its centre 3 Å from the origin."""
    xyz = molecule.GetConformer().GetPositions()
    molecule.GetConformer().SetPositions(Rotation.random(rng=rng).apply(xyz - xyz.mean(axis=0)) + _SHIFT)
    return molecule


def unmarked(molecule: Chem.Mol, rng: np.random.Generator) -> Chem.Mol:
    """Return a copy without chiral tags, parities, wedges or any other stereo mark."""
    return _bare_copy(molecule, list(range(molecule.GetNumAtoms())), range(molecule.GetNumBonds()))


def renumbered(molecule: Chem.Mol, rng: np.random.Generator) -> Chem.Mol:
    """Return a copy without stereo marks, whose atoms and bonds are in a random order."""
    atoms, bonds = (rng.permutation(n).tolist() for n in (molecule.GetNumAtoms(), molecule.GetNumBonds()))
    return _bare_copy(molecule, atoms, bonds, sort_ends=True)


def mirrored(molecule: Chem.Mol, rng: np.random.Generator) -> Chem.Mol:
    """Return the mirror image without stereo marks, so that only the coordinates tell it apart."""
    return reflect(unmarked(molecule, rng))


def reflect(molecule: Chem.Mol) -> Chem.Mol:
    molecule.GetConformer().SetPositions(molecule.GetConformer().GetPositions() * [-1, 1, 1])
    return molecule


def blank_header(molecule: Chem.Mol) -> Chem.Mol:
    """Empty the title, program and comment lines that a MolBlock gave, and clear its chiral flag."""
    for line in ("_Name", "_MolFileInfo", "_MolFileComments"):
        molecule.SetProp(line, "")
    molecule.SetUnsignedProp("_MolFileChiralFlag", 0)
    return molecule


def _bare_copy(source: Chem.Mol, atoms: list[int], bonds: Iterable[int], sort_ends: bool = False) -> Chem.Mol:
    """Copy only the chemistry and the coordinates, with the atoms and bonds in these orders.

    With `sort_ends`, each bond starts at its lower atom number, and so reveals nothing of the old order.
    """
    # RDKit's binary form leaves out the properties in which the reader keeps parities and wedges.
    source = Chem.Mol(source.ToBinary(Chem.PropertyPickleOptions.CoordsAsDouble))
    Chem.RemoveStereochemistry(source)
    copy, new_number = Chem.RWMol(), np.argsort(atoms).tolist()
    for atom in map(source.GetAtomWithIdx, atoms):
        atom.SetAtomMapNum(0)
        copy.AddAtom(atom)
    for bond in map(source.GetBondWithIdx, bonds):
        start, end = new_number[bond.GetBeginAtomIdx()], new_number[bond.GetEndAtomIdx()]
        if sort_ends and start > end and bond.GetBondType() != Chem.BondType.DATIVE:
            start, end = end, start
        copy.AddBond(start, end, bond.GetBondType())
    copy.AddConformer(source.GetConformer())
    copy.GetConformer().SetPositions(source.GetConformer().GetPositions()[atoms])
    # RDKit's reader also leaves a molecule with its valences, its rings and a header.
    copy.UpdatePropertyCache(strict=False)
    Chem.GetSSSR(copy)
    return blank_header(copy.GetMol())
