"""Tell from an atom's element, charge and bonds how its neighbours must be arranged around it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import ASK_RDKIT, CARBON, NITROGEN, OXYGEN, Mask
from molblocks.elements import is_among
from molblocks.graph import AROMATIC, DOUBLE, SINGLE, TRIPLE, Bonds, Elements, Graph
from molblocks.jit import borrowing
from molblocks.limits import BENT, FLEXIBLE, LINEAR, LINEAR_IN_RING, TETRAHEDRAL, TRIGONAL

WIDENS_ANGLES, IS_PHOSPHORUS = is_among("B Si P S"), is_among("P")


class Block(NamedTuple):
    """One molecule's atoms and bonds, with what is known so far of its rings."""

    elements: Elements
    charges: NDArray[np.int8]
    bonds: Bonds
    graph: Graph
    in_ring: Mask
    """A mask of the bonds that lie in a ring."""
    is_hub: Mask
    """A mask of the hubs, which are metals, atoms of boron cages and atoms with over four neighbours."""
    is_loose: Mask
    in_small_ring: Mask
    """A mask of the atoms in rings of three or four."""
    is_aromatic: Mask
    """A mask of the bonds that lie in an aromatic ring."""


@borrowing
def degree(graph: Graph, atom: int) -> int:
    return int(graph.start[atom + 1] - graph.start[atom])


@borrowing
def _pi_bonds(block: Block, atom: int) -> int:
    """Count one for each double bond of an atom, and two for a triple bond."""
    count = 0
    for at in range(block.graph.start[atom], block.graph.start[atom + 1]):
        kind = block.bonds[block.graph.bond[at], 2]
        count += kind - SINGLE if kind <= TRIPLE else 0
    return count


@borrowing
def _opens_angles(block: Block, neighbour: int, bond_type: int) -> bool:
    """Say whether this neighbour lets the angle at N or O open until it is straight.

    That happens in a disiloxane, in an isothiocyanate, and in a nitrilium ion that is drawn as N=C⁺.
    """
    if WIDENS_ANGLES[block.elements[neighbour]]:
        return True
    if bond_type != DOUBLE or degree(block.graph, neighbour) > 2:
        return False
    return bool(_pi_bonds(block, neighbour) > 1 or block.charges[neighbour] != 0)


@borrowing
def kind_of_atom(block: Block, atom: int) -> int:
    """Return one of the kinds in `molblocks.limits`. An atom whose shape is in doubt is FLEXIBLE."""
    graph, element, charge = block.graph, block.elements[atom], block.charges[atom]
    if not CARBON <= element <= OXYGEN or block.in_small_ring[atom] or charge == ASK_RDKIT:
        return FLEXIBLE
    pi_bonds, neighbours = _pi_bonds(block, atom), degree(graph, atom)
    in_ring = is_aromatic = can_open = False
    has_only_phosphorus = True
    for at in range(graph.start[atom], graph.start[atom + 1]):
        other, kind = graph.neighbour[at], block.bonds[graph.bond[at], 2]
        # Near a metal the bond orders are often not drawn, as in a chelating carboxylate.
        if kind > AROMATIC or block.is_loose[other]:
            return FLEXIBLE
        in_ring |= block.in_ring[graph.bond[at]]
        is_aromatic |= kind == AROMATIC
        can_open |= element != CARBON and _opens_angles(block, other, kind)
        has_only_phosphorus &= IS_PHOSPHORUS[block.elements[other]]
    if pi_bonds > 1 and neighbours == 2:
        if has_only_phosphorus:  # P=N⁺=P and P=C=P are ylides, which are usually bent.
            return FLEXIBLE
        return LINEAR_IN_RING if in_ring else LINEAR
    if element == CARBON:
        if pi_bonds or is_aromatic:
            return FLEXIBLE if charge and neighbours == 2 else TRIGONAL  # A vinyl cation is straight.
        return BENT if charge else TETRAHEDRAL  # A carbocation is flat, and so is a conjugated carbanion.
    if element == NITROGEN and neighbours == 3 and (pi_bonds or (is_aromatic and charge > 0)):
        return TRIGONAL
    if element == NITROGEN and charge > 0 and not (pi_bonds or is_aromatic):
        return TETRAHEDRAL
    return FLEXIBLE if can_open else BENT
