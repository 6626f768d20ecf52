"""List the stereochemistry that a SMILES specifies, and name any part of it that we cannot judge."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rdkit import Chem, rdBase

from molblocks.cip import HANDEDNESS

ABSOLUTE, RACEMIC = -1, -2
RACEMIC_FLAG = re.compile(r"[|,]r[,|]")
"""In an extended SMILES, this makes one relative group of all centres that are in no other group."""
SIDES = {
    Chem.BondStereo.STEREOZ: 1,
    Chem.BondStereo.STEREOCIS: 1,
    Chem.BondStereo.STEREOE: -1,
    Chem.BondStereo.STEREOTRANS: -1,
}
OTHER_CENTRE = re.compile("@(AL|SP|TB|OH)")
CUMULENE, TRIENE = Chem.MolFromSmarts("*=[#6D2]=*"), Chem.MolFromSmarts("*=[#6]=[#6]=*")
IN_A_RING_OF_SEVEN = Chem.MolFromSmarts("[r7]=@[r7]")
ATROPISOMERS = (Chem.BondStereo.STEREOATROPCW, Chem.BondStereo.STEREOATROPCCW)


class Site(NamedTuple):
    """A stereocentre or a double bond whose configuration the SMILES specifies."""

    atoms: tuple[int, ...]
    """The centre, or the two ends of the bond."""
    neighbours: tuple[int, ...]
    """The centre's three or four neighbours in RDKit's order, or one neighbour at each end of the bond."""
    sign: int
    """The sign of the centre's signed volume, or of the cosine of the bond's dihedral."""
    group: int = ABSOLUTE
    """The stereo group. In any group but `ABSOLUTE`, centres are specified only relative to each other."""


def _extension(molecule: Chem.Mol) -> str:
    return str(molecule.GetProp("_CXSMILES_Data")) if molecule.HasProp("_CXSMILES_Data") else ""


def specified_sites(molecule: Chem.Mol) -> list[Site]:
    groups = {
        atom.GetIdx(): ABSOLUTE if group.GetGroupType() == Chem.StereoGroupType.STEREO_ABSOLUTE else number
        for number, group in enumerate(molecule.GetStereoGroups())
        for atom in group.GetAtoms()
    }
    sites, ungrouped = [], RACEMIC if RACEMIC_FLAG.search(_extension(molecule)) else ABSOLUTE
    for index in range(molecule.GetNumAtoms()):
        if sign := HANDEDNESS.get((atom := molecule.GetAtomWithIdx(index)).GetChiralTag()):
            neighbours = tuple(bond.GetOtherAtomIdx(index) for bond in atom.GetBonds())
            if len(neighbours) in (3, 4):
                sites.append(Site((index,), neighbours, sign, groups.get(index, ungrouped)))
    for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
        if sign := SIDES.get(bond.GetStereo()):
            sites.append(
                Site((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()), tuple(bond.GetStereoAtoms()), sign)
            )
    return sites


def unjudged_stereo(text: str, molecule: Chem.Mol, sites: list[Site]) -> str | None:
    """Name a kind of stereochemistry that this SMILES specifies beyond its `sites`, or return None."""
    if OTHER_CENTRE.search(text):
        return "a centre that is not tetrahedral"
    if re.search("w[UD]:", _extension(molecule)) and any(
        b.GetStereo() in ATROPISOMERS for b in molecule.GetBonds()
    ):
        return "an atropisomer"
    if molecule.HasSubstructMatch(CUMULENE) and _specifies_a_cumulene(text):
        return "the configuration of a cumulene"
    if re.search(r"\[\d", text) and len(specified_sites(_without_isotopes(molecule))) < len(sites):
        return "a configuration that only an isotope makes"
    if _drops_a_true_mark(text, molecule, sites):
        return "a configuration that RDKit does not perceive, as in a spiro axis or a ring of seven"
    return None


def _drops_a_true_mark(text: str, molecule: Chem.Mol, sites: list[Site]) -> bool:
    """Say whether RDKit dropped a stereo mark of the SMILES that is meaningful, and not just redundant."""
    centres = sum(len(site.atoms) == 1 for site in sites)
    if len(re.findall("@+", text)) <= centres and not molecule.HasSubstructMatch(IN_A_RING_OF_SEVEN):
        return False
    as_typed = Chem.MolFromSmiles(text, sanitize=False)
    Chem.SanitizeMol(as_typed)
    tagged = (
        one for one in Chem.FindPotentialStereo(as_typed) if one.type == Chem.StereoType.Atom_Tetrahedral
    )
    return sum(one.specified == Chem.StereoSpecified.Specified for one in tagged) > centres or any(
        _have_slashes(as_typed, ends) for ends in as_typed.GetSubstructMatches(IN_A_RING_OF_SEVEN)
    )


def _have_slashes(as_typed: Chem.Mol, atoms: Iterable[int]) -> bool:
    """Say whether each of these atoms has a bond that the SMILES writes as a slash."""
    bonds_of_each = (as_typed.GetAtomWithIdx(atom).GetBonds() for atom in atoms)
    return all(any(bond.GetBondDir() != Chem.BondDir.NONE for bond in bonds) for bonds in bonds_of_each)


def _specifies_a_cumulene(text: str) -> bool:
    """Say whether the SMILES marks a cumulene. It is read unsanitised, as sanitising drops such marks."""
    as_typed = Chem.MolFromSmiles(text, sanitize=False)
    centres = (as_typed.GetAtomWithIdx(centre) for _, centre, _ in as_typed.GetSubstructMatches(CUMULENE))
    return any(centre.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED for centre in centres) or any(
        _have_slashes(as_typed, atoms[:1]) for atoms in as_typed.GetSubstructMatches(TRIENE, uniquify=False)
    )


def _without_isotopes(molecule: Chem.Mol) -> Chem.Mol:
    plain = Chem.Mol(molecule)
    for atom in plain.GetAtoms():
        atom.SetIsotope(0)
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(Chem.MolToSmiles(plain)) or plain
