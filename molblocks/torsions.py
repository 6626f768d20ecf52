"""Find the dihedral that the stated angles of a torsion scan describe. All angles are in degrees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Molecules
from molblocks.graph import ring_bonds
from molblocks.jit import borrowing, kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Fit(NamedTuple):
    """How well each scan follows its stated angles."""

    misfit: Floats
    """The largest gap under the best sign and constant. It is infinite if there is no inter-ring bond."""
    sign: Indices
    """1 if the dihedral grows with the stated angle, -1 if it shrinks, and 0 if the scan does not show it."""


@borrowing
def dihedral(xyz: Floats, a: int, b: int, c: int, d: int) -> float:
    """Return the dihedral angle of four atoms, with IUPAC's sign."""
    ux, uy, uz = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
    vx, vy, vz = xyz[c, 0] - xyz[b, 0], xyz[c, 1] - xyz[b, 1], xyz[c, 2] - xyz[b, 2]
    wx, wy, wz = xyz[d, 0] - xyz[c, 0], xyz[d, 1] - xyz[c, 1], xyz[d, 2] - xyz[c, 2]
    mx, my, mz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    nx, ny, nz = vy * wz - vz * wy, vz * wx - vx * wz, vx * wy - vy * wx
    sine = np.sqrt(vx * vx + vy * vy + vz * vz) * (ux * nx + uy * ny + uz * nz)
    return float(np.degrees(np.arctan2(sine, mx * nx + my * ny + mz * nz)))


@borrowing
def _other_heavy_end(elements: NDArray[np.uint8], bonds: NDArray[np.int16], bond: int, atom: int) -> int:
    """Return the heavy atom that the bond joins to `atom`, or -1 if it joins none."""
    first, second = np.int64(bonds[bond, 0]), np.int64(bonds[bond, 1])
    other = second if first == atom else first if second == atom else -1
    return other if other >= 0 and elements[other] != HYDROGEN else -1  # type: ignore[return-value]


@kernel
def inter_ring_dihedrals(molecules: Molecules, block: int) -> list[tuple[int, int, int, int]]:
    """Return the four heavy atoms of every dihedral about an acyclic bond between two ring atoms."""
    elements = molecules.elements[molecules.atom_start[block] : molecules.atom_start[block + 1]]
    bonds = molecules.bonds[molecules.bond_start[block] : molecules.bond_start[block + 1]]
    in_ring = ring_bonds(len(elements), bonds)
    is_ring_atom = np.zeros(len(elements), np.bool_)
    for bond in range(len(bonds)):
        if in_ring[bond]:
            for atom in (bonds[bond, 0], bonds[bond, 1]):
                is_ring_atom[atom] = elements[atom] != HYDROGEN
    found = []
    for bond in range(len(bonds)):
        b, c = np.int64(bonds[bond, 0]), np.int64(bonds[bond, 1])
        if in_ring[bond] or not (is_ring_atom[b] and is_ring_atom[c]):
            continue
        for left in range(len(bonds)):
            a = _other_heavy_end(elements, bonds, left, b)  # type: ignore[arg-type]
            if a < 0 or a == c:
                continue
            for right in range(len(bonds)):
                d = _other_heavy_end(elements, bonds, right, c)  # type: ignore[arg-type]
                if d >= 0 and d != b:
                    found.append((a, b, c, d))
    return found  # type: ignore[return-value]


@borrowing
def _same_heavy_atom(molecules: Molecules, model: int, atom: int, block: int) -> int:
    """Return the position in the atom arrays of the block's counterpart of an atom of the model.

    The two blocks have the same heavy atoms, but their hydrogens may stand elsewhere in the order.
    """
    elements, position = molecules.elements, molecules.atom_start[block]
    if molecules.chemistry[block] == molecules.chemistry[model]:
        return position + atom  # type: ignore[no-any-return]
    heavy_atoms_before = 0
    for earlier in range(molecules.atom_start[model], molecules.atom_start[model] + atom):
        heavy_atoms_before += elements[earlier] != HYDROGEN
    while heavy_atoms_before > 0 or elements[position] == HYDROGEN:
        heavy_atoms_before -= elements[position] != HYDROGEN
        position += 1
    return position  # type: ignore[no-any-return]


@borrowing
def measure_dihedral(
    molecules: Molecules, blocks: Indices, model: int, atoms: tuple[int, int, int, int], out: Floats
) -> None:
    """Write one dihedral of each block into `out`. Its atoms are numbered as in the block `model`."""
    for position in range(len(blocks)):
        out[position] = dihedral(
            molecules.xyz,
            _same_heavy_atom(molecules, model, atoms[0], blocks[position]),
            _same_heavy_atom(molecules, model, atoms[1], blocks[position]),
            _same_heavy_atom(molecules, model, atoms[2], blocks[position]),
            _same_heavy_atom(molecules, model, atoms[3], blocks[position]),
        )


@borrowing
def _misfit(measured: Floats, stated: Floats, count: int, sign: int) -> float:
    """Return the largest gap between the first `count` angles of each kind, under the best constant."""
    low = high = 0.0
    for position in range(1, count):
        gap = measured[position] - measured[0] - sign * (stated[position] - stated[0])
        gap -= 360.0 * np.floor(gap / 360.0 + 0.5)
        low, high = min(low, gap), max(high, gap)
    return (high - low) / 2


@kernel
def fit_inter_ring_dihedrals(
    molecules: Molecules,
    starts: Indices,
    typical: Indices,
    counted: NDArray[np.bool_],
    angles: Floats,
    tolerance: float,
) -> Fit:
    """Try the inter-ring dihedrals of each scan, until one follows the stated angles within the tolerance.

    `angles` has the stated angle of each block. The counted blocks must have the heavy atoms of their scan's
    typical block. A scan with fewer than two of them fits perfectly. A scan shows its sign if the other sign
    fits worse by more than the tolerance.
    """
    misfit, sign = np.zeros(len(typical)), np.zeros(len(typical), np.int64)
    members = np.empty(len(counted), np.int64)
    measured, stated = np.empty(len(counted)), np.empty(len(counted))
    for scan in range(len(typical)):
        count = 0
        for block in range(starts[scan], starts[scan + 1]):
            if counted[block]:
                members[count], stated[count] = block, angles[block]
                count += 1
        if count < 2:
            continue
        misfit[scan] = np.inf
        for atoms in inter_ring_dihedrals(molecules, typical[scan]):
            measure_dihedral(molecules, members[:count], typical[scan], atoms, measured)
            same, opposite = _misfit(measured, stated, count, 1), _misfit(measured, stated, count, -1)
            misfit[scan] = min(misfit[scan], same, opposite)
            if misfit[scan] <= tolerance:
                if abs(same - opposite) > tolerance:
                    sign[scan] = 1 if same < opposite else -1
                break
    return Fit(misfit, sign)


def closest_dihedral(
    molecules: Molecules, blocks: Indices, model: int, stated: Floats
) -> tuple[list[int], Floats]:
    """Return the inter-ring dihedral that most blocks follow, and how far each block is turned from the rest.

    This explains a scan that does not fit. Unlike the fit, it is not swayed by a few stray conformers.
    """
    candidates = inter_ring_dihedrals(molecules, model)
    measured = np.empty((len(candidates), len(blocks)))
    for atoms, angles in zip(candidates, measured, strict=True):
        measure_dihedral(molecules, blocks, model, atoms, angles)
    # As unit complex numbers, gaps that agree add up, wherever on the circle they lie.
    gaps = np.exp(1j * np.radians(np.concatenate([measured - stated, measured + stated])))
    best = int(np.argmax(np.abs(gaps.sum(axis=1)).round(6)))
    around_mean = np.angle(gaps[best] * gaps[best].sum().conjugate())
    turned = np.angle(np.exp(1j * (around_mean - np.median(around_mean))), deg=True)
    return list(candidates[best % len(candidates)]), np.abs(turned)
