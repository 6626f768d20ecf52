"""Measure bond lengths and flatness, to decide whether coordinates are physically possible.

A bond's ratio is its length over the sum of its atoms' covalent radii.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Floats, Indices, Molecules, largest_share
from molblocks.elements import COVALENT_RADII
from molblocks.ensembles import NONE
from molblocks.jit import kernel
from molblocks.topology import LOOSE, Topologies, topologies_of
from molblocks.vectors import squared_distance

MIN_BONDS_FOR_SCALE = 5
SCALE_RANGE = (0.7, 1.4)
STRETCH_RANGE = (0.78, 1.24)
"""The limits on a bond's length over its usual length, where the shape is judged."""


class Limits(NamedTuple):
    """The lowest and the highest ratio of a bond that has no usual length."""

    bond: tuple[float, float]
    bond_to_hydrogen: tuple[float, float]
    judges_shape: bool = False
    """Whether the rules on usual lengths, angles, rings, double bonds and contacts apply too."""


class Bonds(NamedTuple):
    """The bond ratios of each block. A block that is not ok or has no bond gets NaN, 0 or NONE."""

    shortest: Floats
    longest: Floats
    wrong_scale: Floats
    """The median ratio of the block's heavy-atom bonds if that is outside SCALE_RANGE, and otherwise NaN."""
    outside: NDArray[np.int64]
    """The number of bonds that break their limits."""
    worst: NDArray[np.int64]
    """The bond that is closest to a limit or farthest beyond one, counted within the block."""
    stretch: Floats
    """That bond's length over its usual length or, if it has none, its ratio."""


@kernel
def _median(values: Floats) -> float:
    """Return the median, sorting the values in place. NumPy's own takes seconds to compile."""
    for index in range(1, len(values)):
        while index and values[index - 1] > values[index]:
            values[index - 1], values[index] = values[index], values[index - 1]
            index -= 1
    return float(values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2


@kernel
def measure_bonds(molecules: Molecules, topologies: Topologies, limits: Limits) -> Bonds:
    n, elements, bonds, xyz = len(molecules.ok), molecules.elements, molecules.bonds, molecules.xyz
    shortest, longest, wrong_scale, stretches = np.full((4, n), np.nan)
    outside, worst = np.zeros(n, np.int64), np.full(n, NONE, np.int64)
    heavy, starts = np.empty(largest_share(molecules.bond_start) + 1), molecules.bond_start
    for block in range(n):
        if not molecules.ok[block] or starts[block] == starts[block + 1]:
            continue
        origin, first, of_model = molecules.atom_start[block], starts[block], starts[topologies.model[block]]
        least, most, count, largest_excess = np.inf, 0.0, 0, -np.inf
        for bond in range(starts[block + 1] - first):
            a, b = origin + bonds[np.uint64(first + bond), 0], origin + bonds[np.uint64(first + bond), 1]
            one, other = elements[np.uint64(a)], elements[np.uint64(b)]
            ratio = np.sqrt(squared_distance(xyz, a, b)) / (COVALENT_RADII[one] + COVALENT_RADII[other])
            least, most = min(least, ratio), max(most, ratio)
            to_hydrogen = (one == HYDROGEN) | (other == HYDROGEN)
            heavy[np.uint64(count)] = ratio
            count += not to_hydrogen
            low, high = limits.bond_to_hydrogen if to_hydrogen else limits.bond
            usual = topologies.usual_length[np.uint64(of_model + bond)]
            stretch = ratio if usual == LOOSE else ratio / usual
            if usual != LOOSE:
                low, high = STRETCH_RANGE
            excess = max(low - stretch, stretch - high)
            outside[block] += excess > 0
            if excess > largest_excess:
                largest_excess, worst[block], stretches[block] = excess, bond, stretch
        shortest[block], longest[block] = least, most
        if count >= MIN_BONDS_FOR_SCALE and (least < SCALE_RANGE[0] or most > SCALE_RANGE[1]):
            median = _median(heavy[:count])
            wrong_scale[block] = np.nan if SCALE_RANGE[0] <= median <= SCALE_RANGE[1] else median
    return Bonds(shortest, longest, wrong_scale, outside, worst, stretches)


def have_sound_bonds(molecules: Molecules, limits: Limits) -> NDArray[np.bool_]:
    """Return a mask of the blocks that are neither torn nor rescaled."""
    bonds = measure_bonds(molecules, topologies_of(molecules, limits.judges_shape), limits)
    return np.asarray((bonds.outside == 0) & np.isnan(bonds.wrong_scale))


@kernel
def _nearest_heavy_atoms(molecules: Molecules, blocks: Indices) -> Indices:
    """Return, for each atom of these blocks, the nearest other heavy atom of its block. The rest get NONE."""
    nearest, starts = np.full(len(molecules.elements), NONE), molecules.atom_start
    for block in blocks:
        for atom in range(starts[block], starts[block + 1]):
            least = np.inf
            for other in range(starts[block], starts[block + 1]):
                apart = squared_distance(molecules.xyz, atom, other)
                if other != atom and molecules.elements[other] != HYDROGEN and apart < least:
                    least, nearest[atom] = apart, other - starts[block]
    return nearest


def with_guessed_bonds(molecules: Molecules) -> Molecules:
    """Return the molecules, with each atom of a block without bonds bonded to its nearest heavy atom."""
    starts = molecules.bond_start
    if not len(unbonded := np.flatnonzero(molecules.ok & (np.diff(starts) == 0))):
        return molecules
    nearest = _nearest_heavy_atoms(molecules, unbonded)
    atoms = np.flatnonzero(nearest != NONE)
    owners = np.searchsorted(molecules.atom_start, atoms, side="right") - 1
    guessed = np.column_stack([atoms - molecules.atom_start[owners], nearest[atoms], np.ones_like(atoms)])
    return molecules._replace(
        bonds=np.insert(molecules.bonds, starts[owners], guessed, axis=0),
        bond_start=starts + np.searchsorted(owners, np.arange(len(starts))),
    )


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
