"""Find atoms that are too close to each other although they are not bonded.

A quick count over many blocks at once clears nearly all of them. The rest are searched one by one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, MAX_ATOMS, Molecules
from molblocks.elements import CONTACT_RADII, is_among
from molblocks.ensembles import NONE
from molblocks.graph import Elements, Graph, graph_of
from molblocks.jit import borrowing, kernel
from molblocks.strain import Floats, squared_distance
from molblocks.topology import ANGLE, Mask, Topologies

Indices = NDArray[np.int64]
Points = NDArray[np.float32]
"""The atoms of several blocks side by side, with the shape (atoms, 4, LANES).

The four values are x, y, z and the atom's reach. Each block has one lane.
"""

LANES = 64
"""This many blocks are counted side by side, so that vector instructions can be used."""
ONE_POINT = 0.001
"""Two atoms that are closer than this many Å clash in every kind of data."""
NEAR_RATIO, DISTANT_RATIO, DISTANT_BONDS = 0.5, 0.66, 4
"""Two heavy atoms keep these shares of their contact radii: the second from this many bonds apart on."""
HYDROGEN_DISTANCE = 1.0
"""A hydrogen keeps this many Å from every unbonded atom but the other hydrogens of its own atom."""
ACCEPTS, DONATES = is_among("B Si Ge As Se Sb Te I"), is_among("N O S")
"""Such a pair can form a dative or a halogen bond, which is seldom drawn. It keeps only NEAR_RATIO."""
REACH = np.where(np.arange(119) == HYDROGEN, HYDROGEN_DISTANCE / 2, DISTANT_RATIO * CONTACT_RADII)
"""No limit exceeds the summed reach of two atoms."""
SMALLEST_REACH = np.full(119, ONE_POINT / 2)


class Contacts(NamedTuple):
    """The contact of each block that comes closest to its limit, or lies farthest under it."""

    atoms: NDArray[np.int64]
    distance: Floats
    limit: Floats
    """This is in Å, like the distance. Both are NaN for a block without a contact to show."""


@borrowing
def _closeness(points: Points, a: Any, b: Any, lane: Any) -> tuple[Any, Any]:
    """Return the squares of two atoms' distance and of their summed reach."""
    x, y = points[a, 0, lane] - points[b, 0, lane], points[a, 1, lane] - points[b, 1, lane]
    z, reach = points[a, 2, lane] - points[b, 2, lane], points[a, 3, lane] + points[b, 3, lane]
    return x * x + y * y + z * z, reach * reach


@borrowing
def _count_harmless(
    molecules: Molecules, topologies: Topologies, block: int, points: Points, lane: Any
) -> int:
    """Count the pairs that are within reach, but are bonded or are the ends of an angle and no clash."""
    count, bonds, angles, model = 0, molecules.bonds, topologies.sites, topologies.model[block]
    for bond in range(np.uint64(molecules.bond_start[block]), np.uint64(molecules.bond_start[block + 1])):
        apart, reach = _closeness(points, np.uint64(bonds[bond, 0]), np.uint64(bonds[bond, 1]), lane)
        count += apart < reach
    for site in range(
        np.uint64(topologies.bounds[model, ANGLE]), np.uint64(topologies.bounds[model + 1, ANGLE])
    ):
        apart, reach = _closeness(
            points, np.uint64(angles[ANGLE, site, 0]), np.uint64(angles[ANGLE, site, 2]), lane
        )
        count += (apart < reach) & (apart > reach * np.float32((NEAR_RATIO / DISTANT_RATIO) ** 2 + 0.001))
    return count


@kernel
def _may_clash(
    molecules: Molecules, topologies: Topologies, blocks: NDArray[np.int64], reach: Floats
) -> Mask:
    """Say which of these blocks have more pairs within reach than are harmless. The largest come first."""
    suspect, starts, xyz = np.zeros(len(blocks), np.bool_), molecules.atom_start, molecules.xyz
    points, close = np.empty((MAX_ATOMS, 4, LANES), np.float32), np.empty(LANES, np.int32)
    for first in range(0, len(blocks), LANES):
        lanes = np.uint64(min(LANES, len(blocks) - first))
        most_atoms = starts[blocks[first] + 1] - starts[blocks[first]]
        for lane in range(lanes):
            origin, stop = starts[blocks[first + np.int64(lane)]], starts[blocks[first + np.int64(lane)] + 1]
            for atom in range(np.uint64(stop - origin)):
                at = np.uint64(origin) + atom
                for axis in range(3):
                    points[atom, axis, lane] = xyz[at, axis] - xyz[np.uint64(origin), axis]
                points[atom, 3, lane] = reach[molecules.elements[at]]
            for atom in range(np.uint64(stop - origin), np.uint64(most_atoms)):
                points[atom, 0, lane] = np.nan  # The atoms that a smaller block lacks are close to none.
            close[lane] = 0
        for a in range(np.uint64(most_atoms)):
            for b in range(a):
                for lane in range(lanes):
                    apart, within = _closeness(points, a, b, lane)
                    close[lane] += apart < within
        for lane in range(lanes):
            which = first + np.int64(lane)
            suspect[which] = close[lane] != _count_harmless(
                molecules, topologies, blocks[which], points, lane
            )
    return suspect


@borrowing
def _bonds_apart(graph: Graph, a: int, b: int, seen_for: NDArray[np.int64]) -> int:
    """Return the number of bonds between two atoms, up to DISTANT_BONDS. `seen_for` is scratch space."""
    for at in range(graph.start[b], graph.start[b + 1]):
        if graph.neighbour[at] == a:
            return 1
        seen_for[graph.neighbour[at]] = b
    apart = DISTANT_BONDS
    for at in range(graph.start[a], graph.start[a + 1]):
        between = graph.neighbour[at]
        if seen_for[between] == b:
            return 2
        for further in range(graph.start[between], graph.start[between + 1]):
            apart = 3 if seen_for[graph.neighbour[further]] == b else apart
    return apart


@borrowing
def _limit(elements: Elements, is_loose: Mask, a: int, b: int, bonds_apart: int) -> tuple[float, bool]:
    """Return the least distance in Å that two atoms keep, and whether they are distant heavy atoms."""
    one, other = elements[a], elements[b]
    if HYDROGEN in (one, other):
        return ONE_POINT if one == other and bonds_apart == 2 else HYDROGEN_DISTANCE, False
    may_bind = (ACCEPTS[one] and DONATES[other]) or (ACCEPTS[other] and DONATES[one])
    is_distant = bonds_apart == DISTANT_BONDS and not (may_bind or is_loose[a] or is_loose[b])
    return (DISTANT_RATIO if is_distant else NEAR_RATIO) * (
        CONTACT_RADII[one] + CONTACT_RADII[other]
    ), is_distant


@borrowing
def _sweep(
    xyz: Floats,
    elements: Elements,
    is_loose: Mask,
    graph: Graph,
    order: Indices,
    seen_for: Indices,
    reach: Floats,
    bound: float,
) -> tuple[int, int, float, float]:
    """Return the pair with the lowest distance over its limit, if that is under `bound`, and those two.

    The atoms come in the `order` of x, so each is compared only with those that could beat the best pair.
    """
    best, widest = (NONE, NONE, np.nan, np.nan), 0.0
    for element in elements:
        widest = max(widest, 2 * reach[element])
    for place in range(len(order)):
        for later in range(place + 1, len(order)):
            a, b = order[place], order[later]
            if xyz[b, 0] - xyz[a, 0] >= bound * widest:
                break
            if squared_distance(xyz, a, b) >= (bound * (reach[elements[a]] + reach[elements[b]])) ** 2:
                continue
            distance, bonds_apart = np.sqrt(squared_distance(xyz, a, b)), _bonds_apart(graph, a, b, seen_for)
            limit, is_distant = _limit(elements, is_loose, a, b, bonds_apart)
            limit = min(limit, reach[elements[a]] + reach[elements[b]])
            if bonds_apart > 1 and distance < bound * limit and (is_distant or distance < limit):
                bound, best = distance / limit, (min(a, b), max(a, b), distance, limit)
    return best


@kernel
def _search(
    molecules: Molecules, topologies: Topologies, blocks: Indices, reach: Floats, bound: float
) -> Contacts:
    n, starts, bond_start = len(molecules.ok), molecules.atom_start, molecules.bond_start
    contacts = Contacts(np.full((n, 2), NONE), np.full(n, np.nan), np.full(n, np.nan))
    for block in blocks:
        atoms, size = slice(starts[block], starts[block + 1]), starts[block + 1] - starts[block]
        graph = graph_of(size, molecules.bonds[bond_start[block] : bond_start[block + 1]])
        is_loose, xyz = topologies.is_loose[starts[topologies.model[block]] :], molecules.xyz[atoms]
        found = _sweep(
            xyz,
            molecules.elements[atoms],
            is_loose,
            graph,
            np.argsort(xyz[:, 0]),
            np.full(size, NONE),
            reach,
            bound,
        )
        (
            contacts.atoms[block, 0],
            contacts.atoms[block, 1],
            contacts.distance[block],
            contacts.limit[block],
        ) = found
    return contacts


def find_contacts(
    molecules: Molecules, topologies: Topologies, *, judges_shape: bool, of_sound_blocks: bool = False
) -> Contacts:
    """Return each block's worst clash. Unless the caller `judges_shape`, only atoms at one point clash.

    With `of_sound_blocks`, a block without a clash gets the closest contact of its distant heavy atoms.
    """
    sizes, reach = np.diff(molecules.atom_start), REACH if judges_shape else SMALLEST_REACH
    searched = molecules.ok.copy()
    if not of_sound_blocks:
        small = np.flatnonzero(molecules.ok & (sizes <= MAX_ATOMS))
        small = small[np.argsort(-sizes[small], kind="stable")]  # Blocks that share lanes are then of a size.
        searched[small] = _may_clash(molecules, topologies, small, reach)
    blocks = np.flatnonzero(searched)
    return _search(molecules, topologies, blocks, reach, np.inf if of_sound_blocks else 1.0)
