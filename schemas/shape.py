"""How a revision departs from the published shape. The card file states it, and it extends the models."""

from dataclasses import dataclass
from typing import NamedTuple


class DeclaredColumn(NamedTuple):
    config: str
    name: str
    type: str
    per_conformer: bool = False
    min: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Shape:
    """A limit that is None stays as its model has it."""

    conformers_per_row: int | None = None
    stereoisomers_per_parent: int | None = None
    shards: int | None = None
    rmsd_spacing: float = 0.350
    """Å, on heavy atoms."""
    molecules: tuple[tuple[str, str], ...] = ()
    """Trajectories beyond rMD17's: the name, and the element symbols in atom order."""
    columns: tuple[DeclaredColumn, ...] = ()


PUBLISHED_SHAPE = Shape()
