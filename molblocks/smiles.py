"""Compare a block with a SMILES: first its constitution, then the configuration in its coordinates."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem, rdBase
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from molblocks.cip import HANDEDNESS, signed_volume
from molblocks.skeleton import Skeleton
from molblocks.slow_grammar import read_molecule
from molblocks.symmetry import MAX_SYMMETRIES

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

MAX_SMILES_LENGTH = 20_000
ABSENT = -1
"""This index stands for a hydrogen that is implicit in the block, or is one of several on its atom."""
UNDECIDED = 0.05
"""Below this signed volume a centre is flat, and below this cosine a double bond is neither E nor Z."""
SIDES = {
    Chem.BondStereo.STEREOZ: 1,
    Chem.BondStereo.STEREOCIS: 1,
    Chem.BondStereo.STEREOE: -1,
    Chem.BondStereo.STEREOTRANS: -1,
}


class Unreadable(Exception):
    """The SMILES and the block cannot be compared. The message says why."""


class Site(NamedTuple):
    """A stereocentre or a double bond whose configuration the SMILES specifies."""

    atoms: tuple[int, ...]
    """The centre, or the two ends of the bond."""
    neighbours: tuple[int, ...]
    """The centre's three or four neighbours in RDKit's order, or one neighbour at each end of the bond."""
    sign: int
    """The sign of the centre's signed volume, or of the cosine of the bond's dihedral."""


def read_smiles(text: str | None) -> Skeleton:
    if not text or not text.strip():
        raise Unreadable("it has no SMILES")
    if len(text) > MAX_SMILES_LENGTH:
        raise Unreadable(f"its SMILES has {len(text):,} characters; the limit is {MAX_SMILES_LENGTH:,}")
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text.strip())
    if molecule is None or not molecule.GetNumAtoms():
        raise Unreadable(f"RDKit cannot read the SMILES {text!r:.120}")
    return Skeleton(molecule)


def read_block(text: str) -> Skeleton:
    """Read a block that the scanner accepts. An impossible valence is kept, and then matches no SMILES."""
    molecule = read_molecule(text)
    assert molecule is not None, "only blocks that the scanner accepts come here"
    # The clean-ups bring nitro groups and bonds to metals into the form that a parsed SMILES has.
    steps = Chem.SANITIZE_CLEANUP | Chem.SANITIZE_CLEANUP_ORGANOMETALLICS | Chem.SANITIZE_KEKULIZE
    with rdBase.BlockLogs():
        if Chem.SanitizeMol(molecule, steps, catchErrors=True):
            raise Unreadable("RDKit cannot kekulise its aromatic bonds, so its hydrogens are unknown")
    molecule.UpdatePropertyCache(strict=False)
    return Skeleton(molecule)


class SmilesComparison:
    """A block's chemistry beside a SMILES. It serves every conformer that has that chemistry."""

    def __init__(self, block: Skeleton, smiles: Skeleton) -> None:
        self.block, self.smiles = block, smiles
        self._first_mapping = block.mappings_from(smiles, 1)

    def other_molecule(self) -> str | None:
        """Say how the atoms, bonds or charges differ, or return None if they do not."""
        if len(self._first_mapping):
            return None
        ours, theirs = (CalcMolFormula(side.molecule) for side in (self.block, self.smiles))
        if ours != theirs:
            return f"it is {ours}, but its SMILES is {theirs}"
        return (
            f"it is {ours} like its SMILES, but with other bonds, or with hydrogens or charges on other atoms"
        )

    def opposite_sites(self, xyz: Floats) -> list[tuple[int, ...]]:
        """Return the block's atoms at each site that has the opposite configuration.

        A symmetric molecule can be laid over its SMILES in several ways, and the best one counts.
        """
        if not self._sites or (self._agreement(self._first_mapping, xyz) > 0).all():
            return []
        mappings = self.block.mappings_from(self.smiles, MAX_SYMMETRIES + 1)
        agreement = self._agreement(mappings, xyz)
        best = int(np.lexsort([(agreement == 0).sum(axis=0), (agreement < 0).sum(axis=0)])[0])
        by_agreement = defaultdict(list)
        for site, agrees in zip(self._sites, agreement[:, best].tolist(), strict=True):
            by_agreement[agrees].append(tuple(int(self._in_block(at, mappings)[best]) for at in site.atoms))
        opposite, undecided = by_agreement[-1], by_agreement[0]
        if opposite and len(mappings) > MAX_SYMMETRIES:
            raise Unreadable(f"it has more than {MAX_SYMMETRIES:,} symmetries")
        if undecided and not opposite:
            raise Unreadable(
                f"its coordinates show no configuration at atom {undecided[0][0]}, where its SMILES has one"
            )
        return opposite

    @cached_property
    def _sites(self) -> list[Site]:
        return list(_specified_sites(self.smiles.molecule))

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
        return np.array(rows, np.int64)


def _specified_sites(molecule: Chem.Mol) -> Iterator[Site]:
    # An extended SMILES may mark centres as racemic or merely relative, and then either mirror image fits.
    groups = (
        g for g in molecule.GetStereoGroups() if g.GetGroupType() != Chem.StereoGroupType.STEREO_ABSOLUTE
    )
    unspecified = {atom.GetIdx() for group in groups for atom in group.GetAtoms()}
    for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())):
        if (sign := HANDEDNESS.get(atom.GetChiralTag())) and atom.GetIdx() not in unspecified:
            neighbours = tuple(bond.GetOtherAtomIdx(atom.GetIdx()) for bond in atom.GetBonds())
            if len(neighbours) in (3, 4):
                yield Site((atom.GetIdx(),), neighbours, sign)
    for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
        if sign := SIDES.get(bond.GetStereo()):
            yield Site((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()), tuple(bond.GetStereoAtoms()), sign)
