"""Toy models for `run`. Stored fixtures were made with `signed` and `bits`, so those two must not change."""

import numpy as np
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
