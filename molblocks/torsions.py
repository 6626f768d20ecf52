"""Find the dihedral that a list of scan angles describes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Molecules
from molblocks.ensembles import NONE
from molblocks.graph import ring_bonds
from molblocks.jit import borrowing, kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Fit(NamedTuple):
    """Per ensemble."""

    misfit: Floats
    """Degrees: the largest gap under the best sign and constant. Infinite with no inter-ring bond."""
    atoms: Indices
    """The dihedral's four atoms, numbered as in the ensemble's typical block."""


@borrowing
def dihedral(xyz: Floats, a: int, b: int, c: int, d: int) -> float:
    """In degrees."""
    ux, uy, uz = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
    vx, vy, vz = xyz[c, 0] - xyz[b, 0], xyz[c, 1] - xyz[b, 1], xyz[c, 2] - xyz[b, 2]
    wx, wy, wz = xyz[d, 0] - xyz[c, 0], xyz[d, 1] - xyz[c, 1], xyz[d, 2] - xyz[c, 2]
    mx, my, mz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    nx, ny, nz = vy * wz - vz * wy, vz * wx - vx * wz, vx * wy - vy * wx
    sine = np.sqrt(vx * vx + vy * vy + vz * vz) * (ux * nx + uy * ny + uz * nz)
    return float(np.degrees(np.arctan2(sine, mx * nx + my * ny + mz * nz)))


@borrowing
def _wrap(degrees: float) -> float:
    return float(degrees - 360.0 * np.floor(degrees / 360.0 + 0.5))


@borrowing
def _same_heavy_atom(elements: NDArray[np.uint8], model: int, atom: int, start: int) -> int:
    """Where the atom of one block lies in another, whose hydrogens may sit elsewhere in the order."""
    rank = 0
    for before in range(model, model + atom):
        rank += elements[before] != HYDROGEN
    at = start
    while rank > 0 or elements[at] == HYDROGEN:
        rank -= elements[at] != HYDROGEN
        at += 1
    return at


@borrowing
def _misfit(
    molecules: Molecules, members: Indices, model: int, quad: tuple[int, int, int, int], angles: Floats
) -> float:
    elements, xyz, origin = molecules.elements, molecules.xyz, molecules.atom_start[model]
    first = low = high = mirrored_low = mirrored_high = 0.0
    for position in range(len(members)):
        block = members[position]
        start = molecules.atom_start[block]
        a, b, c, d = start + quad[0], start + quad[1], start + quad[2], start + quad[3]
        if molecules.chemistry[block] != molecules.chemistry[model]:
            a, b = (
                _same_heavy_atom(elements, origin, quad[0], start),
                _same_heavy_atom(elements, origin, quad[1], start),
            )
            c, d = (
                _same_heavy_atom(elements, origin, quad[2], start),
                _same_heavy_atom(elements, origin, quad[3], start),
            )
        measured = dihedral(xyz, a, b, c, d)
        if position == 0:
            first = measured
        turned, stated = measured - first, angles[block] - angles[members[0]]
        gap, mirrored_gap = _wrap(turned - stated), _wrap(turned + stated)
        low, high = min(low, gap), max(high, gap)
        mirrored_low, mirrored_high = min(mirrored_low, mirrored_gap), max(mirrored_high, mirrored_gap)
    return min(high - low, mirrored_high - mirrored_low) / 2


@borrowing
def _ends(bonds: NDArray[np.int16], bond: int) -> tuple[int, int]:
    return np.int64(bonds[bond, 0]), np.int64(bonds[bond, 1])  # type: ignore[return-value]


@borrowing
def _other_end(bonds: NDArray[np.int16], bond: int, atom: int) -> int:
    first, second = _ends(bonds, bond)
    return second if first == atom else first if second == atom else NONE


@kernel
def fit_inter_ring_dihedrals(
    molecules: Molecules,
    starts: Indices,
    typical: Indices,
    counted: NDArray[np.bool_],
    angles: Floats,
    good_enough: float,
) -> Fit:
    """Try each dihedral about each acyclic bond between two ring atoms, until one is good enough.

    `angles` holds degrees per block. Counted blocks must have the heavy atoms of their ensemble's
    typical block. An ensemble with fewer than two of them fits perfectly.
    """
    misfit, atoms = np.zeros(len(typical)), np.full((len(typical), 4), NONE, np.int64)
    members = np.empty(len(counted), np.int64)
    for ensemble in range(len(typical)):
        count, model = 0, typical[ensemble]
        for block in range(starts[ensemble], starts[ensemble + 1]):
            members[count] = block
            count += counted[block]
        if count < 2:
            continue
        elements = molecules.elements[molecules.atom_start[model] : molecules.atom_start[model + 1]]
        bonds = molecules.bonds[molecules.bond_start[model] : molecules.bond_start[model + 1]]
        in_ring = ring_bonds(len(elements), bonds)
        ring_atom = np.zeros(len(elements), np.bool_)
        for bond in range(len(bonds)):
            if in_ring[bond]:
                for atom in (bonds[bond, 0], bonds[bond, 1]):
                    ring_atom[atom] = elements[atom] != HYDROGEN
        best = np.inf
        for bond in range(len(bonds)):
            b, c = _ends(bonds, bond)
            if in_ring[bond] or not (ring_atom[b] and ring_atom[c]):
                continue
            for left in range(len(bonds)):
                a = _other_end(bonds, left, b)
                if a < 0 or a == c or elements[a] == HYDROGEN:
                    continue
                for right in range(len(bonds)):
                    if best <= good_enough:
                        break
                    d = _other_end(bonds, right, c)
                    if d < 0 or d == b or elements[d] == HYDROGEN:
                        continue
                    gap = _misfit(molecules, members[:count], model, (a, b, c, d), angles)
                    if gap < best:
                        best = gap
                        atoms[ensemble, 0], atoms[ensemble, 1], atoms[ensemble, 2], atoms[ensemble, 3] = (
                            a,
                            b,
                            c,
                            d,
                        )
        misfit[ensemble] = best
    return Fit(misfit, atoms)
