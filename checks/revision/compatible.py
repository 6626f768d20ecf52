"""`revision.compatible`: embeddings that were computed on the baseline still line up with the candidate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.revision.matching import RowDiff, Side
from schemas.loading.rows import Place
from schemas.model.types import type_name
from schemas.models import MODELS, model_for
from schemas.sources.source import ConfigFiles


class SchemaChange(NamedTuple):
    column: str
    message: str
    code: str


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
    stated = {
        name: type_name(kind) for name, kind in model_for(candidate.config, candidate.shape).types().items()
    }
    for name in {**old, **new}:
        if new.get(name) != old.get(name):
            message = f"column {name!r} was {old.get(name, 'absent')}, and is now {new.get(name, 'absent')}"
            code = "schema-changed"
            if name in MODELS[candidate.config].types() or name.startswith("__index_level_"):
                code = "schema-repaired" if new.get(name) == stated.get(name) else code
            elif name not in old and name in stated:
                code = "column-added"
            yield SchemaChange(name, message, code)


def _without_baseline(context: Context) -> WhyNotRun | None:
    return None if context.has_baseline else skipped("no baseline was named (gate --baseline)")


COMPATIBLE = Check(
    "revision.compatible",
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
        "column-added": "The card file declares a column that the baseline does not have.",
        "new-config": "The baseline does not have this config.",
    },
    unless=_without_baseline,
)


def check_embeddings_still_line_up(comparison: Comparison, out: Recorder) -> None:
    config = comparison.candidate.config
    breaking = partial(out.report, level="warning" if comparison.allow_breaking else "error")
    for column, message, code in comparison.schema:
        (breaking if code in COMPATIBLE.errors else out.report)(code, message, Place(config, key=column))
    if comparison.obstacle:
        out.count_unexamined(max(comparison.candidate.rows, 1), comparison.obstacle)
        return
    out.count_examined(comparison.candidate.rows)
    if comparison.is_new:
        out.report("new-config", "the baseline does not have this config", Place(config, key=config))
    if comparison.compared is None:
        return
    ours, theirs, rows = comparison.compared
    items = MODELS[config].traits().item_name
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
