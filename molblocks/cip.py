"""Derive CIP (R/S) labels from a conformer's coordinates alone."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdCIPLabeler

from molblocks.blocks import Floats
from molblocks.slow_grammar import read_accepted

LabelCache = dict[tuple[object, ...], "dict[int, str] | Unlabelled"]

MAX_CIP_ITERATIONS = 20_000_000
"""The labeller gives up after this many steps, because a cage could otherwise take hours.

The published release has cages that an optimisation fused from two components. Such a cage needs 2,500,000.
"""
SEES_ONLY_WHAT_IS_LISTED = rdBase.rdkitVersion < "2026.09"
"""Whether this RDKit ignores the centres and double bonds that it is not asked to label.

Before 2026.09 it does so even when it ranks the branches of other centres, so we must list them all.
"""
PYRAMIDAL_ELEMENTS = (7, 15, 33)
RESONANT = Chem.MolFromSmarts("[$(*(=[OD1])[O-D1]),$(*(=[SD1])[S-D1])]")
"""This matches an atom with two neighbours that differ only in a drawn charge, as a phosphate has."""
MAY_BE_CHIRAL = Chem.MolFromSmarts("[!X0;!X1;!X2;!$([#6X3]);!$([X4;H2,H3;!$(*[#1;!0])])]")
"""This matches every atom that could be a stereocentre.

It leaves out atoms with fewer than three neighbours, trigonal carbons, and atoms with two plain hydrogens.
"""
DOUBLE_BOND = Chem.MolFromSmarts("[!D1]=[!D1]")
HANDEDNESS = {Chem.ChiralType.CHI_TETRAHEDRAL_CCW: 1, Chem.ChiralType.CHI_TETRAHEDRAL_CW: -1}
"""The sign of `signed_volume` for each of RDKit's tags."""
_STEREO_SETTINGS = threading.RLock()


class Unlabelled(Exception):
    """RDKit cannot sanitise or label the molecule."""


@contextmanager
def pinned_stereo_settings() -> Iterator[None]:
    """Hold RDKit's process-wide stereo switches at the values that the labels assume."""
    with _STEREO_SETTINGS, rdBase.BlockLogs():
        legacy, non_tetrahedral = Chem.GetUseLegacyStereoPerception(), Chem.GetAllowNontetrahedralChirality()
        Chem.SetUseLegacyStereoPerception(True)
        Chem.SetAllowNontetrahedralChirality(False)
        try:
            yield
        finally:
            Chem.SetUseLegacyStereoPerception(legacy)
            Chem.SetAllowNontetrahedralChirality(non_tetrahedral)


class Structure:
    """A block's atoms and bonds as an RDKit molecule, shared by all conformers that have the same ones.

    Call the methods under `pinned_stereo_settings`.
    """

    def __init__(self, text: str) -> None:
        molecule = read_accepted(text)
        self.failure: str | None = None
        try:
            with rdBase.BlockLogs():
                Chem.SanitizeMol(molecule)
        except (Chem.MolSanitizeException, RuntimeError) as error:
            self.failure = f"RDKit cannot sanitise it: {_first_line(error)}"
            molecule.UpdatePropertyCache(strict=False)
        Chem.RemoveStereochemistry(molecule)
        molecule.GetConformer().Set3D(True)
        self.molecule = molecule

    @cached_property
    def _possible_stereo(self) -> list[tuple[Chem.StereoType, int, list[int]]]:
        found = Chem.FindPotentialStereo(Chem.Mol(self.molecule))
        return [(info.type, info.centeredOn, list(info.controllingAtoms)) for info in found]

    @cached_property
    def possible_centres(self) -> set[int]:
        """The atoms that are stereocentres in some stereoisomer, and a few that only might be."""
        return {at for kind, at, _ in self._possible_stereo if kind == Chem.StereoType.Atom_Tetrahedral}

    @cached_property
    def three_ring_atoms(self) -> set[int]:
        """The atoms that lie in a ring of three."""
        rings = self.molecule.GetRingInfo().AtomRings()
        return {atom for ring in rings if len(ring) == 3 for atom in ring}

    def double_bond_dihedrals(self) -> list[tuple[int, int, int, int]]:
        """Return the four atoms of a dihedral across each double bond that can be E or Z."""
        dihedrals = []
        for kind, index, around in () if self.failure else self._possible_stereo:
            if (
                kind == Chem.StereoType.Bond_Double
                and max(around[0], around[2]) < self.molecule.GetNumAtoms()
            ):
                bond = self.molecule.GetBondWithIdx(index)
                dihedrals.append((around[0], bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), around[2]))
        return dihedrals

    def implicit_hydrogens(self) -> int:
        return int(self.molecule.GetNumAtoms(onlyExplicit=False) - self.molecule.GetNumAtoms())

    def without_hydrogens(self) -> Chem.Mol:
        if self.failure:
            raise Unlabelled(self.failure)
        return Chem.RemoveAllHs(self.molecule)

    @cached_property
    def _stereo_sites(self) -> tuple[list[int], list[int]]:
        """The atoms and the bonds whose arrangement in space could affect a label."""
        atoms, bonds = (
            self.molecule.GetSubstructMatches(pattern, maxMatches=10_000)
            for pattern in (MAY_BE_CHIRAL, DOUBLE_BOND)
        )
        return [atom for (atom,) in atoms], [
            self.molecule.GetBondBetweenAtoms(*ends).GetIdx() for ends in bonds
        ]

    def labels(
        self, xyz: Floats, atoms: Iterable[int], known: LabelCache | None = None, *, legacy: bool = False
    ) -> dict[int, str]:
        """Return R or S for each of the given atoms that is a stereocentre in this geometry.

        The pseudo-asymmetric labels r and s are returned in upper case. `known` caches the answers between
        conformers. With `legacy`, RDKit's older, approximate labeller is used instead of `rdCIPLabeler`.
        """
        if self.failure:
            raise Unlabelled(self.failure)
        molecule, wanted = self._tagged(xyz), list(atoms)
        if legacy:
            Chem.AssignStereochemistryFrom3D(molecule)
            return _read_labels(molecule, wanted)
        if known is None:
            return self._label(molecule, wanted)
        # The labeller sees no coordinates, only these tags; conformers that share them share its answer.
        sites, double_bonds = self._stereo_sites
        tags = [molecule.GetAtomWithIdx(site).GetChiralTag() for site in sites]
        sides = [
            (bond.GetStereo(), *bond.GetStereoAtoms()) for bond in map(molecule.GetBondWithIdx, double_bonds)
        ]
        question = (self, *wanted, None, *tags, *sides)
        if question not in known:
            try:
                known[question] = self._label(molecule, wanted)
            except Unlabelled as failure:  # Reaching the labeller's bound takes seconds, so it is done once.
                known[question] = failure
        if isinstance(answer := known[question], Unlabelled):
            raise answer
        return answer

    def confirms(self, xyz: Floats, labels: dict[int, str]) -> bool:
        """Say whether the geometry gives these labels, even if RDKit cannot sanitise the molecule.

        Bonds that were perceived from a geometry often leave an atom with one too many. The ranks of its
        branches are then in doubt, so a label that differs proves nothing.
        """
        try:
            return self._label(self._tagged(xyz), list(labels)) == labels
        except Unlabelled:
            return False

    def other_centres(self, xyz: Floats, known: Iterable[int], *, legacy: bool = False) -> dict[int, str]:
        """Return the labels of the stereocentres that are not among the known ones."""
        others = [atom for atom in self.possible_centres - set(known) if not self.is_pyramidal(atom)]
        return self.labels(xyz, others, legacy=legacy) if others else {}

    def is_pyramidal(self, index: int) -> bool:
        """Say whether the atom is a three-coordinate N, P or As, to which RDKit gives no tag from 3D."""
        atom = self.molecule.GetAtomWithIdx(index)
        return atom.GetAtomicNum() in PYRAMIDAL_ELEMENTS and atom.GetTotalDegree() == 3

    @cached_property
    def resonant_centres(self) -> set[int]:
        """The atoms that are stereocentres only as drawn. RDKit's labellers and versions disagree on them."""
        matches = self.molecule.GetSubstructMatches(RESONANT, maxMatches=10_000)
        return {atom for (atom,) in matches if self.failure or atom in self.possible_centres}

    def pyramidality(self, xyz: Floats, index: int) -> float:
        """Measure how clearly all of a centre's neighbours show the handedness that RDKit gives it.

        The result is the mean volume that three unit bond vectors span: 0.77 in a tetrahedron, and 0 in a
        plane. RDKit looks at three neighbours only. If it finds no handedness in them, the result is 0, and
        if all four show the opposite one, it is negative.
        """
        atom = self._tagged(xyz).GetAtomWithIdx(index)
        if atom.GetChiralTag() not in HANDEDNESS:
            return 0.0
        bonds = xyz[[neighbour.GetIdx() for neighbour in atom.GetNeighbors()]] - xyz[index]
        triples = math.comb(len(bonds), 3)
        return HANDEDNESS[atom.GetChiralTag()] * float(signed_volume(bonds)) / triples

    def _tagged(self, xyz: Floats) -> Chem.Mol:
        """Return a copy of the molecule with the stereo tags that this geometry gives it."""
        molecule = Chem.Mol(self.molecule)
        conformer = molecule.GetConformer()
        conformer.SetPositions(xyz)
        try:
            Chem.AssignAtomChiralTagsFromStructure(molecule)
            # Two branches may differ only in a double bond's geometry (sequence rule 3).
            Chem.SetDoubleBondNeighborDirections(molecule, conformer)
            Chem.SetBondStereoFromDirections(molecule)
        except (RuntimeError, ValueError) as error:
            raise Unlabelled(f"RDKit cannot read its geometry: {_first_line(error)}") from None
        return molecule

    def _label(self, molecule: Chem.Mol, atoms: list[int]) -> dict[int, str]:
        if not atoms:
            return {}  # To the labeller an empty list means every atom.
        listed, bonds = atoms, []
        if SEES_ONLY_WHAT_IS_LISTED:
            listed = list({*atoms, *self.possible_centres})
            bonds = [at for kind, at, _ in self._possible_stereo if kind == Chem.StereoType.Bond_Double]
        try:
            rdCIPLabeler.AssignCIPLabels(molecule, listed, bonds, MAX_CIP_ITERATIONS)
        except (RuntimeError, ValueError) as error:
            raise Unlabelled(f"RDKit cannot label it: {_first_line(error)}") from None
        return _read_labels(molecule, atoms)


def signed_volume(bonds: Floats) -> Floats:
    """Measure the handedness of centres from their three or four bond vectors, given as (..., bonds, 3).

    The result is six times the volume of the tetrahedron that the unit vectors span, in which the centre
    stands in for a missing fourth neighbour. It is positive where RDKit's tag is counterclockwise. A perfect
    tetrahedron gives 3.08 with four neighbours, and 0.77 with three.
    """
    directions = bonds / np.maximum(np.linalg.norm(bonds, axis=-1, keepdims=True), 1e-12)
    if directions.shape[-2] == 4:
        directions = directions[..., :3, :] - directions[..., 3:, :]
    return np.asarray(np.linalg.det(directions))


def _read_labels(molecule: Chem.Mol, indices: Iterable[int]) -> dict[int, str]:
    atoms = ((index, molecule.GetAtomWithIdx(index)) for index in indices)
    return {index: atom.GetProp("_CIPCode").upper() for index, atom in atoms if atom.HasProp("_CIPCode")}


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:120]
