"""Put a config's files in order by their `-NNNNN-of-MMMMM` names, and see what is missing or extra."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles, LayoutFault

NUMBERED = re.compile(r"-([0-9]{5})-of-([0-9]{5})(?![0-9])")


class Position(NamedTuple):
    number: int
    total: int


def position_of(name: str) -> Position | None:
    match = NUMBERED.search(PurePosixPath(name).name)
    return Position(int(match[1]), int(match[2])) if match else None


def natural_order(name: str) -> list[str]:
    return [piece.zfill(12) if piece.isdigit() else piece for piece in re.split(r"([0-9]+)", name)]


def saved_state(file: DataFile) -> dict[str, Any]:
    """Return the `state.json` that `save_to_disk` wrote beside an Arrow file, or nothing if there is none."""
    if file.path.suffix != ".arrow":
        return {}
    try:
        return dict(json.loads(file.path.with_name("state.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_saved(file: DataFile) -> bool:
    return {"filename": file.path.name} in (saved_state(file).get("_data_files") or ())


def arrange(
    config: str, files: Sequence[DataFile], faults: Sequence[LayoutFault], *, alone: bool
) -> ConfigFiles:
    """Put a config's files in order, and add a fault for each file that is missing, left over or there twice.

    With `alone`, the user named this one file, so its siblings do not count as missing.
    """
    positions = {file.name: position_of(file.name) for file in files}
    series: defaultdict[tuple[int, str], dict[int, DataFile]] = defaultdict(dict)
    for file in sorted(files, key=lambda file: (len(file.name), file.name)):
        position = positions[file.name]
        if position and position.number < position.total:
            series[position.total, file.path.suffix].setdefault(position.number, file)
    if not series:
        ordered = sorted(files, key=lambda file: natural_order(file.name))
        return ConfigFiles(config, number_rows(config, dict(enumerate(ordered))), tuple(faults))

    def rank(key: tuple[int, str]) -> tuple[float, ...]:
        total, suffix = key
        is_saved = any(map(_is_saved, series[key].values()))
        return is_saved, len(series[key]) / total, suffix == ".parquet", total

    # Writing another number of files leaves the old series behind. We read the one that `load_from_disk`
    # would, or else the most complete one.
    total, suffix = max(series, key=rank)
    chosen = dict(sorted(series[total, suffix].items()))
    found, example = list(faults), next(iter(chosen.values())).name
    for number in range(0 if alone else total):
        if number not in chosen:
            name = NUMBERED.sub(f"-{number:05}-of-{total:05}", example)
            found.append(
                LayoutFault("missing-file", name, f"{name} is missing from a series of {total} files")
            )
    for file in files:
        position = positions[file.name]
        twin = chosen.get(position.number) if position and position.total == total else None
        if twin is None:
            message = f"{file.name} is left over: it is not one of the {total} in the series of {example}"
            found.append(LayoutFault("leftover-file", file.name, message))
        elif twin is not file:
            found.append(
                LayoutFault("double-file", file.name, f"{file.name} has the same number as {twin.name}")
            )
    return ConfigFiles(config, number_rows(config, chosen), tuple(found), is_excerpt=alone and total > 1)


def number_rows(config: str, by_number: dict[int, DataFile]) -> tuple[DataFile, ...]:
    """Give each file the number of its first row, which is None after a missing or damaged file."""
    numbered = []
    row: int | None = 0
    for number, file in by_number.items():
        follows = number == 0 or (number - 1 in by_number and by_number[number - 1].damage is None)
        row = row if follows else None
        numbered.append(replace(file, config=config, first_row=row, follows=follows))
        row = None if row is None else row + file.rows
    return tuple(numbered)
