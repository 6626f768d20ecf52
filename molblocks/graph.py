"""Properties of a block's bond graph: its rings, fragments and rotatable bonds, and its hash."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import (
    CARBON,
    HYDROGEN,
    SEED,
    Indices,
    Molecules,
    Signatures,
    bonds_of,
    elements_of,
    mix,
)
from molblocks.jit import kernel

Bonds = NDArray[np.int16]
Elements = NDArray[np.uint8]

SINGLE, DOUBLE, TRIPLE, AROMATIC, HYDROGEN_BOND = 1, 2, 3, 4, 10
"""These are the types of bond as a MolBlock numbers them."""
REFINEMENT_ROUNDS = 8


class Graph(NamedTuple):
    """The neighbours of each atom, and the bonds to them. Those of atom i are at `start[i]:start[i + 1]`."""

    start: NDArray[np.uint32]
    neighbour: NDArray[np.uint32]
    bond: NDArray[np.uint32]


@kernel
def graph_of(atoms: int, bonds: Bonds) -> Graph:
    start, entries = np.zeros(atoms + 1, np.uint32), np.empty((2, 2 * len(bonds)), np.uint32)
    for bond in range(len(bonds)):
        for end in range(2):
            start[bonds[bond, end]] += 1
    for atom in range(atoms):
        start[atom + 1] += start[atom]
    # Each atom's entries are filled in from the back, which moves its `start` from their end to their start.
    for bond in range(len(bonds)):
        for end in range(2):
            start[bonds[bond, end]] -= 1
            at = start[bonds[bond, end]]
            entries[0, at], entries[1, at] = bonds[bond, 1 - end], bond
    return Graph(start, entries[0], entries[1])


@kernel
def fragment_roots(atoms: int, bonds: Bonds) -> NDArray[np.int64]:
    """Return, for each atom, the first atom of its fragment."""
    root = np.arange(atoms)
    for bond in range(len(bonds)):
        first, second = root[bonds[bond, 0]], root[bonds[bond, 1]]
        while first != root[first] or second != root[second]:
            first, second = root[first], root[second]
        lower = min(first, second)
        root[first] = root[second] = root[bonds[bond, 0]] = root[bonds[bond, 1]] = lower
    for atom in range(atoms):
        root[atom] = root[root[atom]]
    return root


@kernel
def count_fragments(molecules: Molecules) -> tuple[Indices, Indices]:
    """Return each block's number of fragments, and how many of those hold carbon and have no net charge."""
    fragments, neutral_organic = np.zeros(len(molecules.ok), np.int64), np.zeros(len(molecules.ok), np.int64)
    for block in range(len(fragments)):
        if molecules.ok[block]:
            elements = elements_of(molecules, block)
            roots = fragment_roots(len(elements), bonds_of(molecules, block))
            charges, carbons = np.zeros(len(roots), np.int64), np.zeros(len(roots), np.int64)
            for atom in range(len(roots)):
                charges[roots[atom]] += molecules.charges[molecules.atom_start[block] + atom]
                carbons[roots[atom]] += elements[atom] == CARBON
            for atom in range(len(roots)):
                fragments[block] += roots[atom] == atom
                neutral_organic[block] += carbons[atom] > 0 and charges[atom] == 0
    return fragments, neutral_organic


@kernel
def ring_bonds(atoms: int, bonds: Bonds) -> NDArray[np.bool_]:
    """Return a mask of the bonds that lie in a ring.

    The bonds are added to a spanning forest one by one. A bond whose atoms are already in one tree closes a
    cycle, and all the bonds of that cycle are marked.
    """
    in_ring = np.zeros(len(bonds), np.bool_)
    parent, parent_bond, seen_by = np.full((3, atoms), -1, np.int64)
    for bond in range(len(bonds)):
        first, second = np.int64(bonds[bond, 0]), np.int64(bonds[bond, 1])
        atom = first
        while atom >= 0:
            seen_by[atom] = bond
            atom = parent[atom]
        meeting = second
        while meeting >= 0 and seen_by[meeting] != bond:
            meeting = parent[meeting]
        if meeting >= 0:
            in_ring[bond] = True
            for atom in (first, second):
                while atom != meeting:
                    in_ring[parent_bond[atom]] = True
                    atom = parent[atom]
        else:
            # Hang the second atom's tree under the first atom, turning its path to the root round.
            atom, above, joint = second, first, np.int64(bond)
            while atom >= 0:
                next_atom, next_joint = parent[atom], parent_bond[atom]
                parent[atom], parent_bond[atom] = above, joint
                atom, above, joint = next_atom, atom, next_joint
    return in_ring


@kernel
def has_rotatable_bond(elements: Elements, bonds: Bonds) -> bool:
    """Say whether an acyclic single bond joins two heavy atoms that each have another heavy neighbour."""
    degree = np.zeros(len(elements), np.int64)
    for bond in range(len(bonds)):
        first, second = bonds[bond, 0], bonds[bond, 1]
        if elements[first] != HYDROGEN and elements[second] != HYDROGEN:
            degree[first] += 1
            degree[second] += 1
    in_ring = ring_bonds(len(elements), bonds)
    for bond in range(len(bonds)):
        inner = degree[bonds[bond, 0]] > 1 and degree[bonds[bond, 1]] > 1
        if inner and bonds[bond, 2] == SINGLE and not in_ring[bond]:
            return True
    return False


@kernel
def refined_colours(colours: NDArray[np.uint64], bonds: Bonds) -> NDArray[np.uint64]:
    """Mix each atom's colour with those of its surroundings, as in the Weisfeiler-Lehman test.

    Atoms that an isomorphism can exchange keep equal colours. Bond orders play no part.
    """
    refined, around = colours.copy(), np.zeros(len(colours), np.uint64)
    for _ in range(REFINEMENT_ROUNDS):
        for bond in range(np.uint64(len(bonds))):
            first, second = np.uint64(bonds[bond, 0]), np.uint64(bonds[bond, 1])
            around[first] += refined[second]
            around[second] += refined[first]
        for atom in range(np.uint64(len(refined))):
            refined[atom], around[atom] = mix(mix(SEED, refined[atom]), around[atom]), 0
    return refined


@kernel
def skeleton_signature(elements: Elements, bonds: Bonds) -> np.uint64:
    """Return a hash of the heavy atoms and their bonds that is equal for any atom order and Kekulé form."""
    colour, heavy_bonds, count = np.zeros(len(elements), np.uint64), np.empty_like(bonds), 0
    for bond in range(len(bonds)):
        first, second = bonds[bond, 0], bonds[bond, 1]
        if elements[first] != HYDROGEN and elements[second] != HYDROGEN:
            colour[first] += np.uint64(bonds[bond, 2])
            colour[second] += np.uint64(bonds[bond, 2])
            heavy_bonds[count, 0], heavy_bonds[count, 1] = first, second
            count += 1
    for atom in range(len(elements)):
        colour[atom] = mix(mix(SEED, elements[atom]), colour[atom])
    colour = refined_colours(colour, heavy_bonds[:count])
    signature = np.uint64(0)
    for atom in range(len(elements)):
        if elements[atom] != HYDROGEN:
            signature += colour[atom]
    return signature


@kernel
def skeleton_signatures(molecules: Molecules, blocks: Indices) -> Signatures:
    """Return the `skeleton_signature` of each of these blocks."""
    signatures = np.empty(len(blocks), np.uint64)
    for position, block in enumerate(blocks):
        signatures[position] = skeleton_signature(elements_of(molecules, block), bonds_of(molecules, block))
    return signatures
