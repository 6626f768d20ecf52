"""Compare a block with a SMILES: first its constitution, then the configuration in its coordinates."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from molblocks.blocks import Floats, Indices
from molblocks.cip import signed_volume
from molblocks.rmsd import MAX_SYMMETRIES
from molblocks.skeleton import EVERY_MATCH, Skeleton
from molblocks.slow_grammar import read_accepted
from molblocks.smiles_stereo import ABSOLUTE, specified_sites, unjudged_stereo

MAX_SMILES_LENGTH = 20_000
MAX_MAPPED_ATOMS = 2_000_000
"""The most atoms in all mappings of one molecule onto its SMILES together, which bounds their memory."""
BOND_WITHOUT_ORDER = Chem.MolFromSmarts("*!-&!=&!#&!:*")
ABSENT = -1
"""This index stands for a hydrogen that is implicit in the block, or is one of several on its atom."""
UNDECIDED = 0.05
"""Below this signed volume a centre is flat, and below this cosine a double bond is neither E nor Z."""


class Unreadable(Exception):
    """The SMILES and the block cannot be compared. The message says why."""


def read_smiles(text: str | None) -> Chem.Mol:
    if not text or not text.strip():
        raise Unreadable("it has no SMILES")
    if len(text) > MAX_SMILES_LENGTH:
        raise Unreadable(f"its SMILES has {len(text):,} characters; the limit is {MAX_SMILES_LENGTH:,}")
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text.strip())
    if molecule is None or not molecule.GetNumAtoms():
        raise Unreadable(f"RDKit cannot read the SMILES {text!r:.120}")
    return molecule


def read_block(text: str) -> Skeleton:
    """Read a block that the scanner accepts. An impossible valence is kept, and then matches no SMILES."""
    molecule = Chem.RWMol(read_accepted(text))
    for ends in molecule.GetSubstructMatches(BOND_WITHOUT_ORDER, maxMatches=EVERY_MATCH):
        # A block may draw its hydrogen bonds, but a SMILES does not.
        if molecule.GetBondBetweenAtoms(*ends).GetBondType() == Chem.BondType.HYDROGEN:
            molecule.RemoveBond(*ends)
    # The clean-ups bring nitro groups and bonds to metals into the form that a parsed SMILES has.
    steps = Chem.SANITIZE_CLEANUP | Chem.SANITIZE_CLEANUP_ORGANOMETALLICS | Chem.SANITIZE_KEKULIZE
    with rdBase.BlockLogs():
        if Chem.SanitizeMol(molecule, steps, catchErrors=True):
            raise Unreadable("RDKit cannot kekulise its aromatic bonds, so its hydrogens are unknown")
    molecule.UpdatePropertyCache(strict=False)
    return Skeleton(molecule)


class SmilesComparison:
    """Compares a block with a SMILES. It can be reused for all conformers with the same atoms and bonds."""

    def __init__(self, block: str, smiles: str | None) -> None:
        self.block, self.smiles = read_block(block), Skeleton(read_smiles(smiles))
        self._first_mapping = self.block.mappings_from(self.smiles, 1)
        self._sites = specified_sites(self.smiles.molecule)
        self._unjudged = unjudged_stereo(f"{smiles}".strip(), self.smiles.molecule, self._sites)

    def other_molecule(self) -> str | None:
        """Say how the atoms, bonds or charges differ, or return None if they do not."""
        if len(self._first_mapping):
            return None
        ours, theirs = (CalcMolFormula(side.molecule) for side in (self.block, self.smiles))
        if ours != theirs:
            return f"it is {ours}, but its SMILES is {theirs}"
        return f"it is {ours} like its SMILES, but with other bonds, or with hydrogens or charges elsewhere"

    def opposite_sites(self, xyz: Floats) -> list[tuple[int, ...]]:
        """Return the block's atoms at each site that has the opposite configuration.

        A symmetric molecule can be laid over its SMILES in several ways, and the best one counts.
        """
        opposite = self._opposite_sites(xyz) if self._sites else []
        if self._unjudged and not opposite:
            raise Unreadable(f"its SMILES specifies {self._unjudged}, which is not judged")
        return opposite

    def _opposite_sites(self, xyz: Floats) -> list[tuple[int, ...]]:
        if (self._agreement(self._first_mapping, xyz) > 0).all():
            return []
        agreement = self._agreement(self._mappings, xyz)
        best = int(np.lexsort([(agreement == 0).sum(axis=0), (agreement < 0).sum(axis=0)])[0])
        by_agreement = defaultdict(list)
        for site, agrees in zip(self._sites, agreement[:, best].tolist(), strict=True):
            by_agreement[agrees].append(
                tuple(int(self._in_block(at, self._mappings)[best]) for at in site.atoms)
            )
        opposite, undecided = by_agreement[-1], by_agreement[0]
        if opposite and len(self._mappings) > self._most_mappings:
            raise Unreadable(f"it has more than {self._most_mappings:,} symmetries")
        if undecided and not opposite and not self._unjudged:
            raise Unreadable(
                f"its coordinates show no configuration at atom {undecided[0][0]}, where its SMILES has one"
            )
        return opposite

    @property
    def _most_mappings(self) -> int:
        return min(MAX_SYMMETRIES, MAX_MAPPED_ATOMS // len(self.smiles.atoms))

    @cached_property
    def _mappings(self) -> Indices:
        """The mappings of the SMILES onto the block. One is enough if no symmetry affects a stereo site."""
        if all(self.smiles.is_unique(atom) for site in self._sites for atom in site.atoms + site.neighbours):
            return self._first_mapping
        return self.block.mappings_from(self.smiles, self._most_mappings + 1)

    @cached_property
    def _only_hydrogen(self) -> Indices:
        """For each atom of the block, its hydrogen if it has exactly one, or else ABSENT."""
        hydrogen = np.full(self.block.molecule.GetNumAtoms(), ABSENT)
        for parent, own in self.block.hydrogens.items():
            if len(own) == 1 and not self.block.molecule.GetAtomWithIdx(parent).GetTotalNumHs():
                hydrogen[parent] = own[0]
        return hydrogen

    def _in_block(self, atom: int, mappings: Indices) -> Indices:
        """Return the block's counterpart of an atom of the SMILES under each mapping."""
        if atom in self.smiles.parents:
            return self._only_hydrogen[self._in_block(self.smiles.parents[atom], mappings)]
        return mappings[:, self.smiles.places[atom]]

    def _agreement(self, mappings: Indices, xyz: Floats) -> Indices:
        """Return a row for each site and a column for each mapping.

        A value is 1 where the coordinates have the site's configuration, -1 where they have the opposite
        one, and 0 where they are flat or lack a hydrogen that defines it.
        """
        rows = []
        for site in self._sites:
            own, around = ([self._in_block(atom, mappings) for atom in atoms] for atoms in site[:2])
            if len(own) == 2:
                axis = xyz[own[1]] - xyz[own[0]]
                first, second = (
                    np.cross(axis, xyz[one] - xyz[end]) for one, end in zip(around, own, strict=True)
                )
                lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
                measured = np.vecdot(first, second) / np.maximum(lengths, 1e-12)
            else:
                measured = signed_volume(np.stack([xyz[one] - xyz[own[0]] for one in around], axis=1))
            is_decided = (np.abs(measured) >= UNDECIDED) & (np.min(around, axis=0) != ABSENT)
            rows.append(np.where(is_decided, np.sign(measured) * site.sign, 0))
        agreement, groups = np.array(rows, np.int64), np.array([site.group for site in self._sites])
        # A relative stereo group may be mirrored as a whole, so the majority of its centres counts as right.
        for group in set(groups) - {ABSOLUTE}:
            agreement[groups == group] *= np.where(agreement[groups == group].sum(axis=0) < 0, -1, 1)
        return agreement
