"""What `--drop` names: a list of keys, or the errors of a failures file."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.failures_file import audited_sizes, read_failures
from checks.engine.report import Finding
from schemas.errors import CannotRun
from schemas.kinds import KINDS
from schemas.loading.rows import Rows
from schemas.sources.files import PARQUET_MAGIC
from schemas.validation.columns import to_mask

WHOLE_ROW = -1


@dataclass
class Drops:
    conformers: dict[str, dict[int, set[int]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(set))
    )
    """By config and row. WHOLE_ROW stands for all of them."""
    other_errors: dict[tuple[str, str], list[int | None]] = field(default_factory=lambda: defaultdict(list))
    """The rows of the errors that dropping does not mend, by check and code."""

    def remaining_errors(self) -> Counter[tuple[str, str]]:
        """Those whose row stays."""
        return +Counter(
            {
                (check, code): sum(
                    WHOLE_ROW
                    not in self.conformers[check.partition(".")[0]].get(-1 if row is None else row, ())
                    for row in rows
                )
                for (check, code), rows in self.other_errors.items()
            }
        )


def read_drops(path: str | os.PathLike[str], indexes: Mapping[str, Rows], sizes: Mapping[str, int]) -> Drops:
    """`indexes` has the rows of the configs that conformers can be dropped from; `sizes` is by file."""
    try:
        with open(path, "rb") as stream:
            is_parquet = stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC or Path(path).suffix == ".parquet"
        return _from_failures(path, indexes, sizes) if is_parquet else _from_keys(path, indexes)
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CannotRun(f"{path} is neither a failures file nor UTF-8 text; save the keys as UTF-8") from None


def _from_keys(path: str | os.PathLike[str], indexes: Mapping[str, Rows]) -> Drops:
    lines = enumerate(map(str.strip, Path(path).read_text(encoding="utf-8-sig").split("\n")), 1)
    numbered = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not numbered:
        raise CannotRun(f"{path} names no key; write one a line")
    drops, lines_as_keys = Drops(), pa.array([line for _, line in numbered])
    configs_by_line: list[list[str]] = [[] for _ in numbered]
    for config, index in indexes.items():
        keys = pc.replace_substring_regex(lines_as_keys, rf"^{config}\s+", "")
        for position in np.flatnonzero(to_mask(pc.is_in(keys, index.keys))).tolist():
            configs_by_line[position].append(config)
        for row in np.flatnonzero(to_mask(pc.is_in(index.keys, keys))).tolist():
            drops.conformers[config][row].add(WHOLE_ROW)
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
    return drops


def _hint_for_key(typed: str, indexes: Mapping[str, Rows]) -> str:
    for index in indexes.values():
        if similar := index.keys.filter(pc.starts_with(index.keys, typed, ignore_case=True)):
            return f"did you mean {similar[0].as_py()!r:.200}?"
    return "write one key a line, and nothing else"


def _is_about_all_conformers(found: Finding) -> bool:
    return found.suspect == "key" or found.code in ("breach", "legacy-labels", "not-a-centre", "no-such-atom")


def _from_failures(
    path: str | os.PathLike[str], indexes: Mapping[str, Rows], sizes: Mapping[str, int]
) -> Drops:
    drops = Drops()
    # After a repair, the same key and number name a sound conformer.
    changed = {name for name, size in audited_sizes(path).items() if sizes.get(name) != size}
    for check, found in read_failures(path):
        if found.level != "error" or found.waiver:
            continue
        index = indexes.get(f"{found.config}")
        if index is None and found.like and "offset" in KINDS[found.like].model.types():
            raise CannotRun(f"{path} has findings in {found.config}; name the card file that declares it")
        if (
            index is None
            or found.row is None
            or (found.conformer is None and not _is_about_all_conformers(found))
        ):
            drops.other_errors[check, found.code].append(found.row)
            continue
        there = index.key(found.row) if 0 <= found.row < len(index) else "no such row"
        if (there and there[: len(found.key or there)]) != found.key:
            raise CannotRun(
                f"{path} was written for another release: it has {found.key!r:.120} at {found.config} row "
                f"{found.row}, where the source has {there!r:.120}; audit this one again"
            )
        if found.file in changed:
            raise CannotRun(
                f"{path} was written for another release: {found.file} has changed; audit this one again"
            )
        conformer = (
            WHOLE_ROW if found.conformer is None or _is_about_all_conformers(found) else found.conformer
        )
        drops.conformers[index.config][found.row].add(conformer)
    return drops
