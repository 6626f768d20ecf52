"""Toy embeddings of the sample, in the evaluator's layouts."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from checks.sample.block_edits import coordinates
from checks.sample.draft import Draft

DISTANCES = np.linspace(1.0, 7.0, 13)
"""The distances, in Å, at which the distribution of interatomic distances is sampled."""


def _embed(geometries: Iterable[NDArray[np.float64]]) -> NDArray[np.float32]:
    """Embed each geometry by its distances, and by three signed volumes that tell mirror images apart."""
    vectors = []
    for xyz in geometries:
        distances = np.linalg.norm(xyz[:, None] - xyz, axis=2)[np.triu_indices(len(xyz), 1)]
        spread = np.exp(-4 * np.square(distances[:, None] - DISTANCES)).sum(axis=0) / len(xyz)
        volumes = [np.linalg.det(xyz[first + 1 : first + 4] - xyz[first]) / 4 for first in range(3)]
        vectors.append([*spread, *volumes])
    return np.array(vectors, np.float32)


def write_embeddings(draft: Draft, folder: Path) -> None:
    def flat(config: str) -> NDArray[np.float32]:
        return _embed(coordinates(block) for row in draft.rows[config] for block in row["mol_blocks"])

    (folder / "traj").mkdir(parents=True)
    np.savez(folder / "chirality.npz", flat("chirality"))
    np.save(folder / "rotation.npy", flat("rotation"))
    for mol_type, arrays in draft.reference.items():
        np.savez(folder / "traj" / f"{mol_type}.npz", _embed(arrays["coords"]))
