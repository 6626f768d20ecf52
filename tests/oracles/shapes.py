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
            low, high = (0.75, 1.3) if symbols & set("CNO") else (0.65, 1.5)
        elif usual == 1 and symbols <= set("NOF"):
            usual = 1.02
        elif usual == 1 and symbols & set("NOF") and symbols & {"Si", "P", "S"}:
            usual = 0.92
        length = np.linalg.norm(xyz[ends[0].GetIdx()] - xyz[ends[1].GetIdx()])
        stretch = length / usual / sum(TABLE.GetRcovalent(end.GetAtomicNum()) for end in ends)
        yield max(low - stretch, stretch - high), stretch


def heavy_neighbours(atom):
    return [other.GetIdx() for other in atom.GetNeighbors() if other.GetAtomicNum() > 1]


def matching(molecule, smarts):
    return {match[0] for match in molecule.GetSubstructMatches(Chem.MolFromSmarts(smarts), uniquify=False)}


def angle(molecule, a, b, c):
    return rdMolTransforms.GetAngleDeg(molecule.GetConformer(), a, b, c)


def angles(molecule):
    """Each angle's excess over its limits, and the angle."""
    small, linear = matching(molecule, "[r3,r4]"), matching(molecule, "[$([C,N;D2]#*),$([C,N;D2](=*)=*)]")
    tetrahedral = matching(molecule, "[C,N;X4]")
    flexible = small | matching(molecule, "[!#6;!#7;!#8]") | matching(molecule, "[#7,#8]~[#5,#14,#15,#16]")
    for atom in molecule.GetAtoms():
        b = atom.GetIdx()
        for ends in combinations(atom.GetNeighbors(), 2):
            a, c = (end.GetIdx() for end in ends)
            in_ring = all(molecule.GetBondBetweenAtoms(b, end).IsInRing() for end in (a, c))
            if {a, b, c} <= small or (in_ring and atom.GetAtomicNum() > 10):
                continue
            low = 75 if "H" in (end.GetSymbol() for end in ends) else 80
            high = np.inf if b in flexible else 145 if b in tetrahedral else 155
            if b in linear:
                low, high = 120 if in_ring else 145, np.inf
            value = angle(molecule, a, b, c)
            yield max(low - value, value - high), value


def angle_sums(molecule, smarts):
    """The pattern's first atom is the centre, and the other three are its neighbours."""
    for centre, *around in molecule.GetSubstructMatches(Chem.MolFromSmarts(smarts)):
        yield sum(angle(molecule, a, centre, c) for a, c in combinations(around, 2))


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
    beyond, worst_angle = max(angles(molecule), default=(nothing, nothing))
    saturated = "[C,N,O,S;x2;!$(*=*)]"
    trigonal = "[$([#6X3]),$([#7X3]=*),$([nX3+]);!r3;!r4](~*)(~*)~*"
    values = {
        "bond-length": stretch,
        "bond-angle": worst_angle,
        "not-planar": min(angle_sums(molecule, trigonal), default=nothing),
        "not-tetrahedral": max(angle_sums(molecule, "[C,N;X4;!r3;!r4]([!#1])([!#1])[!#1]"), default=nothing),
        "ring-not-flat": max(
            [*puckers(molecule, xyz, "a1aaaa1"), *puckers(molecule, xyz, "a1aaaaa1")], default=nothing
        ),
        "ring-flat": min(puckers(molecule, xyz, f"{saturated}1{saturated * 5}1"), default=nothing),
        "double-bond-twisted": max(twists(molecule, xyz), default=nothing),
        "clash": ratio,
    }
    broken = {
        "bond-length": excess > 0,
        "bond-angle": beyond > 0,
        "not-planar": values["not-planar"] < 340,
        "not-tetrahedral": values["not-tetrahedral"] > 355,
        "ring-not-flat": values["ring-not-flat"] > 0.2,
        "ring-flat": values["ring-flat"] < 0.06,
        "double-bond-twisted": values["double-bond-twisted"] > 50,
        "clash": margin < 1,
    }
    return values, [code for code, is_broken in broken.items() if is_broken]
