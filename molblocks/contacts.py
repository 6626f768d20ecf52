"""Find atoms that are too close to each other although they are not bonded.

A quick pass over many blocks at once clears nearly all of them. The rest are searched one by one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Floats, Indices, Mask, Molecules, bonds_of, elements_of
from molblocks.elements import CONTACT_RADII, is_among
from molblocks.ensembles import NONE
from molblocks.graph import Bonds, Elements, Graph, graph_of
from molblocks.jit import borrowing, kernel
from molblocks.topology import Topologies
from molblocks.vectors import squared_distance

Points = NDArray[np.float32]
"""The atoms of several blocks side by side, with the shape (atoms, 4, LANES).

The four values are x, y, z and the atom's reach. Each block has one lane.
"""

LANES = 64
"""This many blocks are screened side by side, so that vector instructions can be used."""
MOST_SCREENED_ATOMS = 512
"""The screening looks at every pair of atoms, so for a larger block it would cost more than the search."""
WORD = np.uint64(32)
"""A set of atoms is kept in words of this many bits, with a bit for each atom."""
ONE_POINT = 0.001
"""Two atoms that are closer than this many Å clash in every kind of data."""
NEAR_RATIO, DISTANT_RATIO, DISTANT_BONDS = 0.5, 0.66, 4
"""Unbonded heavy atoms must be further apart than a share of their summed contact radii.

The share is `DISTANT_RATIO` if at least `DISTANT_BONDS` bonds separate them, and otherwise `NEAR_RATIO`.
"""
HYDROGEN_DISTANCE = 1.0
"""The least distance in Å from a hydrogen to any unbonded atom, except another hydrogen of the same atom."""
ACCEPTS, DONATES = is_among("B Si Ge As Se Sb Te I"), is_among("N O S")
"""Pairs of these can form dative or halogen bonds, which are seldom drawn, so they get `NEAR_RATIO`."""
REACH = np.where(np.arange(119) == HYDROGEN, HYDROGEN_DISTANCE / 2, DISTANT_RATIO * CONTACT_RADII)
"""The reach of each element in Å. Two atoms can clash only if they are closer than their summed reach."""
SMALLEST_REACH = np.full(119, ONE_POINT / 2)
ANGLE_SHARE = np.float32((NEAR_RATIO / DISTANT_RATIO) ** 2 + 0.001)
"""Atoms two bonds apart need only this share of their squared reach. It has a margin for rounding."""


class Contacts(NamedTuple):
    """The contact of each block that comes closest to its limit, or lies farthest under it."""

    atoms: NDArray[np.int64]
    distance: Floats
    limit: Floats
    """The least distance that is allowed. Both are in Å, and are NaN if the block has no contact to show."""


@borrowing
def _note_neighbours(bonds: Bonds, atoms: Any, words: Any, neighbours: NDArray[np.uint32]) -> None:
    """Give each atom the set of those that are bonded to it, and the set of those that are two bonds away.

    `neighbours` has the shape (words, atoms, 2).
    """
    for word in range(words):
        for index in range(atoms):
            neighbours[word, index, 0] = neighbours[word, index, 1] = 0
    for bond in range(len(bonds)):
        for end in range(2):
            atom, other = np.uint64(bonds[bond, end]), np.uint64(bonds[bond, 1 - end])
            neighbours[other // WORD, atom, 0] |= np.uint32(1) << other % WORD
    for word in range(words):
        for bond in range(len(bonds)):
            atom, other = np.uint64(bonds[bond, 0]), np.uint64(bonds[bond, 1])
            neighbours[word, atom, 1] |= neighbours[word, other, 0]
            neighbours[word, other, 1] |= neighbours[word, atom, 0]


@borrowing
def _is_suspect(points: Points, neighbours: NDArray[np.uint32], a: Any, b: Any, lane: Any) -> Any:
    """Say whether two atoms are unbonded and within reach. The ends of an angle may come closer."""
    x, y = points[a, 0, lane] - points[b, 0, lane], points[a, 1, lane] - points[b, 1, lane]
    z, reach = points[a, 2, lane] - points[b, 2, lane], points[a, 3, lane] + points[b, 3, lane]
    apart, word, bit = x * x + y * y + z * z, b // WORD, np.uint32(np.uint32(1) << b % WORD)
    is_bonded = np.uint32(neighbours[word, a, 0, lane] & bit)
    is_angle = np.uint32(neighbours[word, a, 1, lane] & bit)
    is_tight = (apart < reach * reach * ANGLE_SHARE) | (apart < np.float32(HYDROGEN_DISTANCE**2))
    return (apart < reach * reach) & (is_bonded == 0) & ((is_angle == 0) | is_tight)


@kernel
def _may_clash(molecules: Molecules, model: Indices, blocks: Indices, reach: Floats) -> Mask:
    """Say which of these blocks have a suspect pair of atoms. The largest blocks come first."""
    suspect, starts, xyz = np.zeros(len(blocks), np.uint32), molecules.atom_start, molecules.xyz
    room = starts[blocks[0] + 1] - starts[blocks[0]] if len(blocks) else 0
    points = np.empty((room, 4, LANES), np.float32)
    neighbours = np.empty((room // np.int64(WORD) + 1, room, 2, LANES), np.uint32)
    own, noted = np.empty(neighbours.shape[:3], np.uint32), NONE
    for first in range(0, len(blocks), LANES):
        some, found = blocks[first : first + LANES], suspect[first : first + LANES]
        most_atoms = np.uint64(starts[some[0] + 1] - starts[some[0]])
        for lane, block in enumerate(some):
            origin, atoms = np.uint64(starts[block]), np.uint64(starts[block + 1] - starts[block])
            words = (atoms + WORD) // WORD
            if model[block] != noted:
                noted = model[block]
                _note_neighbours(bonds_of(molecules, block), atoms, words, own)
            for atom in range(atoms):
                for axis in range(3):
                    points[atom, axis, lane] = xyz[origin + atom, axis] - xyz[origin, axis]
                points[atom, 3, lane] = reach[molecules.elements[origin + atom]]
            for word in range(words):
                for atom in range(word * WORD, atoms):  # An atom is compared only with earlier ones.
                    for step in range(2):
                        neighbours[word, atom, step, lane] = own[word, atom, step]
            for atom in range(atoms, most_atoms):
                points[atom, 0, lane] = np.nan  # The atoms that a smaller block lacks are close to none.
        for a in range(most_atoms):
            for b in range(a):
                for lane in range(np.uint64(len(some))):
                    found[lane] |= _is_suspect(points, neighbours, a, b, lane)
    return suspect.astype(np.bool_)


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


@kernel
def _sweep(
    xyz: Floats, elements: Elements, is_loose: Mask, graph: Graph, reach: Floats, bound: float
) -> tuple[int, int, float, float]:
    """Find the pair of atoms with the lowest ratio of distance to limit, if that ratio is under `bound`.

    Return the two atoms, their distance and their limit. The atoms are taken in the order of x, so each is
    compared only with those that could beat the best pair.
    """
    order, seen_for = np.argsort(xyz[:, 0]), np.full(len(xyz), NONE)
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
    n, starts = len(molecules.ok), molecules.atom_start
    pairs, distances, limits = np.full((n, 2), NONE), np.full(n, np.nan), np.full(n, np.nan)
    for block in blocks:
        xyz, elements = molecules.xyz[starts[block] : starts[block + 1]], elements_of(molecules, block)
        graph, is_loose = graph_of(len(xyz), bonds_of(molecules, block)), topologies.is_loose
        found = _sweep(xyz, elements, is_loose[starts[topologies.model[block]] :], graph, reach, bound)
        pairs[block, 0], pairs[block, 1], distances[block], limits[block] = found
    return Contacts(pairs, distances, limits)


def find_contacts(
    molecules: Molecules, topologies: Topologies, *, judges_shape: bool, of_sound_blocks: bool = False
) -> Contacts:
    """Return each block's worst clash. Unless the caller `judges_shape`, only atoms at one point clash.

    With `of_sound_blocks`, a block without a clash gets the closest contact of its distant heavy atoms.
    """
    sizes, reach = np.diff(molecules.atom_start), REACH if judges_shape else SMALLEST_REACH
    searched = molecules.ok.copy()
    if not of_sound_blocks:
        small = np.flatnonzero(molecules.ok & (sizes <= MOST_SCREENED_ATOMS))
        # Sorting gives the blocks that are screened together about the same size.
        small = small[np.argsort(-sizes[small].astype(np.int16), kind="stable")]
        searched[small] = _may_clash(molecules, topologies.model, small, reach)
    blocks = np.flatnonzero(searched)
    return _search(molecules, topologies, blocks, reach, np.inf if of_sound_blocks else 1.0)
