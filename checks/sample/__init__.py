"""Build a small, seeded and plainly synthetic release, with toy embeddings and any planted defects."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from checks.sample.draft import CARD_FILE, REFERENCE_FOLDER, SEED, Draft, draft_sample
from checks.sample.faults import SAMPLE_FAULTS, coordinates
from threedcs_common.errors import CannotRun, unknown
from threedcs_common.output import new_folder


class Planted(NamedTuple):
    name: str
    check: str
    row: int | None


@dataclass(frozen=True)
class Sample:
    folder: Path
    planted: tuple[Planted, ...] = ()

    @property
    def card(self) -> Path:
        return self.folder / CARD_FILE

    @property
    def rmd17(self) -> Path:
        return self.folder / REFERENCE_FOLDER


def build_sample(folder: str | os.PathLike[str], faults: Iterable[str] = ()) -> Sample:
    """Write the sample into a new or empty folder. If that fails, nothing is left behind."""
    target, names = Path(folder), list(dict.fromkeys(name.lower() for name in faults))
    for name in names:
        if name not in SAMPLE_FAULTS:
            raise CannotRun(unknown("fault", name, SAMPLE_FAULTS))
    sound = draft_sample()
    draft, planted = sound.copy(), []
    for name in names:
        (check, plant), rng = SAMPLE_FAULTS[name], np.random.default_rng([SEED, *name.encode()])
        planted.append(Planted(name, check, plant(draft, check.partition(".")[0], rng)))
    with new_folder(target) as built:
        draft.write(built)
        write_embeddings(sound, built / "embeddings")
    return Sample(target, tuple(planted))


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
