"""The flat arrays that hold the atoms and bonds of many MolBlocks, and the hash that tells them apart."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molblocks.jit import borrowing, inlined

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Signatures = NDArray[np.uint64]

MAX_ATOMS = 999
"""The most atoms that a V2000 block can have."""
HYDROGEN, BORON, CARBON, NITROGEN, OXYGEN, NEON = 1, 5, 6, 7, 8, 10
SEED = np.uint64(0x243F6A8885A308D3)
"""The initial value of every hash that `mix` builds."""
ASK_RDKIT = 127
"""A special value in place of a charge, which means that RDKit must judge the atom's valence.

That is the case for a radical, for a stated valence, and for a block that the kernels did not read.
"""


class Problem(NamedTuple):
    """The reason why a block cannot be used, as a stable finding code and as words."""

    code: str
    detail: str


class Molecules(NamedTuple):
    """The arrays that kernels work on.

    Block i owns the atoms `atom_start[i]:atom_start[i + 1]`, and `bond_start` divides the bonds in the same
    way.
    """

    ok: NDArray[np.bool_]
    """This is False for a null or faulty block, whose entries in the other arrays mean nothing."""
    atom_start: NDArray[np.int64]
    bond_start: NDArray[np.int64]
    elements: NDArray[np.uint8]
    charges: NDArray[np.int8]
    xyz: NDArray[np.float64]
    bonds: NDArray[np.int16]
    """Each row has the bond's two atoms, counted from 0 within the block, and its V2000 bond type."""
    chemistry: NDArray[np.uint64]
    """A hash that is equal for blocks that differ only in header, coordinates, parity flags and wedges."""


@borrowing
def largest_share(starts: NDArray[np.int64]) -> int:
    """Return the most atoms, or bonds, that any one block has. Kernels size their buffers by it."""
    largest = 0
    for block in range(len(starts) - 1):
        largest = max(largest, starts[block + 1] - starts[block])
    return largest


@inlined
def elements_of(molecules: Molecules, block: int) -> NDArray[np.uint8]:
    return molecules.elements[molecules.atom_start[block] : molecules.atom_start[block + 1]]


@inlined
def bonds_of(molecules: Molecules, block: int) -> NDArray[np.int16]:
    return molecules.bonds[molecules.bond_start[block] : molecules.bond_start[block + 1]]


@dataclass(frozen=True)
class Blocks:
    """An array of MolBlocks after scanning: their texts, their atoms and bonds, and their problems."""

    texts: pa.Array
    molecules: Molecules
    problems: dict[int, Problem]
    """The problem of each block that is neither ok nor null, by the block's index."""
    declared_2d: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.molecules.ok

    @property
    def chemistry(self) -> NDArray[np.uint64]:
        return self.molecules.chemistry

    def reject(self, block: int, problem: Problem) -> None:
        """Mark a block as faulty after the scan."""
        self.molecules.ok[block], self.problems[block] = False, problem

    def text(self, block: int) -> str:
        return bytes(self.texts[block].as_buffer()).decode(errors="replace")

    def elements(self, block: int) -> NDArray[np.uint8]:
        start = self.molecules.atom_start
        return self.molecules.elements[start[block] : start[block + 1]]

    def xyz(self, block: int) -> NDArray[np.float64]:
        start = self.molecules.atom_start
        return self.molecules.xyz[start[block] : start[block + 1]]

    def bonds(self, block: int) -> NDArray[np.int16]:
        start = self.molecules.bond_start
        return self.molecules.bonds[start[block] : start[block + 1]]

    def heavy_xyz(self, block: int) -> NDArray[np.float64]:
        return np.compress(self.elements(block) != HYDROGEN, self.xyz(block), axis=0)


@inlined
def mix(state: Any, value: Any) -> np.uint64:
    """Fold an integer into a signature. Each step is a bijection, so one changed value always shows."""
    product = (np.uint64(state) ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(29))
