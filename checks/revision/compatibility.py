"""Whether embeddings that were computed on the baseline still line up with the candidate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from checks.context import Context
from checks.declaration import Omission, Stage, check
from checks.revision.matching import RowDiff, Side
from checks.tally import Tally
from schemas.column_types import type_name
from schemas.configs import COLUMNS
from schemas.loading.rows import Place
from schemas.sources.source import ConfigFiles


class SchemaChange(NamedTuple):
    column: str
    message: str
    is_repair: bool
    """It brings a faulty baseline to what the card says."""


class Compared(NamedTuple):
    candidate: Side
    baseline: Side
    rows: RowDiff


@dataclass(frozen=True)
class Comparison:
    """Of one config. With none of `compared`, `obstacle` and `is_new`, its files are identical."""

    candidate: ConfigFiles
    allow_breaking: bool
    schema: tuple[SchemaChange, ...] = ()
    compared: Compared | None = None
    obstacle: str | None = None
    is_new: bool = False


def _types(files: ConfigFiles) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for field in (field for file in files.files for field in file.schema or ()):
        found.setdefault(field.name, set()).add(type_name(field.type))
    return {name: " and ".join(sorted(kinds)) for name, kinds in found.items()}


def schema_changes(candidate: ConfigFiles, baseline: ConfigFiles) -> Iterator[SchemaChange]:
    new, old = _types(candidate), _types(baseline)
    for name in {**old, **new}:
        if new.get(name) != old.get(name):
            message = f"column {name!r} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
            yield SchemaChange(name, message, new.get(name) == COLUMNS[candidate.config].get(name))


def _without_baseline(context: Context) -> Omission | None:
    return None if context.has_baseline else Omission(False, "no baseline was named (gate --baseline)")


@check(
    "revision.compatible",
    Stage.REVISION,
    unit="rows",
    claim="The schema is the baseline's, and every conformer keeps its place in the flat order.",
    errors={
        "row-added": "Embeddings of the baseline lack this row. If that is meant, pass --allow-breaking.",
        "row-removed": "Embeddings of the baseline have surplus rows. If that is meant, pass "
        "--allow-breaking.",
        "row-moved": "Embeddings of the baseline would be given to other molecules.",
        "conformer-count": "Embeddings of the baseline would be shifted from this row on.",
        "conformer-moved": "Embeddings of the baseline would be given to other conformers.",
        "schema-changed": "Code that reads the baseline may break.",
    },
    warnings={
        "schema-repaired": "The baseline departed from the card, and the candidate does not.",
        "new-config": "The baseline does not have this config.",
    },
    unless=_without_baseline,
)
def check_embeddings_still_line_up(comparison: Comparison, out: Tally) -> None:
    config = comparison.candidate.config
    breaking = partial(out.report, level="warning" if comparison.allow_breaking else "error")
    for column, message, is_repair in comparison.schema:
        if is_repair:
            out.report("schema-repaired", message, Place(config, key=column))
        else:
            breaking("schema-changed", message, Place(config, key=column))
    if comparison.obstacle:
        out.miss(max(comparison.candidate.rows, 1), comparison.obstacle)
        return
    out.examine(comparison.candidate.rows)
    if comparison.is_new:
        out.report("new-config", "the baseline does not have this config", Place(config, key=config))
    if comparison.compared is None:
        return
    ours, theirs, rows = comparison.compared
    items = "energies" if config == "traj_energies" else "conformers"
    for row in map(int, rows.added):
        breaking("row-added", "the baseline does not have this row", ours.rows.place(row))
    for row in map(int, rows.removed):
        breaking("row-removed", f"row {row} of the baseline is gone", Place(config, key=theirs.rows.key(row)))
    for row in map(int, rows.moved):
        breaking("row-moved", f"it was row {rows.match[row]} of the baseline", ours.rows.place(row))
    for row in map(int, rows.resized):
        now, before = (
            ours.prints.lengths[ours.slots[row]],
            theirs.prints.lengths[theirs.slots[rows.match[row]]],
        )
        breaking(
            "conformer-count", f"it has {now:,} {items}, but {before:,} in the baseline", ours.rows.place(row)
        )
    for row in map(int, rows.reshuffled):
        breaking(
            "conformer-moved",
            "it holds a conformer that the baseline has in another place",
            ours.rows.place(row),
        )
