"""How a fault is declared."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from checks.sample.draft import Draft
from checks.sample.recipes import Row

WITH_BLOCKS = ("chirality", "rotation", "traj_frames")
Random = np.random.Generator
Plant = Callable[[Draft, str, Random], int | None]
"""A function that edits one config of the draft.

It returns the row that must get a finding, if there is one.
"""


@dataclass(frozen=True)
class Fault:
    description: str
    check: str
    config: str
    plant: Plant
    also: tuple[str, ...]
    """The other checks that the defect may rightly fail. An error in any further check is a false alarm."""
    code: str | None
    """The code of the expected finding. If this is None, any finding at the check's own level will do."""


FAULTS: dict[str, Fault] = {}


def fault(
    name: str, check: str, configs: Collection[str] = (), also: Sequence[str] = (), code: str | None = None
) -> Callable[[Plant], Plant]:
    """Register a function as a fault, with its docstring as the description.

    With `configs`, there is one fault for each config, and `{}` in the name and the ids stands for that
    config.
    """

    def register(plant: Plant) -> Plant:
        for config in configs or [check.partition(".")[0]]:
            related = tuple(other.format(config) for other in also)
            described = Fault(plant.__doc__ or "", check.format(config), config, plant, related, code)
            FAULTS[name.format(config.removeprefix("traj_"))] = described
        return plant

    return register


def pick(
    draft: Draft, config: str, rng: Random, where: Callable[[Row], object] = bool, first: int = 0
) -> tuple[int, Row]:
    """Choose a random row that satisfies `where`, from the row `first` on. Return its index and the row."""
    rows = draft.rows[config]
    index = int(rng.choice([index for index in range(first, len(rows)) if where(rows[index])]))
    return index, rows[index]


def edit_some_block(row: Row, rng: Random, edit: Callable[[str], str]) -> None:
    if "mol_block" in row:
        row["mol_block"] = edit(row["mol_block"])
    else:
        conformer = int(rng.integers(len(row["mol_blocks"])))
        row["mol_blocks"][conformer] = edit(row["mol_blocks"][conformer])
