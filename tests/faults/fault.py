"""How a fault is declared."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from checks.sample.faults import Plant

WITH_BLOCKS = ("chirality", "rotation", "traj_frames")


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
