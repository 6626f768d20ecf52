"""Enumerate a molecule's symmetries, which are the atom orders over which RDKit's GetBestRMS minimises."""

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

MAX_SYMMETRIES = 100_000
# The ends of a nitro, carboxyl or amidine group differ only in how the bonds were drawn.
CONJUGATED_ENDS = Chem.MolFromSmarts("[O,N;D1]-*=[O,N;D1]")


class TooSymmetric(Exception):
    """The molecule has more than MAX_SYMMETRIES automorphisms."""


def automorphisms(molecule: Chem.Mol) -> NDArray[np.int64]:
    """Return every order of a sanitised molecule's atoms that keeps its graph, one order in each row.

    This changes the molecule: the ends of its nitro, carboxyl and amidine groups are made alike.
    """
    for single, centre, double in molecule.GetSubstructMatches(CONJUGATED_ENDS):
        for end in (single, double):
            molecule.GetAtomWithIdx(end).SetFormalCharge(0)
            molecule.GetBondBetweenAtoms(end, centre).SetBondType(Chem.BondType.ONEANDAHALF)
    matches = molecule.GetSubstructMatches(molecule, uniquify=False, maxMatches=MAX_SYMMETRIES + 1)
    if len(matches) > MAX_SYMMETRIES:
        raise TooSymmetric(f"it has more than {MAX_SYMMETRIES:,} symmetries")
    return np.array(matches or [range(molecule.GetNumAtoms())], np.int64)
