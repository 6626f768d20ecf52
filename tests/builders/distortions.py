"""Edits that each give one atom of a sound molecule an impossible shape.

Each takes a molecule and the atoms that a pattern matched in it, and returns an edited copy.
"""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

from tests.builders.molecules import with_positions


def distorted(molecule, smarts, edit, *arguments):
    """Edit the pattern's first match, or return None if there is none."""
    atoms = molecule.GetSubstructMatch(Chem.MolFromSmarts(smarts))
    return edit(Chem.Mol(molecule), atoms, *arguments) if atoms else None


def _unit(vector):
    return vector / np.linalg.norm(vector)


def set_angle(molecule, atoms, degrees):
    """Set the angle of three atoms. Whatever hangs on the last one moves with it."""
    conformer = molecule.GetConformer()
    # Three atoms that are exactly in line would define no plane to turn in.
    conformer.SetAtomPosition(atoms[0], conformer.GetPositions()[atoms[0]] + [0.001, 0.002, 0.003])
    rdMolTransforms.SetAngleDeg(conformer, *atoms[:3], degrees)
    return molecule


def set_length(molecule, atoms, length):
    rdMolTransforms.SetBondLength(molecule.GetConformer(), *atoms[:2], length)
    return molecule


def lift(molecule, atoms, degrees):
    """Turn the first atom, a terminal one, out of the plane that the second has with the other two."""
    xyz = molecule.GetConformer().GetPositions()
    arm, one, other = (xyz[atoms[place]] - xyz[atoms[1]] for place in (0, 2, 3))
    normal = _unit(np.cross(one, other)) * np.linalg.norm(arm)
    xyz[atoms[0]] = xyz[atoms[1]] + arm * np.cos(np.radians(degrees)) + normal * np.sin(np.radians(degrees))
    return with_positions(molecule, xyz)


def invert(molecule, atoms):
    """Move the first atom to the opposite side of the second."""
    xyz = molecule.GetConformer().GetPositions()
    xyz[atoms[0]] = 2 * xyz[atoms[1]] - xyz[atoms[0]]
    return with_positions(molecule, xyz)


def saturate(molecule, atoms):
    """Write a C=O bond as a single one of the right length, and leave its carbon flat."""
    set_length(molecule, atoms, 1.42).GetBondBetweenAtoms(*atoms[:2]).SetBondType(Chem.BondType.SINGLE)
    return Chem.RemoveHs(molecule)
