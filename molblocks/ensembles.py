"""Compare the conformers of each molecule. Ensemble i is the blocks `starts[i]:starts[i + 1]`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import ASK_RDKIT, HYDROGEN, SEED, Indices, Molecules, Signatures, mix
from molblocks.graph import TRIPLE
from molblocks.jit import kernel
from molblocks.vectors import squared_distance

NONE = -1


class Signature(NamedTuple):
    """Values by which blocks are compared. Each array has one for each block, which is 0 if it is not ok."""

    heavy_atoms: Signatures
    """A hash of the heavy atoms' elements in file order."""
    graph: Signatures
    """A hash of the elements and charges in file order, the bonded pairs, and each atom's total bond order.

    Kekulé forms have the same value, because they keep every atom's total.
    """
    hydrogens: Indices


@kernel
def signatures(molecules: Molecules) -> Signature:
    n = len(molecules.ok)
    heavy_atoms, graph, hydrogens = np.zeros(n, np.uint64), np.zeros(n, np.uint64), np.zeros(n, np.int64)
    for block in range(n):
        if not molecules.ok[block]:
            continue
        last = block - 1
        if block and molecules.ok[last] and molecules.chemistry[block] == molecules.chemistry[last]:
            heavy_atoms[block], graph[block] = heavy_atoms[last], graph[last]
            hydrogens[block] = hydrogens[last]
            continue
        heavy = whole = SEED
        for atom in range(molecules.atom_start[block], molecules.atom_start[block + 1]):
            element = molecules.elements[atom]
            charge = molecules.charges[atom]
            whole = mix(whole, np.int64(element) + 256 * np.int64(charge))
            if charge == ASK_RDKIT:
                whole = mix(whole, molecules.chemistry[block])
            if element == HYDROGEN:
                hydrogens[block] += 1
            else:
                heavy = mix(heavy, element)
        for bond in range(molecules.bond_start[block], molecules.bond_start[block + 1]):
            first, second = np.int64(molecules.bonds[bond, 0]), np.int64(molecules.bonds[bond, 1])
            order = np.uint64(molecules.bonds[bond, 2])
            whole += mix(mix(SEED, min(first, second)), max(first, second))
            # Each atom's share of this sum is proportional to its total bond order.
            whole += order * (mix(mix(SEED, first), -1) + mix(mix(SEED, second), -1))
            if order > TRIPLE:  # The type of an aromatic or a query bond is no order.
                whole += mix(molecules.chemistry[block], bond - molecules.bond_start[block])
        heavy_atoms[block], graph[block] = heavy, whole
    return Signature(heavy_atoms, graph, hydrogens)


@kernel
def typical_members(values: Signatures, counted: NDArray[np.bool_], starts: Indices) -> Indices:
    """Return, for each ensemble, the first counted block that has its most common value, or NONE.

    Comparing with this block rather than the first blames the odd one out even where it comes first.
    """
    typical = np.full(len(starts) - 1, NONE, np.int64)
    for ensemble in range(len(typical)):
        stop, most = starts[ensemble + 1], 0
        for block in range(starts[ensemble], stop):
            if stop - block <= most:
                break
            if counted[block]:
                alike = 0
                for other in range(block, stop):
                    alike += counted[other] and values[other] == values[block]
                if alike > most:
                    most, typical[ensemble] = alike, block
    return typical


@kernel
def earlier_copies(geometries: Signatures, starts: Indices) -> Indices:
    """Return, for each block, the first earlier one of its ensemble with the same signature, or NONE."""
    copies = np.full(len(geometries), NONE, np.int64)
    for ensemble in range(len(starts) - 1):
        for block in range(starts[ensemble] + 1, starts[ensemble + 1]):
            for earlier in range(starts[ensemble], block if geometries[block] else 0):
                if geometries[earlier] == geometries[block]:
                    copies[block] = earlier
                    break
    return copies


@kernel
def bond_length_scatter(
    molecules: Molecules, starts: Indices, typical: Indices, counted: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], Indices]:
    """Return each ensemble's sum of squared deviations (Å²) of bond lengths, and its degrees of freedom.

    The counted blocks must have the bonds of their ensemble's typical block.
    """
    xyz, squares, freedom = molecules.xyz, np.zeros(len(typical)), np.zeros(len(typical), np.int64)
    for ensemble in range(len(typical)):
        model = typical[ensemble]
        if model == NONE:
            continue
        for bond in range(molecules.bond_start[model], molecules.bond_start[model + 1]):
            count, mean = 0, 0.0
            for block in range(starts[ensemble], starts[ensemble + 1]):
                if counted[block]:
                    a = molecules.atom_start[block] + molecules.bonds[bond, 0]
                    b = molecules.atom_start[block] + molecules.bonds[bond, 1]
                    length = np.sqrt(squared_distance(xyz, a, b))
                    count += 1
                    step = length - mean
                    mean += step / count
                    squares[ensemble] += step * (length - mean)
            freedom[ensemble] += max(count - 1, 0)
    return squares, freedom


@kernel
def geometry_signatures(molecules: Molecules) -> Signatures:
    """Return a hash of each block's coordinates to four decimals, or 0 for a block that is not ok."""
    xyz, result = molecules.xyz, np.zeros(len(molecules.ok), np.uint64)
    for block in range(len(result)):
        if molecules.ok[block]:
            x = y = z = SEED  # The processor can work on three separate hashes at once.
            for atom in range(
                np.uint64(molecules.atom_start[block]), np.uint64(molecules.atom_start[block + 1])
            ):
                x = mix(x, np.int64(np.rint(xyz[atom, 0] * 10_000)))
                y = mix(y, np.int64(np.rint(xyz[atom, 1] * 10_000)))
                z = mix(z, np.int64(np.rint(xyz[atom, 2] * 10_000)))
            result[block] = mix(mix(mix(SEED, x), y), z)
    return result
