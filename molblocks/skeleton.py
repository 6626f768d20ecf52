"""Match two molecules atom by atom, whatever their atom order, Kekulé form and explicit hydrogens."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from molblocks.blocks import HYDROGEN
from molblocks.graph import fragment_roots, refined_colours

ANY_BOND = Chem.MolFromSmarts("*~*")
PLAIN_HYDROGEN = Chem.MolFromSmarts("[#1;D1;+0]~[!#1]")
"""A hydrogen that could as well be implicit. H2, protons and bridging hydrides are atoms like any other."""
EVERY_MATCH = 1 << 20


class Skeleton:
    """A molecule's atoms without plain hydrogens, and which of them are bonded.

    Each atom is labelled with its element, its number of hydrogens and the net charge of its fragment. These
    are the same in all Kekulé and resonance forms, so bond orders are left out. Isotopes are left out too.
    """

    def __init__(self, molecule: Chem.Mol) -> None:
        self.molecule = molecule
        self.parents: dict[int, int] = dict(
            molecule.GetSubstructMatches(PLAIN_HYDROGEN, maxMatches=EVERY_MATCH)
        )
        """The atom that each plain hydrogen is bonded to."""
        self.hydrogens: dict[int, list[int]] = defaultdict(list)
        for hydrogen, parent in self.parents.items():
            self.hydrogens[parent].append(hydrogen)
        self.atoms = [index for index in range(molecule.GetNumAtoms()) if index not in self.parents]
        self.places = {atom: place for place, atom in enumerate(self.atoms)}
        pairs = molecule.GetSubstructMatches(ANY_BOND, maxMatches=EVERY_MATCH)
        self.bonds = [
            (self.places[a], self.places[b]) for a, b in pairs if a in self.places and b in self.places
        ]
        self.colours = self._colours(np.array(self.bonds, np.int16).reshape(-1, 2))

    def _colours(self, bonds: NDArray[np.int16]) -> NDArray[np.uint64]:
        """Colour the atoms so that only those which a symmetry may exchange are alike."""
        atoms = [self.molecule.GetAtomWithIdx(index) for index in self.atoms]
        roots = fragment_roots(len(atoms), bonds)
        net_charges = np.bincount(roots, [atom.GetFormalCharge() for atom in atoms]).astype(np.int64)[roots]
        labels = [
            atom.GetAtomicNum() << 8 | atom.GetTotalNumHs() + len(self.hydrogens.get(index, ()))
            for index, atom in zip(self.atoms, atoms, strict=True)
        ]
        colours, classes = (net_charges << 16 | labels).view(np.uint64), 0
        while classes < (classes := len(set(colours.tolist()))):
            colours = refined_colours(colours, bonds)
        return np.asarray(colours)

    def is_unique(self, atom: int) -> bool:
        """Say whether every isomorphism must map this atom, or a plain hydrogen's parent, in the same way."""
        colour = self.colours[self.places[self.parents.get(atom, atom)]]
        return bool(np.count_nonzero(self.colours == colour) == 1)

    def mappings_from(self, other: "Skeleton", most: int) -> NDArray[np.int64]:
        """Return up to `most` isomorphisms. Each is a row with our atom for each of the other's `atoms`."""
        # Comparing the colours first spares the search, which can take exponential time to fail.
        is_alike = np.array_equal(np.sort(self.colours), np.sort(other.colours))
        found = (
            self._graph.GetSubstructMatches(other._graph, uniquify=False, maxMatches=most) if is_alike else ()
        )
        return np.array(self.atoms)[np.array(found, np.int64).reshape(-1, len(other.atoms))]

    @cached_property
    def _graph(self) -> Chem.Mol:
        """The skeleton as a molecule for RDKit's matcher, with an isotope that stands for each colour."""
        graph, atom = Chem.RWMol(), Chem.Atom(HYDROGEN)
        for number in np.unique(self.colours, return_inverse=True)[1].tolist():
            atom.SetIsotope(number + 1)
            graph.AddAtom(atom)
        for first, second in self.bonds:
            graph.AddBond(first, second, Chem.BondType.SINGLE)
        return graph
