"""Find the dihedral that the stated angles of a torsion scan describe. All angles are in degrees."""

from typing import NamedTuple

import numpy as np

from molblocks.blocks import HYDROGEN, Floats, Indices, Mask, Molecules, bonds_of, elements_of
from molblocks.graph import graph_of, ring_bonds
from molblocks.jit import borrowing, kernel
from molblocks.vectors import dihedral

DIRECT_GAP = 10.0
"""A dihedral equals the stated angles if its median gap from them is this many degrees or less."""


class Fit(NamedTuple):
    """How well each scan follows its stated angles. Each array has one value for each scan."""

    misfit: Floats
    """The largest gap under the best sign and constant. It is infinite if there is no inter-ring bond."""
    sign: Indices
    """1 if the dihedral grows with the stated angle, -1 if it shrinks, and 0 if the scan does not show it."""
    is_direct: Mask
    """Whether some inter-ring dihedral equals the stated angle itself, with no other sign or constant."""


@kernel
def inter_ring_dihedrals(molecules: Molecules, block: int) -> list[tuple[int, int, int, int]]:
    """Return the four heavy atoms of every dihedral about an acyclic bond between two ring atoms."""
    elements, bonds = elements_of(molecules, block), bonds_of(molecules, block)
    in_ring, graph = ring_bonds(len(elements), bonds), graph_of(len(elements), bonds)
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
        for left in range(graph.start[b + 1] - 1, int(graph.start[b]) - 1, -1):  # In bond order.
            for right in range(graph.start[c + 1] - 1, int(graph.start[c]) - 1, -1):
                a, d = np.int64(graph.neighbour[left]), np.int64(graph.neighbour[right])
                if a != c and d != b and HYDROGEN not in (elements[a], elements[d]):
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
def _wrapped(angle: float) -> float:
    """Return the same direction as an angle between -180 and 180."""
    return float(angle - 360.0 * np.floor(angle / 360.0 + 0.5))


@borrowing
def _is_direct(measured: Floats, stated: Floats, count: int) -> bool:
    """Say whether the median gap between the first `count` angles of each kind is within `DIRECT_GAP`."""
    near, largest_near, smallest_far = 0, 0.0, 180.0
    for position in range(count):
        gap = abs(_wrapped(measured[position] - stated[position]))
        if gap <= DIRECT_GAP:
            near, largest_near = near + 1, max(largest_near, gap)
        else:
            smallest_far = min(smallest_far, gap)
    # If exactly half are near, the median lies midway between the two halves.
    return 2 * near > count or (2 * near == count and (largest_near + smallest_far) / 2 <= DIRECT_GAP)


@borrowing
def _misfit(measured: Floats, stated: Floats, count: int, sign: int) -> float:
    """Return the largest gap between the first `count` angles of each kind, under the best constant."""
    low = high = 0.0
    for position in range(1, count):
        gap = _wrapped(measured[position] - measured[0] - sign * (stated[position] - stated[0]))
        low, high = min(low, gap), max(high, gap)
    return (high - low) / 2


@kernel
def fit_inter_ring_dihedrals(
    molecules: Molecules,
    starts: Indices,
    typical: Indices,
    counted: Mask,
    angles: Floats,
    tolerance: float,
) -> Fit:
    """Try the inter-ring dihedrals of each scan, until one follows the stated angles and one equals them.

    `angles` has the stated angle of each block. The counted blocks must have the heavy atoms of their scan's
    typical block. A single one fits perfectly, if it has an inter-ring bond. A scan shows its sign if the
    other sign fits worse by more than the tolerance.
    """
    misfit, sign = np.zeros(len(typical)), np.zeros(len(typical), np.int64)
    is_direct = np.zeros(len(typical), np.bool_)
    members = np.empty(len(counted), np.int64)
    measured, stated = np.empty(len(counted)), np.empty(len(counted))
    for scan in range(len(typical)):
        count = 0
        for block in range(starts[scan], starts[scan + 1]):
            if counted[block]:
                members[count], stated[count] = block, angles[block]
                count += 1
        if not count:
            continue
        misfit[scan] = np.inf
        for atoms in inter_ring_dihedrals(molecules, typical[scan]):
            measure_dihedral(molecules, members[:count], typical[scan], atoms, measured)
            if misfit[scan] > tolerance:
                same, opposite = _misfit(measured, stated, count, 1), _misfit(measured, stated, count, -1)
                misfit[scan] = min(misfit[scan], same, opposite)
                if misfit[scan] <= tolerance and abs(same - opposite) > tolerance:
                    sign[scan] = 1 if same < opposite else -1
            is_direct[scan] |= _is_direct(measured, stated, count)
            if misfit[scan] <= tolerance and is_direct[scan]:
                break
    return Fit(misfit, sign, is_direct)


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
