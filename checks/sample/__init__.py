"""Build a small, seeded and plainly synthetic release, with or without planted defects."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checks.sample.draft import CARD_FILE, REFERENCE_FOLDER, SEED, Draft, draft_sample
from checks.sample.embeddings import write_embeddings
from checks.sample.faults import FAULTS
from schemas.errors import CannotRun, unknown
from schemas.support.output import new_folder

__all__ = ["FAULTS", "build_sample"]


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


def plant(draft: Draft, name: str, seed: int = SEED) -> Planted:
    fault = FAULTS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    return Planted(name, fault.check, fault.plant(draft, fault.config, rng))


def build_sample(folder: str | os.PathLike[str], faults: Iterable[str] = ()) -> Sample:
    """Write the sample into a new or empty folder. If that fails, nothing is left behind."""
    target, names = Path(folder), list(dict.fromkeys(name.lower() for name in faults))
    for name in names:
        if name not in FAULTS:
            raise CannotRun(
                f"{unknown('fault', name, FAULTS)} (`3dcs-check sample --list-faults` names them)"
            )
    sound = draft_sample()
    draft, planted = sound.copy(), []
    for name in names:
        try:
            planted.append(plant(draft, name))
        except (TypeError, ValueError, IndexError, AttributeError):
            raise CannotRun(f"the fault {name} needs what an earlier one destroyed; name it first") from None
    with new_folder(target) as built:
        draft.write(built)
        write_embeddings(sound, built / "embeddings")
    return Sample(target, tuple(planted))
