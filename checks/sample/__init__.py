"""A small seeded release, plainly synthetic, with or without planted defects."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checks.sample.draft import CARD_FILE, REFERENCE_FOLDER, SEED, Draft, draft_sample
from checks.sample.embeddings import write_embeddings
from checks.sample.faults import FAULTS
from schemas.errors import CannotRun, unknown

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
    """Write the sample into a new or empty folder: all of it or nothing."""
    target, names = Path(folder), list(dict.fromkeys(name.lower() for name in faults))
    for name in names:
        if name not in FAULTS:
            raise CannotRun(
                f"{unknown('fault', name, FAULTS)} (`3dcs-check sample --list-faults` names them)"
            )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise CannotRun(f"{target} exists and is not an empty folder; it was left as it is")
    sound = draft_sample()
    draft, planted = sound.copy(), []
    for name in names:
        try:
            planted.append(plant(draft, name))
        except (TypeError, ValueError, IndexError, AttributeError):
            raise CannotRun(f"the fault {name} needs what an earlier one destroyed; name it first") from None
    try:
        # Inside a folder that exists, which may be the working directory or a mount point.
        home = target if target.exists() else target.absolute().parent
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".sample-", dir=home) as scratch:
            built = Path(scratch, "release")
            draft.write(built)
            write_embeddings(sound, built / "embeddings")
            if home == target:
                for entry in list(built.iterdir()):
                    entry.rename(target / entry.name)
            else:
                built.rename(target)
    except OSError as error:
        raise CannotRun(f"cannot write the sample to {target}: {error.strerror or error}") from None
    return Sample(target, tuple(planted))
