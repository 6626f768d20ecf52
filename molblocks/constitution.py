"""Decide whether two conformers are the same molecule, however their bonds and charges are drawn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import Blocks
from molblocks.elements import SYMBOLS
from molblocks.ensembles import Signature, signatures
from molblocks.slow_grammar import read_for_queries

BOND_TYPES = {1: "single", 2: "double", 3: "triple", 4: "aromatic"}


class Constitution(NamedTuple):
    """A block's atoms in file order, and its bonds."""

    elements: tuple[int, ...]
    charges: tuple[int, ...]
    implicit_hydrogens: tuple[int, ...]
    bonds: dict[tuple[int, int], int]
    """The V2000 bond type for each pair of bonded atoms, the lower index first."""

    @classmethod
    def of(cls, blocks: Blocks, block: int) -> "Constitution":
        molecule = read_for_queries(blocks.text(block))
        atoms = [molecule.GetAtomWithIdx(index) for index in range(molecule.GetNumAtoms())]
        return cls(
            tuple(blocks.elements(block).tolist()),
            tuple(atom.GetFormalCharge() for atom in atoms),
            tuple(atom.GetTotalNumHs() for atom in atoms),
            {(min(a, b), max(a, b)): kind for a, b, kind in blocks.bonds(block).tolist()},
        )

    def signature(self) -> int:
        """Return a hash that is the same for all Kekulé and resonance forms of a molecule.

        Such forms move bond orders and charges, but keep the bonded pairs, the hydrogens and the net charge.
        """
        # The charge goes in as text, because Python gives -1 and -2 the same hash.
        net_charge = tuple(str(sum(self.charges)).encode())
        return hash((self.elements, frozenset(self.bonds), self.implicit_hydrogens, net_charge)) % 2**64

    def difference_from(self, other: "Constitution", other_name: str) -> tuple[str, list[int]]:
        """Describe one difference from another molecule with as many atoms, and return the atoms at it."""
        if self.elements != other.elements:
            return f"its hydrogens stand elsewhere in the order of atoms than those of {other_name}", []
        if pairs := self.bonds.keys() ^ other.bonds.keys():
            pair = min(pairs)
            state = "bonded, but not" if pair in self.bonds else "not bonded, but they are"
            return f"{self._atom(pair[0])} and {self._atom(pair[1])} are {state} in {other_name}", list(pair)
        # A real difference changes an atom's implicit hydrogens, unless it is a metal or a radical. We look
        # at those atoms first, so as not to report what differs only between resonance forms.
        atoms = range(len(self.elements))
        changed = [atom for atom in atoms if self.implicit_hydrogens[atom] != other.implicit_hydrogens[atom]]
        for pair, kind in self.bonds.items():
            if kind != other.bonds[pair] and set(pair) <= set(changed):
                ours, theirs = (BOND_TYPES.get(one, "a query") for one in (kind, other.bonds[pair]))
                bond = f"the bond of {self._atom(pair[0])} and {self._atom(pair[1])}"
                return f"{bond} is {ours}, but {theirs} in {other_name}", list(pair)
        for atom in changed or atoms:
            if self.charges[atom] != other.charges[atom]:
                charges = f"a charge of {self.charges[atom]}, but {other.charges[atom]}"
                return f"{self._atom(atom)} has {charges} in {other_name}", [atom]
        atom = changed[0]
        counts = f"{self.implicit_hydrogens[atom]} implicit H, but {other.implicit_hydrogens[atom]}"
        return f"{self._atom(atom)} has {counts} in {other_name}", [atom]

    def _atom(self, index: int) -> str:
        return f"atom {index} ({SYMBOLS[self.elements[index]]})"


def signatures_within_rows(blocks: Blocks, rows: NDArray[np.int64]) -> Signature:
    """Return signatures whose `graph` is equal within a row exactly where the molecule is the same.

    `rows` has the row of each block. The kernel settles nearly all rows. Where it sees a difference, that may
    be only an aromatic bond type, a resonance form or another way to write a charge, so RDKit decides.
    """
    signature = signatures(blocks.molecules)
    graphs, sound_rows = signature.graph[blocks.ok], rows[blocks.ok]
    differs_from_previous = (graphs[1:] != graphs[:-1]) & (sound_rows[1:] == sound_rows[:-1])
    if differs_from_previous.any():
        in_mixed_row = blocks.ok & np.isin(rows, sound_rows[1:][differs_from_previous])
        by_graph: dict[int, int] = {}
        for block in np.flatnonzero(in_mixed_row).tolist():
            graph = int(signature.graph[block])
            if graph not in by_graph:
                by_graph[graph] = Constitution.of(blocks, block).signature()
            signature.graph[block] = by_graph[graph]
    return signature
