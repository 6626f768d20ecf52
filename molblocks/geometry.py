"""Measure bond lengths and flatness, to decide whether coordinates are physically possible.

A bond's ratio is its length over the sum of its atoms' covalent radii.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Molecules, largest_share
from molblocks.elements import COVALENT_RADII
from molblocks.ensembles import NONE
from molblocks.jit import kernel
from molblocks.strain import Floats, squared_distance
from molblocks.topology import LOOSE, Topologies, topologies_of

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
