"""What a repair is asked to change: the conformers to drop, and the keys to correct."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.options import PathLike
from schemas.loading.rows import Rows
from schemas.validation.columns import to_mask
from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import read_typed_text

WHOLE_ROW = -1
"""A special conformer number, which stands for all conformers of a row."""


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


def drop_listed_keys(path: PathLike, indexes: Mapping[str, Rows], edits: Edits) -> None:
    """Mark the row of each key in the file. A line is a key, or a config's name and a key."""
    text = read_typed_text(Path(path), f"{path}, which is no failures file on disk")
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    numbered = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not numbered:
        raise CannotRun(f"{path} names no key; write one a line")
    lines_as_keys = pa.array([line for _, line in numbered])
    configs_by_line: list[list[str]] = [[] for _ in numbered]
    for config, index in indexes.items():
        keys = pc.replace_substring_regex(lines_as_keys, rf"^{config}\s+", "")
        for position in np.flatnonzero(to_mask(pc.is_in(keys, index.keys))).tolist():
            configs_by_line[position].append(config)
        for row in np.flatnonzero(to_mask(pc.is_in(index.keys, keys))).tolist():
            edits.configs[config].drops[row].add(WHOLE_ROW)
    for (number, line), configs in zip(numbered, configs_by_line, strict=True):
        if not configs:
            raise CannotRun(
                f"{path}, line {number}: no {' or '.join(indexes)} row has the key {line!r:.200}; "
                f"{_hint_for_key(line, indexes)}"
            )
        if len(configs) > 1:
            raise CannotRun(
                f"{path}, line {number}: {' and '.join(configs)} have the key {line!r:.200}; "
                "write the config's name and a space before it"
            )


def _hint_for_key(typed: str, indexes: Mapping[str, Rows]) -> str:
    for index in indexes.values():
        if similar := index.keys.filter(pc.starts_with(index.keys, typed, ignore_case=True)):
            return f"did you mean {similar[0].as_py()!r:.200}?"
    return "write one key a line, and nothing else"
