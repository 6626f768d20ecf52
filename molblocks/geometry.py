"""Measure bond lengths, contacts and flatness, to decide whether coordinates are physically possible.

A ratio is a distance over the sum of two radii: covalent radii for a bond, and `CONTACT_RADII` for a contact.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from molblocks.blocks import HYDROGEN, Molecules, largest_share
from molblocks.ensembles import NONE
from molblocks.jit import borrowing, kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Points = NDArray[np.float32]
"""The atoms of several blocks side by side, with the shape (atoms, 4, LANES).

The four values are x, y, z and the atom's share of the least allowed distance. Each block has one lane.
"""

COVALENT_RADII = np.array([Chem.GetPeriodicTable().GetRcovalent(number) for number in range(119)])
VAN_DER_WAALS_RADII = np.array([Chem.GetPeriodicTable().GetRvdw(number) for number in range(119)])
NON_METALS = [1, 2, *range(5, 11), *range(14, 19), *range(32, 37), *range(51, 55), 85, 86]
CONTACT_RADII = np.where(np.isin(np.arange(119), NON_METALS), VAN_DER_WAALS_RADII, COVALENT_RADII)
"""These are van der Waals radii, except that a metal has its covalent radius.

A metal ion touches its ligands without a drawn bond.
"""
MIN_BONDS_FOR_SCALE = 5
SCALE_RANGE = (0.7, 1.4)
LANES = 64
"""This many blocks are searched for clashes side by side, so that vector instructions can be used."""
ONE_POINT = 0.001
"""Two atoms that are closer than this many Å clash, whatever the limits."""


class Limits(NamedTuple):
    """The lowest and the highest ratio that a bond may have, and the lowest for a contact."""

    bond: tuple[float, float]
    bond_to_hydrogen: tuple[float, float]
    contact: float = 0.0
    """The lowest ratio for two heavy atoms that are not bonded."""


class Bonds(NamedTuple):
    """The bond ratios of each block. A block that is not ok or has no bond gets NaN, 0 or NONE."""

    shortest: Floats
    longest: Floats
    wrong_scale: Floats
    """The median ratio of the block's heavy-atom bonds if that is outside SCALE_RANGE, and otherwise NaN."""
    outside: Indices
    """The number of bonds that break their limits."""
    worst: Indices
    """The bond that breaks its limits by the largest factor, counted within the block."""


@borrowing
def _squared_distance(xyz: Floats, a: Any, b: Any) -> float:
    i, j = np.uint64(a), np.uint64(b)
    return float((xyz[i, 0] - xyz[j, 0]) ** 2 + (xyz[i, 1] - xyz[j, 1]) ** 2 + (xyz[i, 2] - xyz[j, 2]) ** 2)


@kernel
def _median(values: Floats) -> float:
    """Return the median, sorting the values in place. NumPy's own takes seconds to compile."""
    for index in range(1, len(values)):
        while index and values[index - 1] > values[index]:
            values[index - 1], values[index] = values[index], values[index - 1]
            index -= 1
    return float(values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


@kernel
def measure_bonds(molecules: Molecules, limits: Limits) -> Bonds:
    n, elements, bonds, xyz = len(molecules.ok), molecules.elements, molecules.bonds, molecules.xyz
    shortest, longest, wrong_scale = np.full((3, n), np.nan)
    outside, worst = np.zeros(n, np.int64), np.full(n, NONE, np.int64)
    heavy = np.empty(largest_share(molecules.bond_start) + 1)
    for block in range(n):
        origin, first, stop = (
            molecules.atom_start[block],
            molecules.bond_start[block],
            molecules.bond_start[block + 1],
        )
        if not molecules.ok[block] or first == stop:
            continue
        least, most, largest_factor, count = np.inf, 0.0, 0.0, 0
        for bond in range(np.uint64(first), np.uint64(stop)):
            a, b = origin + bonds[bond, 0], origin + bonds[bond, 1]
            one, other = elements[np.uint64(a)], elements[np.uint64(b)]
            ratio = np.sqrt(_squared_distance(xyz, a, b)) / (COVALENT_RADII[one] + COVALENT_RADII[other])
            least, most = min(least, ratio), max(most, ratio)
            to_hydrogen = (one == HYDROGEN) | (other == HYDROGEN)
            heavy[np.uint64(count)] = ratio
            count += not to_hydrogen
            low, high = limits.bond_to_hydrogen if to_hydrogen else limits.bond
            if ratio < low or ratio > high:
                outside[block] += 1
                factor = max(low / ratio, ratio / high)
                if factor > largest_factor:
                    largest_factor, worst[block] = factor, np.int64(bond) - first
        shortest[block], longest[block] = least, most
        if count >= MIN_BONDS_FOR_SCALE and (least < SCALE_RANGE[0] or most > SCALE_RANGE[1]):
            median = _median(heavy[:count])
            wrong_scale[block] = np.nan if SCALE_RANGE[0] <= median <= SCALE_RANGE[1] else median
    return Bonds(shortest, longest, wrong_scale, outside, worst)


def with_guessed_bonds(molecules: Molecules) -> Molecules:
    """Return the molecules, with each atom of a block without bonds bonded to its nearest heavy atom."""
    starts = molecules.bond_start
    guessed: dict[int, NDArray[Any]] = {}
    for block in np.flatnonzero(molecules.ok & (np.diff(starts) == 0)).tolist():
        atoms = slice(*molecules.atom_start[block : block + 2])
        distances = np.linalg.norm(molecules.xyz[atoms, None] - molecules.xyz[atoms], axis=2)
        distances[:, molecules.elements[atoms] == HYDROGEN] = np.inf
        np.fill_diagonal(distances, np.inf)
        ends = np.flatnonzero(np.isfinite(distances).any(axis=1))
        guessed[block] = np.column_stack([ends, distances[ends].argmin(axis=1), np.ones_like(ends)])
    if not guessed:
        return molecules
    bonds = [guessed.get(block, own) for block, own in enumerate(np.split(molecules.bonds, starts[1:])[:-1])]
    return molecules._replace(
        bonds=np.concatenate(bonds, dtype=np.int16), bond_start=np.cumsum([0, *map(len, bonds)])
    )


@borrowing
def _are_close(points: Points, a: Any, b: Any, lane: Any) -> bool:
    x, y = points[a, 0, lane] - points[b, 0, lane], points[a, 1, lane] - points[b, 1, lane]
    z = points[a, 2, lane] - points[b, 2, lane]
    least = max(points[a, 3, lane] + points[b, 3, lane], np.float32(ONE_POINT))
    return bool(x * x + y * y + z * z < least * least)


@borrowing
def _place(molecules: Molecules, block: int, contact: float, points: Points, lane: Any) -> None:
    """Copy a block's atoms into one lane of `points`."""
    origin = np.uint64(molecules.atom_start[block])
    for atom in range(np.uint64(molecules.atom_start[block + 1]) - origin):
        element = molecules.elements[origin + atom]
        for axis in range(3):
            points[atom, axis, lane] = molecules.xyz[origin + atom, axis] - molecules.xyz[origin, axis]
        points[atom, 3, lane] = -np.inf if element == HYDROGEN else contact * CONTACT_RADII[element]


@kernel
def _closest_clash(molecules: Molecules, block: int, points: Points, lane: int) -> tuple[int, int]:
    origin, closest, pair = molecules.atom_start[block], np.inf, (NONE, NONE)
    bonds = molecules.bonds[molecules.bond_start[block] : molecules.bond_start[block + 1]]
    for a in range(molecules.atom_start[block + 1] - origin):
        for b in range(a):
            if _are_close(points, a, b, lane):
                distance = _squared_distance(molecules.xyz, origin + a, origin + b)
                for bond in bonds:
                    if max(bond[0], bond[1]) == a and min(bond[0], bond[1]) == b:
                        distance = np.inf
                if distance < closest:
                    closest, pair = distance, (b, a)
    return pair


@kernel
def find_clashes(molecules: Molecules, contact: float) -> Indices:
    """Return, for each block, the closest two atoms that are too close and not bonded, or NONE twice."""
    clashes, bonds = np.full((len(molecules.ok), 2), NONE), molecules.bonds
    points = np.zeros((largest_share(molecules.atom_start), 4, LANES), np.float32)
    close = np.empty(LANES, np.int32)
    sound = np.flatnonzero(molecules.ok)
    for first in range(0, len(sound), LANES):
        blocks, most_atoms = sound[first : first + LANES], 0
        for block in blocks:
            most_atoms = max(most_atoms, molecules.atom_start[block + 1] - molecules.atom_start[block])
        close[:] = 0
        points[:most_atoms, 0] = np.nan  # The atoms that a smaller block lacks are close to none.
        for lane, block in enumerate(blocks):
            _place(molecules, block, contact, points, np.uint64(lane))
        for a in range(np.uint64(most_atoms)):
            for b in range(a):
                for lane in range(len(blocks)):
                    close[lane] += _are_close(points, a, b, lane)
        # Bonded atoms are close too. Counting both kinds is quicker than looking each pair up.
        for lane, block in enumerate(blocks):
            unbonded = close[lane]
            for bond in range(
                np.uint64(molecules.bond_start[block]), np.uint64(molecules.bond_start[block + 1])
            ):
                unbonded -= _are_close(
                    points, np.uint64(bonds[bond, 0]), np.uint64(bonds[bond, 1]), np.uint64(lane)
                )
            if unbonded:
                clashes[block, 0], clashes[block, 1] = _closest_clash(molecules, block, points, lane)
    return clashes


def distances_from_plane(molecules: Molecules, fewest_atoms: int) -> Floats:
    """Return, for each block, how far its farthest atom is from the plane that fits it best.

    The result is infinite for a faulty block, and for one with fewer than `fewest_atoms` atoms.
    """
    sizes, farthest = np.diff(molecules.atom_start), np.full(len(molecules.ok), np.inf)
    for size in np.unique(sizes[molecules.ok & (sizes >= fewest_atoms)]):
        blocks = np.flatnonzero(molecules.ok & (sizes == size))
        xyz = molecules.xyz[molecules.atom_start[blocks, None] + np.arange(size)]
        xyz -= xyz.mean(axis=1, keepdims=True)
        normals = np.linalg.eigh(xyz.mT @ xyz)[1][..., :1]
        farthest[blocks] = np.abs(xyz @ normals).max(axis=(1, 2))
    return farthest
