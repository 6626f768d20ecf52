"""Describe a conformer by numbers that change when it is mirrored, but not when it is rotated or shifted."""

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import Molecules
from molblocks.jit import kernel

Shapes = NDArray[np.float32]

NUMBERS = 6
TOLERANCE = 3e-4
"""The tolerance in Å. Writing coordinates again with four decimals changes each number by about 0.00004."""
_WEIGHTS = np.random.default_rng(0).normal(size=(1000, 3))


@kernel
def describe_shapes(molecules: Molecules) -> Shapes:
    """Return six numbers that describe each block's shape, or NaN for a block that is not ok.

    Three fixed, weighted sums of the block's centred atoms are the corners of a triangle, which rotates with
    the block. The numbers are five distances among the corners and the origin, and their signed volume.
    """
    shapes, corners = np.full((len(molecules.ok), NUMBERS), np.nan, np.float32), np.empty((3, 3))
    xyz = molecules.xyz
    for block in range(len(shapes)):
        if not molecules.ok[block]:
            continue
        origin = np.uint64(molecules.atom_start[block])
        atoms = np.uint64(molecules.atom_start[block + 1]) - origin
        for axis in range(3):
            centre = a = b = c = 0.0
            for atom in range(atoms):
                centre += xyz[origin + atom, axis]
            centre /= atoms
            for atom in range(atoms):
                at = xyz[origin + atom, axis] - centre
                a, b, c = a + _WEIGHTS[atom, 0] * at, b + _WEIGHTS[atom, 1] * at, c + _WEIGHTS[atom, 2] * at
            corners[0, axis], corners[1, axis], corners[2, axis] = a, b, c
        aa = bb = cc = ab = bc = volume = 0.0
        for axis in range(3):
            a, b, c = corners[0, axis], corners[1, axis], corners[2, axis]
            aa, bb, cc, ab, bc = aa + a * a, bb + b * b, cc + c * c, ab + (a - b) ** 2, bc + (b - c) ** 2
            one, two = (axis + 1) % 3, (axis + 2) % 3
            volume += a * (corners[1, one] * corners[2, two] - corners[1, two] * corners[2, one])
        for number, square in enumerate((aa, bb, cc, ab, bc)):
            shapes[block, number] = np.sqrt(square / atoms)
        shapes[block, 5] = volume / (aa + bb + cc + 1e-12) / np.sqrt(atoms)
    return shapes


def are_alike(first: Shapes, second: Shapes) -> NDArray[np.bool_]:
    return np.asarray((np.abs(first - second) <= TOLERANCE).all(axis=-1))


def occur_among(
    kinds: NDArray[np.uint32], shapes: Shapes, their_kinds: NDArray[np.uint32], theirs: Shapes
) -> NDArray[np.bool_]:
    """Return a mask of the shapes that match some shape in `theirs`.

    The kinds are hashes of each shape's atoms, and narrow the search to molecules with the same atoms.
    """

    def places(kinds: NDArray[np.uint32], shapes: Shapes) -> NDArray[np.float64]:
        return (kinds >> 8) * 1024.0 + np.minimum(shapes[:, 0], 1000)

    order = np.argsort(their_places := places(their_kinds, theirs))
    ordered, own = their_places[order], places(kinds, shapes)
    first, stop = (np.searchsorted(ordered, own + reach) for reach in (-2 * TOLERANCE, 2 * TOLERANCE))
    return _any_alike(np.ascontiguousarray(shapes), theirs[order], first, stop)


@kernel
def _any_alike(
    shapes: Shapes, theirs: Shapes, first: NDArray[np.int64], stop: NDArray[np.int64]
) -> NDArray[np.bool_]:
    found = np.zeros(len(shapes), np.bool_)
    for index in range(len(shapes)):
        for other in range(first[index], stop[index]):
            alike = True
            for number in range(NUMBERS):
                alike &= abs(shapes[index, number] - theirs[other, number]) <= TOLERANCE
            if alike:
                found[index] = True
                break
    return found
