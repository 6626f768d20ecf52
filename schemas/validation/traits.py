"""The facts about a kind that generic code needs, such as which columns hold its key and its conformers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    name: str
    """The name of the config. A kind's own model has the kind's name."""
    key: tuple[str, ...]
    """The columns that name a row. Their values are joined by `:`."""
    items: str
    """The column that holds a row's conformers, or its energies."""
    count: str | None = None
    """The column that states how many items a row has, if there is such a column."""
    item_name: str = "conformers"
    figures: tuple[str, ...] = ()
    """The figures that a card file can state for this kind, beyond those that every kind has."""
    is_noisy: bool = False
    """Whether the atoms were displaced at random, so that no conformer can be planar."""
    any_conformer: bool = False
    """Whether V3000 is valid, and a planar molecule may lie in the plane z = 0."""
    part_megabytes: float = 400
    """The size of a part, which is the amount of stored data that takes about a second to check."""
    tasks_per_row_group: int = 2
    """The most tasks that may share a single row group. Each of them decodes all rows before its own."""

    @property
    def mol_blocks(self) -> str | None:
        """The column of MolBlocks, or None for a kind that has none."""
        return self.items if self.item_name == "conformers" else None
