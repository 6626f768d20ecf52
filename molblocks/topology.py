"""Work out from a molecule's bonds which of its atoms each rule on shape measures.

A site is a group of atoms that one rule measures: an angle, an atom with three of its neighbours, a ring or a
double bond. Consecutive conformers of one molecule share their sites, because no site depends on coordinates.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.atom_kinds import Block, degree, kind_of_atom
from molblocks.blocks import BORON, CARBON, HYDROGEN, NEON, NITROGEN, OXYGEN, Mask, Molecules
from molblocks.elements import IS_METAL, is_among
from molblocks.ensembles import NONE
from molblocks.graph import AROMATIC, DOUBLE, SINGLE, graph_of, ring_bonds
from molblocks.jit import borrowing, kernel
from molblocks.limits import (
    ANGLE,
    AROMATIC_RING,
    DOUBLE_BOND,
    RULE_COUNT,
    SATURATED_RING,
    SINGLE_LENGTHS,
    TETRAHEDRAL,
    TETRAHEDRAL_SUM,
    TRIGONAL,
    TRIGONAL_SUM,
    USUAL_LENGTHS,
)

Sites = NDArray[np.int16]
"""The last axis has the atoms of one site, counted within the block, and NONE in its empty places.

After them, at CASE, it says which of the rule's `molblocks.limits.LIMITS` apply.
"""
Counts = NDArray[np.int64]

SITE_ATOMS = CASE = 6
MOST_SITES_PER_ATOM = 7
"""An atom with four neighbours has six angles, and atoms with three have under seven small rings each."""
DONATES_LONE_PAIR = is_among("N O S Se")
PUCKERS = is_among("C N O S")
"""A saturated six-ring of these elements is puckered. Rings of boron or silicon with oxygen can be flat."""
NOT_CONJUGATED = -100


class Topologies(NamedTuple):
    model: NDArray[np.int64]
    """For each block, the block whose entries in the other arrays serve it."""
    usual_length: NDArray[np.float64]
    """Each bond's share of its covalent radii, or LOOSE if only the loose limits apply to it."""
    is_loose: Mask
    """Whether only the loose limits apply to an atom, because it is a hub or is bonded to one."""
    sites: Sites
    """A table for each rule."""
    bounds: NDArray[np.int64]
    """Block i owns the rows `bounds[i, rule]:bounds[i + 1, rule]` of `sites[rule]`."""


@borrowing
def _mark_hubs(block: Block) -> None:
    graph, elements = block.graph, block.elements
    for atom in range(len(elements)):
        borons = 0
        for at in range(graph.start[atom], graph.start[atom + 1] if elements[atom] == BORON else 0):
            borons += elements[graph.neighbour[at]] == BORON
        if IS_METAL[elements[atom]] or degree(graph, atom) > 4 or borons > 1:
            block.is_hub[atom] = block.is_loose[atom] = True
            for at in range(graph.start[atom], graph.start[atom + 1]):
                block.is_loose[graph.neighbour[at]] = True


@borrowing
def _pi_electrons(block: Block, atom: int) -> int:
    """Count what a ring atom gives to a conjugated ring, or return NOT_CONJUGATED."""
    graph, element = block.graph, block.elements[atom]
    electrons = 2 if DONATES_LONE_PAIR[element] else NOT_CONJUGATED
    for at in range(graph.start[atom], graph.start[atom + 1]):
        kind = block.bonds[graph.bond[at], 2]
        if kind in (DOUBLE, AROMATIC) and block.in_ring[graph.bond[at]]:
            electrons = 1
        elif kind != SINGLE:  # A carbonyl group gives nothing, but leaves the ring flat, as in pyridone.
            is_polar = kind == DOUBLE and DONATES_LONE_PAIR[block.elements[graph.neighbour[at]]]
            return 0 if element == CARBON and is_polar else NOT_CONJUGATED
    return electrons if degree(graph, atom) <= 3 else NOT_CONJUGATED


@borrowing
def _kind_of_ring(block: Block, ring: NDArray[np.int32], size: int) -> int:
    """Return AROMATIC_RING, SATURATED_RING or NONE for a ring of five or six atoms."""
    graph, electrons, most_electrons, is_saturated = block.graph, 0, 6, size == 6
    for place in range(size):
        atom, ring_bonds_here = ring[place], 0
        if block.is_loose[atom]:
            return NONE
        for at in range(graph.start[atom], graph.start[atom + 1]):
            ring_bonds_here += block.in_ring[graph.bond[at]]
            is_saturated &= block.bonds[graph.bond[at], 2] == SINGLE
        is_saturated &= ring_bonds_here == 2 and PUCKERS[block.elements[atom]]
        own = _pi_electrons(block, atom)
        electrons += own
        if own == 2 and ring_bonds_here == 3:  # Two rings share this lone pair, as in indolizine.
            most_electrons = 7
    # A ring of five has five electrons where a double bond leads into a fused ring, as in azulene.
    if size <= electrons <= most_electrons:
        return AROMATIC_RING
    return SATURATED_RING if is_saturated else NONE


@borrowing
def _add_ring(block: Block, path: NDArray[np.int32], size: int, sites: Sites, counts: Counts) -> None:
    """Note a ring that the walk has closed. `path` has its atoms, and then the walk's entry at each."""
    kind = NONE if size < 5 else _kind_of_ring(block, path, size)
    for place in range(size):
        block.in_small_ring[path[place]] |= size < 5
        block.is_aromatic[block.graph.bond[path[SITE_ATOMS + place]]] |= kind == AROMATIC_RING
    if kind != NONE:
        for place in range(SITE_ATOMS):
            sites[kind, counts[kind], place] = path[place] if place < size else NONE
        sites[kind, counts[kind], CASE] = 0
        counts[kind] += 1


@borrowing
def _add_rings(block: Block, path: NDArray[np.int32], sites: Sites, counts: Counts) -> None:
    """Find each ring of up to six by a depth-first walk from its lowest atom. `path` is scratch space."""
    graph = block.graph
    for first in range(len(block.elements)):
        ways = 0  # The lowest atom of a ring has two ring bonds to higher ones.
        for at in range(graph.start[first], graph.start[first + 1]):
            ways += block.in_ring[graph.bond[at]] & (graph.neighbour[at] > first)
        path[0], path[SITE_ATOMS] = first, int(graph.start[first]) - 1
        size = int(ways > 1 and not block.is_hub[first])
        while size:
            path[SITE_ATOMS + size - 1] += 1
            at = path[SITE_ATOMS + size - 1]
            if at == graph.start[path[size - 1] + 1]:
                size -= 1
                continue
            atom = graph.neighbour[at]
            if atom < first or not block.in_ring[graph.bond[at]] or block.is_hub[atom]:
                continue
            if atom == first and path[1] < path[size - 1]:  # The other direction finds the same ring.
                _add_ring(block, path, size, sites, counts)
            is_new = size < SITE_ATOMS
            for place in range(size):
                is_new &= path[place] != atom
            if is_new:
                path[size], path[SITE_ATOMS + size], size = atom, int(graph.start[atom]) - 1, size + 1


@borrowing
def _add_site(sites: Sites, counts: Counts, rule: int, case: int, a: int, b: int, c: int, d: int) -> None:
    site, counts[rule] = np.uint64(counts[rule]), counts[rule] + 1
    sites[rule, site, 0], sites[rule, site, 1], sites[rule, site, 2], sites[rule, site, 3] = a, b, c, d
    sites[rule, site, 4], sites[rule, site, 5], sites[rule, site, CASE] = NONE, NONE, case


@borrowing
def _add_angles(block: Block, vertex: int, kind: int, sites: Sites, counts: Counts) -> None:
    """Add the angles at an atom, each with that atom in the middle.

    Rings of three or four are left out. So is a ring's angle at a large atom: a sulfur bridge can have 76°.
    """
    graph, elements, small = block.graph, block.elements, block.in_small_ring
    for at in range(graph.start[vertex], graph.start[vertex + 1]):
        for earlier in range(graph.start[vertex], at):
            one, other = graph.neighbour[at], graph.neighbour[earlier]
            if small[vertex] and small[one] and small[other]:
                continue
            if elements[vertex] > NEON and block.in_ring[graph.bond[at]] & block.in_ring[graph.bond[earlier]]:
                continue
            case = 2 * kind + (HYDROGEN in (elements[one], elements[other]))
            _add_site(sites, counts, ANGLE, case, one, vertex, other, NONE)


@borrowing
def _add_angle_sums(block: Block, atom: int, kind: int, sites: Sites, counts: Counts) -> None:
    """Add a trigonal atom with its three neighbours, or a tetrahedral one with each three heavy ones."""
    graph, elements = block.graph, block.elements
    for third in range(graph.start[atom] + 2, graph.start[atom + 1]):
        for second in range(graph.start[atom], third):
            for first in range(graph.start[atom], second):
                a, b, c = graph.neighbour[first], graph.neighbour[second], graph.neighbour[third]
                if kind == TRIGONAL and degree(graph, atom) == 3:
                    _add_site(sites, counts, TRIGONAL_SUM, 0, atom, a, b, c)
                elif kind == TETRAHEDRAL and HYDROGEN not in (elements[a], elements[b], elements[c]):
                    _add_site(sites, counts, TETRAHEDRAL_SUM, 0, atom, a, b, c)


@borrowing
def _note_substituents(block: Block, bond: int, end: int, sites: Sites, site: int) -> bool:
    """Put one end of a double bond and its heavy substituents into half of a site. A CH2 gives its hydrogens.

    Return False if that end defines no plane: it has no such substituent, or is part of a cumulene.
    """
    graph, atom, found = block.graph, block.bonds[bond, end], 0
    if block.is_loose[atom] or degree(graph, atom) > 3 or block.elements[atom] not in (CARBON, NITROGEN):
        return False
    sites[DOUBLE_BOND, site, 3 * end], sites[DOUBLE_BOND, site, 3 * end + 2], hydrogens = atom, NONE, 0
    for at in range(graph.start[atom], graph.start[atom + 1]):
        hydrogens += block.elements[graph.neighbour[at]] == HYDROGEN
    is_methylene = hydrogens == 2 and block.elements[atom] == CARBON
    for at in range(graph.start[atom], graph.start[atom + 1]):
        if graph.bond[at] != bond and (is_methylene or block.elements[graph.neighbour[at]] != HYDROGEN):
            if block.bonds[graph.bond[at], 2] not in (SINGLE, AROMATIC):
                return False
            found += 1
            sites[DOUBLE_BOND, site, 3 * end + found] = graph.neighbour[at]
    return found > 0


@borrowing
def _classify_bonds(block: Block, usual_length: NDArray[np.float64], sites: Sites, counts: Counts) -> None:
    """Give each bond its usual length, and add the C=C and C=N bonds.

    A bond to hydrogen has a usual length only at C, N or O, and only if it is that hydrogen's one bond.
    """
    for bond in range(len(block.bonds)):
        a, b, kind = block.bonds[bond, 0], block.bonds[bond, 1], block.bonds[bond, 2]
        one, other, kind = block.elements[a], block.elements[b], AROMATIC if block.is_aromatic[bond] else kind
        if block.is_loose[a] or block.is_loose[b] or kind > AROMATIC:
            continue
        if HYDROGEN in (one, other):
            is_terminal = degree(block.graph, a if one == HYDROGEN else b) == 1
            if not (is_terminal and CARBON <= max(one, other) <= OXYGEN):
                continue
        usual_length[bond] = SINGLE_LENGTHS[one, other] if kind == SINGLE else USUAL_LENGTHS[kind]
        if kind == DOUBLE and CARBON in (one, other):
            site = counts[DOUBLE_BOND]
            sites[DOUBLE_BOND, site, CASE] = 0
            has_plane = _note_substituents(block, bond, 0, sites, site)
            counts[DOUBLE_BOND] += has_plane and _note_substituents(block, bond, 1, sites, site)


@kernel
def topologies_of(molecules: Molecules, judges_shape: bool) -> Topologies:
    """Find every block's sites. Unless the caller `judges_shape`, there are none and all is loose.

    An atom whose charge is ASK_RDKIT may be a radical, so the rules on its angles are lenient.
    """
    ok, atom_start, bond_start = molecules.ok, molecules.atom_start, molecules.bond_start
    model, atoms_of_models = np.arange(len(ok)), 0
    for block in range(len(ok) if judges_shape else 0):
        if block and ok[block - 1] and molecules.chemistry[block] == molecules.chemistry[block - 1]:
            model[block] = model[block - 1]
        else:
            atoms_of_models += atom_start[block + 1] - atom_start[block]
    usual_length, is_aromatic = np.zeros(bond_start[-1]), np.zeros(bond_start[-1], np.bool_)
    is_hub, is_loose = np.zeros(atom_start[-1], np.bool_), np.zeros(atom_start[-1], np.bool_)
    in_small_ring, path = np.zeros(atom_start[-1], np.bool_), np.zeros(2 * SITE_ATOMS, np.int32)
    sites = np.empty((RULE_COUNT, MOST_SITES_PER_ATOM * atoms_of_models, CASE + 1), np.int16)
    bounds = np.zeros((len(ok) + 1, RULE_COUNT), np.int64)
    for block in range(len(ok)):
        for rule in range(RULE_COUNT):
            bounds[block + 1, rule] = bounds[block, rule]
        if judges_shape and ok[block] and model[block] == block:
            atoms, own = (
                slice(atom_start[block], atom_start[block + 1]),
                slice(bond_start[block], bond_start[block + 1]),
            )
            elements, bonds, counts = molecules.elements[atoms], molecules.bonds[own], bounds[block + 1]
            graph, in_ring = graph_of(len(elements), bonds), ring_bonds(len(elements), bonds)
            described = Block(
                elements,
                molecules.charges[atoms],
                bonds,
                graph,
                in_ring,
                is_hub[atoms],
                is_loose[atoms],
                in_small_ring[atoms],
                is_aromatic[own],
            )
            _mark_hubs(described)
            _add_rings(described, path, sites, counts)
            for atom in range(len(elements)):
                if degree(graph, atom) > 1 and elements[atom] != HYDROGEN and not described.is_loose[atom]:
                    kind = kind_of_atom(described, atom)
                    _add_angles(described, atom, kind, sites, counts)
                    _add_angle_sums(described, atom, kind, sites, counts)
            _classify_bonds(described, usual_length[own], sites, counts)
    return Topologies(model, usual_length, is_loose, sites, bounds)
