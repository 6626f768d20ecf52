"""What a repair is asked to change: the conformers to drop, and the keys to correct."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

WHOLE_ROW = -1
"""This stands for all conformers of a row, where a conformer's number is expected."""


@dataclass
class ConfigEdits:
    drops: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The numbers of the conformers to drop, by row."""
    new_keys: dict[int, str] = field(default_factory=dict)

    def drops_row(self, row: int | None) -> bool:
        return row is not None and WHOLE_ROW in self.drops.get(row, ())

    @property
    def shortens_rows(self) -> bool:
        """Whether some row loses only a part of its conformers."""
        return any(WHOLE_ROW not in conformers for conformers in self.drops.values())


@dataclass
class Edits:
    configs: dict[str, ConfigEdits] = field(default_factory=lambda: defaultdict(ConfigEdits))
    other_errors: dict[tuple[str, str], list[int | None]] = field(default_factory=lambda: defaultdict(list))
    """The rows of the errors for which nothing is dropped, by check and code."""
    remarks: list[str] = field(default_factory=list)
    """Sentences for the user about what was left as it is."""

    def remaining_errors(self) -> Counter[tuple[str, str]]:
        """Count the errors for which nothing is dropped and whose row stays, by check and code."""
        remaining: Counter[tuple[str, str]] = Counter()
        for (check, code), rows in self.other_errors.items():
            edits = self.configs[check.partition(".")[0]]
            remaining.update((check, code) for row in rows if not edits.drops_row(row))
        return remaining
