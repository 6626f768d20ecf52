"""Toy models for `run`. Stored fixtures were made with `signed` and `bits`, so those two must not change."""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from rdkit.DataStructs import CreateFromBitString


def positions(molecules):
    return [molecule.GetConformer().GetPositions() for molecule in molecules]


def blind(molecules):
    rows = [[len(xyz), *np.linalg.norm(xyz[:4] - xyz[-1], axis=1)] for xyz in positions(molecules)]
    return np.array(rows, np.float32)


def signed(molecules):
    volumes = [np.linalg.det(xyz[1:4] - xyz[0]) for xyz in positions(molecules)]
    return np.column_stack([blind(molecules), np.float32(volumes)])


def bits(molecules):
    rows = (blind(molecules)[:, :, None] > np.linspace(1, 9, 20)).reshape(len(molecules), -1)
    return [CreateFromBitString("".join("01"[int(bit)] for bit in row)) for row in rows]


def usr(molecules):
    return np.array([rdMolDescriptors.GetUSR(molecule) for molecule in molecules])


def with_dropout(model, seed=0):
    rng = np.random.default_rng(seed)
    return lambda molecules: (rows := model(molecules)) * (rng.random(rows.shape) > 0.1)


def with_noise(model, size, seed=0):
    rng = np.random.default_rng(seed)
    return lambda molecules: rng.normal(model(molecules), size)


def in_bfloat16(model):
    """Imitate a GPU, whose rounding differs from call to call."""
    noisy = with_noise(lambda molecules: np.ones((len(molecules), 1)), 1e-3)
    return lambda ms: (np.float32(model(ms) * noisy(ms)).view(np.uint32) & 0xFFFF0000).view(np.float32)


def with_total_energy(model):
    """Add a column that is thousands of times larger than the others, and differs only between molecules."""

    def embed(molecules):
        energies = [-300.0 * sum(atom.GetAtomicNum() ** 2.4 for atom in one.GetAtoms()) for one in molecules]
        return np.column_stack([energies, model(molecules)])

    return embed


def twist(molecules):
    """Return moments of the atoms' positions that ignore their order. The last changes sign in a mirror."""
    rows = []
    for xyz in positions(molecules):
        arms = xyz - xyz.mean(axis=0)
        radii = np.linalg.norm(arms, axis=1)
        weights = np.exp(-((radii - np.quantile(radii, [[0.2], [0.5], [0.8]])) ** 2))
        rows.append([len(xyz), radii.mean(), radii.std(), np.cbrt(np.linalg.det(weights @ arms))])
    return np.array(rows)


def cip_labels(molecules):
    """Perceive the R and S labels from the coordinates, and file each under its atom's canonical rank."""
    rows = np.ones((len(molecules), 256))
    for row, molecule in zip(rows, molecules, strict=True):
        Chem.SanitizeMol(molecule)
        Chem.AssignStereochemistryFrom3D(molecule)
        ranks = Chem.CanonicalRankAtoms(molecule, breakTies=False, includeChirality=False)
        for atom, label in Chem.FindMolChiralCenters(molecule):
            row[ranks[atom]] += {"R": 1, "S": -1}.get(label, 0)
    return rows


def with_tags(model):
    """Add the counts of RDKit's chiral tags, as a common featuriser would."""
    tags = (Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW)

    def embed(molecules):
        found = [[atom.GetChiralTag() for atom in one.GetAtoms()] for one in molecules]
        return np.column_stack([model(molecules), [[some.count(tag) for tag in tags] for some in found]])

    return embed


def methylenes(molecules):
    """Return the signed volumes of the first CH₂ groups, whose signs depend on how the atoms are numbered."""
    rows = np.ones((len(molecules), 8))
    for row, molecule, xyz in zip(rows, molecules, positions(molecules), strict=True):
        volumes = []
        for atom in molecule.GetAtoms():
            if [one.GetAtomicNum() for one in atom.GetNeighbors()].count(1) == 2 and atom.GetDegree() == 4:
                corners = xyz[sorted(one.GetIdx() for one in atom.GetNeighbors())]
                volumes.append(np.linalg.det(corners[1:] - corners[0]))
        row[: len(volumes)] = volumes[:8]
    return rows


def places(molecules):
    return [[place, 1] for place in range(len(molecules))]
