"""Compute the RMSD between conformers, as they lie or after the best superposition and symmetry."""

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from molblocks.blocks import Floats, Indices
from molblocks.ensembles import NONE
from molblocks.jit import borrowing, kernel

NEWTON_STEPS = 50
MAX_SYMMETRIES = 100_000
# The ends of a nitro, carboxyl or amidine group differ only in how the bonds were drawn.
CONJUGATED_ENDS = Chem.MolFromSmarts("[O,N;D1]-*=[O,N;D1]")


@kernel
def _largest_eigenvalue(entries: tuple[float, ...]) -> float:
    """Return the largest eigenvalue of the symmetric 4×4 matrix that has these entries."""
    return float(np.linalg.eigvalsh(np.array(entries).reshape(4, 4))[-1])


@borrowing
def _best_overlap(first: Floats, second: Floats, order: Indices, squares: float, to_beat: float) -> float:
    """Return the best overlap of `first` and a rotated `second[order]`, or `to_beat` if that is larger.

    The overlap is the sum of the atoms' dot products. Both conformers are centred on the origin, and
    `squares` is the sum of their squared coordinates. The best overlap is the largest eigenvalue of Horn's
    quaternion matrix. Newton's method on its characteristic polynomial is fast, but loses digits at a double
    root (linear molecules) and near zero RMSD. There the matrix is diagonalised.
    """
    xx = xy = xz = yx = yy = yz = zx = zy = zz = 0.0
    for atom in range(len(order)):
        ax, ay, az = first[atom, 0], first[atom, 1], first[atom, 2]
        other = np.uint64(order[atom])
        bx, by, bz = second[other, 0], second[other, 1], second[other, 2]
        xx, xy, xz = xx + ax * bx, xy + ax * by, xz + ax * bz
        yx, yy, yz = yx + ay * bx, yy + ay * by, yz + ay * bz
        zx, zy, zz = zx + az * bx, zy + az * by, zz + az * bz

    a, b, c, d = xx + yy + zz, yz - zy, zx - xz, xy - yx
    e, f, g = xx - yy - zz, xy + yx, zx + xz
    h, i, j = yy - xx - zz, yz + zy, zz - xx - yy
    quadratic = -2 * (xx * xx + xy * xy + xz * xz + yx * yx + yy * yy + yz * yz + zx * zx + zy * zy + zz * zz)
    linear = -8 * (xx * (yy * zz - yz * zy) - xy * (yx * zz - yz * zx) + xz * (yx * zy - yy * zx))
    constant = (
        (a * e - b * b) * (h * j - i * i)
        - (a * f - b * c) * (f * j - g * i)
        + (a * g - b * d) * (f * i - g * h)
        + (b * f - c * e) * (c * j - d * i)
        - (b * g - d * e) * (c * i - d * h)
        + (c * g - d * f) ** 2
    )
    root = squares / 2
    for _ in range(NEWTON_STEPS):
        slope = (4 * root * root + 2 * quadratic) * root + linear
        if not slope > 1e-3 * root**3:
            break
        step = (((root * root + quadratic) * root + linear) * root + constant) / slope
        root -= step
        if root < to_beat * (1 - 1e-9):  # Later steps can only lower the root further.
            return to_beat
        if abs(step) < 1e-11 * root:
            if squares - 2 * root > 1e-4 * len(order):
                return max(root, to_beat)
            break
    return max(_largest_eigenvalue((a, b, c, d, b, e, f, g, c, f, h, i, d, g, i, j)), to_beat)


@borrowing
def _centre(xyz: Floats) -> float:
    """Move a conformer's centre to the origin, and return the sum of its squared coordinates."""
    squares = 0.0
    for axis in range(3):
        total = 0.0
        for atom in range(len(xyz)):
            total += xyz[atom, axis]
        for atom in range(len(xyz)):
            xyz[atom, axis] -= total / len(xyz)
            squares += xyz[atom, axis] ** 2
    return squares


@kernel
def superposed_matrix(conformers: Floats, orders: Indices) -> Floats:
    """Return the matrix of RMSDs after superposition, taking for each pair the best of the given atom orders.

    `conformers` has the shape (conformers, atoms, 3).
    """
    count, atoms = conformers.shape[:2]
    centred, squares = conformers.copy(), np.zeros(count)
    for conformer in range(count):
        squares[conformer] = _centre(centred[conformer])
    matrix = np.zeros((count, count))
    for later in range(count):
        for earlier in range(later):
            first, second = centred[later], centred[earlier]
            both, overlap = squares[later] + squares[earlier], 0.0
            for order in range(len(orders)):
                overlap = _best_overlap(first, second, orders[order], both, overlap)
            matrix[later, earlier] = matrix[earlier, later] = np.sqrt(max(both - 2 * overlap, 0.0) / atoms)
    return matrix


@kernel
def earlier_alike(
    elements: NDArray[np.uint8], xyz: Floats, starts: Indices, first: int, window: int, tolerance: float
) -> tuple[Indices, Floats]:
    """Return, for each conformer from `first` on, an earlier one within the tolerance or NONE, and its RMSD.

    Conformer i has the atoms `starts[i]:starts[i + 1]`, and `xyz` is centred in place. A conformer is
    compared with at most `window` before it, as far back as they all have its elements.
    """
    alike, rmsd = np.full(len(starts) - 1, NONE), np.zeros(len(starts) - 1)
    radii, squares, order, run = np.zeros(len(xyz)), np.zeros(len(alike)), np.arange(len(xyz)), 0
    for later in range(len(alike)):
        at, atoms = starts[later], starts[later + 1] - starts[later]
        squares[later] = _centre(xyz[at : at + atoms])
        continues = starts[run + 1] - starts[run] == atoms
        for atom in range(at, at + atoms):
            radii[atom] = np.sqrt(xyz[atom, 0] ** 2 + xyz[atom, 1] ** 2 + xyz[atom, 2] ** 2)
            continues = continues and elements[atom] == elements[starts[run] + atom - at]
        run, allowed = run if continues else later, tolerance**2 * atoms
        for earlier in range(max(run, later - window), later if later >= first else 0):
            # No rotation changes an atom's distance from the centre, so these rule out most pairs at once.
            other, atom, apart = starts[earlier], 0, 0.0
            while atom < atoms and apart <= allowed:
                atom, apart = atom + 1, apart + (radii[at + atom] - radii[other + atom]) ** 2
            if apart <= allowed:
                both = squares[later] + squares[earlier]
                apart = both - 2 * _best_overlap(xyz[at:], xyz[other:], order[:atoms], both, 0.0)
            if apart <= allowed:
                alike[later], rmsd[later] = earlier, np.sqrt(max(apart, 0.0) / atoms)
                break
    return alike, rmsd


def superposed(conformers: Floats) -> Floats:
    """Return the matrix of RMSDs after superposition without reflection, with atoms matched in file order."""
    return superposed_matrix(conformers, np.arange(conformers.shape[1])[None])


def raw(conformers: Floats) -> Floats:
    """Return the matrix of RMSDs between the conformers as they lie, without superposition."""
    squares = np.stack([np.square(conformers - one).sum(axis=(1, 2)) for one in conformers])
    return np.asarray(np.sqrt(squares / conformers.shape[1]))


class TooSymmetric(Exception):
    """The molecule has more than MAX_SYMMETRIES automorphisms."""


def automorphisms(molecule: Chem.Mol) -> NDArray[np.int64]:
    """Return every order of a sanitised molecule's atoms that keeps its graph, one order in each row.

    This changes the molecule: the ends of its nitro, carboxyl and amidine groups are made alike.
    """
    for single, centre, double in molecule.GetSubstructMatches(CONJUGATED_ENDS):
        for end in (single, double):
            molecule.GetAtomWithIdx(end).SetFormalCharge(0)
            molecule.GetBondBetweenAtoms(end, centre).SetBondType(Chem.BondType.ONEANDAHALF)
    matches = molecule.GetSubstructMatches(molecule, uniquify=False, maxMatches=MAX_SYMMETRIES + 1)
    if len(matches) > MAX_SYMMETRIES:
        raise TooSymmetric(f"it has more than {MAX_SYMMETRIES:,} symmetries")
    return np.array(matches or [range(molecule.GetNumAtoms())], np.int64)
