"""The rules on shape, written plainly with RDKit and NumPy, for organic molecules without metals."""

from itertools import combinations

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

TABLE = Chem.GetPeriodicTable()
USUAL = {"SINGLE": 1.0, "AROMATIC": 0.92, "DOUBLE": 0.87, "TRIPLE": 0.78}


def unit(vector):
    return vector / np.linalg.norm(vector)


def stretches(molecule, xyz):
    """Each bond's excess over its limits, and its length over the usual one."""
    for bond in molecule.GetBonds():
        ends = bond.GetBeginAtom(), bond.GetEndAtom()
        symbols, usual, (low, high) = (
            {end.GetSymbol() for end in ends},
            USUAL[bond.GetBondType().name],
            (0.78, 1.24),
        )
        if "H" in symbols:
            low, high = 0.65, 1.5
        elif usual == 1 and symbols <= set("NOF"):
            usual = 1.02
        elif usual == 1 and symbols & set("NOF") and symbols & {"Si", "P", "S"}:
            usual = 0.92
        length = np.linalg.norm(xyz[ends[0].GetIdx()] - xyz[ends[1].GetIdx()])
        stretch = length / usual / sum(TABLE.GetRcovalent(end.GetAtomicNum()) for end in ends)
        yield max(low - stretch, stretch - high), stretch


def heavy_neighbours(atom):
    return [other.GetIdx() for other in atom.GetNeighbors() if other.GetAtomicNum() > 1]


def angles(molecule):
    small = {atom for ring in molecule.GetRingInfo().AtomRings() if len(ring) < 5 for atom in ring}
    for atom in molecule.GetAtoms():
        for a, c in combinations(heavy_neighbours(atom), 2):
            b = atom.GetIdx()
            in_ring = all(molecule.GetBondBetweenAtoms(b, end).IsInRing() for end in (a, c))
            if not {a, b, c} <= small and not (in_ring and atom.GetAtomicNum() > 10):
                yield rdMolTransforms.GetAngleDeg(molecule.GetConformer(), a, b, c)


def puckers(molecule, xyz, smarts):
    for ring in molecule.GetSubstructMatches(Chem.MolFromSmarts(smarts)):
        centred = xyz[list(ring)] - xyz[list(ring)].mean(axis=0)
        yield np.abs(centred @ unit(np.cross(centred, np.roll(centred, 1, axis=0)).sum(axis=0))).max()


def twists(molecule, xyz):
    for ends in molecule.GetSubstructMatches(Chem.MolFromSmarts("[CX3]=[CX3,N]")):
        axis, planes = unit(xyz[ends[1]] - xyz[ends[0]]), []
        for end in ends:
            atom = molecule.GetAtomWithIdx(end)
            around = heavy_neighbours(atom)
            if atom.GetSymbol() == "C" and len(around) == 1:
                around = [other.GetIdx() for other in atom.GetNeighbors()]
            arms = [xyz[at] - xyz[end] for at in around if at not in ends]
            normals = [np.cross(axis, unit(arm)) for arm in arms]
            normals = [unit(one) for one in normals if np.linalg.norm(one) > np.sin(np.radians(20))]
            planes += [unit(normals[0] - sum(normals[1:]))] if normals else []
        if len(planes) == 2:
            yield np.degrees(np.arccos(min(abs(planes[0] @ planes[1]), 1)))


def contacts(molecule, xyz):
    """The distance over its limit, and over the radii, of each pair that clashes or is distant and heavy."""
    apart, elements = Chem.GetDistanceMatrix(molecule), [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    for a, b in combinations(range(len(xyz)), 2):
        hydrogens, distance = [elements[a], elements[b]].count(1), np.linalg.norm(xyz[a] - xyz[b])
        radii, is_distant = (
            TABLE.GetRvdw(elements[a]) + TABLE.GetRvdw(elements[b]),
            apart[a, b] >= 4 and not hydrogens,
        )
        limit = (
            0.001
            if (hydrogens, apart[a, b]) == (2, 2)
            else 1.0
            if hydrogens
            else radii * (0.66 if is_distant else 0.5)
        )
        if apart[a, b] > 1 and (is_distant or distance < limit):
            yield distance / limit, distance / radii


def judged(molecule):
    """Each rule's worst value, and the codes of the rules that are broken."""
    xyz, nothing = molecule.GetConformer().GetPositions(), np.nan
    excess, stretch = max(stretches(molecule, xyz))
    margin, ratio = min(contacts(molecule, xyz), default=(nothing, nothing))
    saturated = "[C,N,O,S;x2;!$(*=*)]"
    values = {
        "bond-length": stretch,
        "bond-angle": min(angles(molecule), default=nothing),
        "ring-not-flat": max(
            [*puckers(molecule, xyz, "a1aaaa1"), *puckers(molecule, xyz, "a1aaaaa1")], default=nothing
        ),
        "ring-flat": min(puckers(molecule, xyz, f"{saturated}1{saturated * 5}1"), default=nothing),
        "double-bond-twisted": max(twists(molecule, xyz), default=nothing),
        "clash": ratio,
    }
    broken = [
        excess > 0,
        values["bond-angle"] < 80,
        values["ring-not-flat"] > 0.2,
        values["ring-flat"] < 0.06,
    ]
    broken += [values["double-bond-twisted"] > 50, margin < 1]
    return values, [code for code, is_broken in zip(values, broken, strict=True) if is_broken]
