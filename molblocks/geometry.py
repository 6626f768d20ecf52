"""Measure bond lengths and flatness, to decide whether coordinates are physically possible.

A bond's ratio is its length over the sum of its atoms' covalent radii.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Floats, Indices, Mask, Molecules, bonds_of, elements_of, largest_share
from molblocks.elements import COVALENT_RADII
from molblocks.ensembles import NONE
from molblocks.graph import HYDROGEN_BOND, Elements
from molblocks.jit import borrowing, kernel
from molblocks.limits import LOOSE, STRETCH_RANGE, STRETCH_RANGE_TO_HYDROGEN
from molblocks.topology import Topologies, topologies_of
from molblocks.vectors import squared_distance

MIN_BONDS_FOR_SCALE = 5
SCALE_RANGE = (0.7, 1.4)
LONGEST_HYDROGEN_BOND = 4.0


class Limits(NamedTuple):
    """The range of ratios allowed for a bond whose usual length is unknown or is not used."""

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


@borrowing
def _wrong_scale(ratios: Floats, to_hydrogen: Mask) -> float:
    """Return the median ratio of the heavy-atom bonds if it is outside SCALE_RANGE, and otherwise NaN.

    Those ratios are sorted into the start of the array. NumPy's own median takes seconds to compile.
    """
    count = 0
    for bond in range(len(ratios)):
        if not to_hydrogen[bond]:
            ratio, place, count = ratios[bond], count, count + 1
            while place and ratios[place - 1] > ratio:
                ratios[place], place = ratios[place - 1], place - 1
            ratios[place] = ratio
    if count < MIN_BONDS_FOR_SCALE:
        return np.nan
    median = float(ratios[count // 2] + ratios[(count - 1) // 2]) / 2
    return np.nan if SCALE_RANGE[0] <= median <= SCALE_RANGE[1] else median


class _BondTable(NamedTuple):
    """What is known of each bond of one molecule before any coordinates are read."""

    radii: Floats
    usual: Floats
    """The usual length as a share of the radii. It is 1 for a bond that has only the loose limits."""
    low: Floats
    high: Floats
    to_hydrogen: Mask


@borrowing
def _describe_bonds(
    elements: Elements, bonds: NDArray[np.int16], usual_length: Floats, limits: Limits, table: _BondTable
) -> None:
    for bond in range(len(bonds)):
        one, other = elements[np.uint64(bonds[bond, 0])], elements[np.uint64(bonds[bond, 1])]
        to_hydrogen = table.to_hydrogen[bond] = (one == HYDROGEN) | (other == HYDROGEN)
        usual = usual_length[bond]
        low, high = STRETCH_RANGE_TO_HYDROGEN if to_hydrogen else STRETCH_RANGE
        if usual == LOOSE:
            usual, (low, high) = 1.0, limits.bond_to_hydrogen if to_hydrogen else limits.bond
        table.radii[bond] = COVALENT_RADII[one] + COVALENT_RADII[other]
        table.usual[bond], table.low[bond], table.high[bond] = usual, low, high


@borrowing
def _excess(ratios: Floats, table: _BondTable, bond: int) -> float:
    """Return how far a bond's stretch is beyond its limits. The result is negative for a sound bond."""
    stretch = ratios[bond] / table.usual[bond]
    return max(table.low[bond] - stretch, stretch - table.high[bond])  # type: ignore[no-any-return]


@kernel
def measure_bonds(molecules: Molecules, topologies: Topologies, limits: Limits, even_if_sound: bool) -> Bonds:
    """Measure every block's bonds. A sound block's worst bond is given only if wanted `even_if_sound`."""
    n, room, described = len(molecules.ok), largest_share(molecules.bond_start), NONE
    shortest, longest, wrong_scale, stretches = np.full((4, n), np.nan)
    outside, worst, ratios = np.zeros(n, np.int64), np.full(n, NONE, np.int64), np.empty(room)
    table = _BondTable(
        np.empty(room), np.empty(room), np.empty(room), np.empty(room), np.empty(room, np.bool_)
    )
    for block in range(n):
        origin, first = molecules.atom_start[block], molecules.bond_start[block]
        count, least, most, broken = molecules.bond_start[block + 1] - first, np.inf, 0.0, 0
        if not molecules.ok[block] or not count:
            continue
        if topologies.model[block] != described:
            described = topologies.model[block]
            usual_length = topologies.usual_length[molecules.bond_start[described] :]
            _describe_bonds(
                elements_of(molecules, block), bonds_of(molecules, block), usual_length, limits, table
            )
        # These are separate loops so that the second, with the slow arithmetic, gets vector instructions.
        for bond in range(count):
            a, b = molecules.bonds[np.uint64(first + bond), 0], molecules.bonds[np.uint64(first + bond), 1]
            ratios[bond] = squared_distance(molecules.xyz, origin + a, origin + b)
        for bond in range(count):
            ratios[bond] = np.sqrt(ratios[bond]) / table.radii[bond]
            broken += _excess(ratios, table, bond) > 0
        for bond in range(count):
            least, most = min(least, ratios[bond]), max(most, ratios[bond])
        shortest[block], longest[block], outside[block] = least, most, broken
        for bond in range(count if broken or even_if_sound else 0):
            if not bond or _excess(ratios, table, bond) > _excess(ratios, table, worst[block]):
                worst[block], stretches[block] = bond, ratios[bond] / table.usual[bond]
        if least < SCALE_RANGE[0] or most > SCALE_RANGE[1]:
            wrong_scale[block] = _wrong_scale(ratios[:count], table.to_hydrogen)
    return Bonds(shortest, longest, wrong_scale, outside, worst, stretches)


def have_sound_bonds(molecules: Molecules, limits: Limits) -> NDArray[np.bool_]:
    """Return a mask of the blocks that are neither torn nor rescaled."""
    bonds = measure_bonds(molecules, topologies_of(molecules, limits.judges_shape), limits, False)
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


def without_hydrogen_bonds(molecules: Molecules) -> Molecules:
    """Leave out the hydrogen bonds. They are contacts, with no bearing on the shape of either atom.

    One that is too long to be a contact stays, so that it is reported as a torn bond.
    """
    if not len(drawn := np.flatnonzero(molecules.bonds[:, 2] == HYDROGEN_BOND)):
        return molecules
    origins = molecules.atom_start[np.searchsorted(molecules.bond_start, drawn, side="right") - 1]
    ends = molecules.xyz[origins[:, None] + molecules.bonds[drawn, :2]]
    dropped = drawn[np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) <= LONGEST_HYDROGEN_BOND]
    starts = molecules.bond_start - np.searchsorted(dropped, molecules.bond_start)
    return molecules._replace(bonds=np.delete(molecules.bonds, dropped, axis=0), bond_start=starts)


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
