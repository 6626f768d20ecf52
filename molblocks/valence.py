"""Find the blocks that RDKit cannot sanitise, for too much bond order or for false aromatic bonds.

A kernel clears most blocks, and RDKit judges the rest. It also tells their charges and radicals.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase

from molblocks.blocks import ASK_RDKIT, Blocks, Mask, Molecules, largest_share
from molblocks.elements import is_among
from molblocks.ensembles import NONE
from molblocks.jit import kernel
from molblocks.slow_grammar import read_accepted

LARGEST_CHARGE, LARGEST_VALENCE, NOT_ASKED = 9, 12, -2
_allowed = np.full((119, 2 * LARGEST_CHARGE + 1), NOT_ASKED)
"""The highest total bond order for each element and charge. An entry is filled in when it is first needed."""
MAY_BE_ION_OR_RADICAL = Chem.MolFromSmarts("[!+0,#6&!v4,#7&!v3,#8&!v2]")
CAN_BE_RADICAL = is_among("C N O")
"""Unpaired electrons on other elements, such as metals, are ordinary."""


class ValenceFault(NamedTuple):
    atoms: tuple[int, ...]
    problem: str
    """The rest of the finding's message, which follows the names of the atoms."""
    bond_order: float | None = None


class Valences(NamedTuple):
    faults: dict[int, ValenceFault]
    """The first fault of each block that has one, by the block's index."""
    charges: NDArray[np.int8]
    """The charge of every atom, with no ASK_RDKIT left in a block that is ok."""
    is_radical: Mask
    """A mask of the C, N and O atoms that have unpaired electrons."""


def allowed_valence(element: int, charge: int) -> int:
    """Return the highest total bond order that RDKit allows for an element with this charge.

    It is found by trial, because RDKit's rules for ions change between its versions.
    """
    molecule, atom = Chem.RWMol(), Chem.Atom(element)
    atom.SetFormalCharge(charge)
    molecule.AddAtom(atom)
    for valence in range(LARGEST_VALENCE + 1):
        try:
            with rdBase.BlockLogs():
                molecule.UpdatePropertyCache(strict=True)
        except Chem.AtomValenceException:
            return valence - 1
        molecule.AddBond(0, molecule.AddAtom(Chem.Atom(6)), Chem.BondType.SINGLE)
    return LARGEST_VALENCE


@kernel
def _doubtful_atoms(molecules: Molecules, allowed: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each block, the position of the first atom that the table does not clear, or NONE."""
    doubtful, orders = (
        np.full(len(molecules.ok), NONE),
        np.empty(largest_share(molecules.atom_start), np.int64),
    )
    for block in range(len(doubtful)):
        if not molecules.ok[block]:
            continue
        if block and molecules.ok[block - 1] and molecules.chemistry[block] == molecules.chemistry[block - 1]:
            doubtful[block] = doubtful[block - 1]
            continue
        origin, stop = molecules.atom_start[block], molecules.atom_start[block + 1]
        orders[: stop - origin] = 0
        for bond in range(molecules.bond_start[block], molecules.bond_start[block + 1]):
            kind = molecules.bonds[bond, 2]
            # An aromatic or a query bond counts as too much, so that RDKit judges its atoms.
            for end in range(2):
                orders[molecules.bonds[bond, end]] += kind if kind <= 3 else 2 * LARGEST_VALENCE
        for atom in range(origin, stop):
            charge = molecules.charges[atom]
            if charge == ASK_RDKIT or orders[atom - origin] > allowed[molecules.elements[atom], charge]:
                doubtful[block] = atom
                break
    return doubtful


def judge_valences(blocks: Blocks) -> Valences:
    molecules, verdicts = blocks.molecules, {}
    found = Valences({}, molecules.charges.copy(), np.zeros(len(molecules.charges), np.bool_))
    while True:
        doubtful = _doubtful_atoms(molecules, _allowed)
        atoms = doubtful[doubtful != NONE]
        kinds = set(zip(molecules.elements[atoms].tolist(), molecules.charges[atoms].tolist(), strict=True))
        new = [kind for kind in kinds if kind[1] != ASK_RDKIT and _allowed[kind] == NOT_ASKED]
        for kind in new:
            _allowed[kind] = allowed_valence(*kind)
        if not new:
            break
    for block in np.flatnonzero(doubtful != NONE).tolist():
        if (chemistry := int(blocks.chemistry[block])) not in verdicts:
            molecule = read_accepted(blocks.text(block))
            verdicts[chemistry] = _sanitise(molecule), _charges_and_radicals(molecule)
        own = slice(*molecules.atom_start[block : block + 2])
        fault, (found.charges[own], found.is_radical[own]) = verdicts[chemistry]
        if fault:
            found.faults[block] = fault
    return found


def _charges_and_radicals(molecule: Chem.Mol) -> tuple[NDArray[np.int8], Mask]:
    charges = np.zeros(molecule.GetNumAtoms(), np.int8)
    is_radical = np.zeros(molecule.GetNumAtoms(), np.bool_)
    molecule.UpdatePropertyCache(strict=False)  # The pattern needs this if sanitising broke off.
    for (index,) in molecule.GetSubstructMatches(MAY_BE_ION_OR_RADICAL, maxMatches=len(charges)):
        atom = molecule.GetAtomWithIdx(index)
        charges[index] = max(-LARGEST_CHARGE, min(atom.GetFormalCharge(), LARGEST_CHARGE))
        is_radical[index] = atom.GetNumRadicalElectrons() and CAN_BE_RADICAL[atom.GetAtomicNum()]
    return charges, is_radical


def _sanitise(molecule: Chem.Mol) -> ValenceFault | None:
    try:
        with rdBase.BlockLogs():
            Chem.SanitizeMol(molecule)
    except Chem.AtomValenceException as error:
        atom = molecule.GetAtomWithIdx(error.cause.GetAtomIdx())
        order = sum(bond.GetValenceContrib(atom) for bond in atom.GetBonds()) + atom.GetNumExplicitHs()
        charge = atom.GetFormalCharge()
        allowed = allowed_valence(atom.GetAtomicNum(), charge) - atom.GetNumRadicalElectrons()
        problem = f"has a bond order of {order:g}, but RDKit allows {allowed} at a charge of {charge}"
        return ValenceFault((atom.GetIdx(),), problem, order)
    except Chem.AtomKekulizeException as error:
        return ValenceFault((error.cause.GetAtomIdx(),), "has an aromatic bond that cannot be kekulised")
    except Chem.KekulizeException as error:
        problem = "have aromatic bonds that cannot be kekulised; a hydrogen or a charge may be missing"
        return ValenceFault(tuple(error.cause.GetAtomIndices()), problem)
    except (Chem.MolSanitizeException, RuntimeError) as error:
        return ValenceFault((), f"cannot be sanitised by RDKit ({str(error).splitlines()[0]})")
    return None
