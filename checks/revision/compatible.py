"""`revision.compatible`: embeddings that were computed on the baseline still line up with the candidate."""

from collections.abc import Iterator
from typing import NamedTuple

from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.revision.comparison import Comparison, without_baseline
from schemas.loading.rows import Place
from schemas.models import model_for
from schemas.sources.source import ConfigFiles
from schemas.validation.types import type_name


class SchemaChange(NamedTuple):
    column: str
    message: str
    code: str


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
            if name in candidate.shape.kind_of(candidate.config).model.types() or name.startswith(
                "__index_level_"
            ):
                code = "schema-repaired" if new.get(name) == stated.get(name) else code
            elif name not in old and name in stated:
                code = "column-added"
            yield SchemaChange(name, message, code)


COMPATIBLE = Check(
    "revision.compatible",
    unit="rows",
    claim="The schema is the baseline's, and every conformer keeps its place in the flat order.",
    errors={
        "row-added": "Embeddings of the baseline lack this row.",
        "row-removed": "Embeddings of the baseline have surplus rows.",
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
    unless=without_baseline,
)


def check_embeddings_still_line_up(comparison: Comparison, out: Recorder) -> None:
    config = comparison.candidate.config

    def report(code: str, message: str, place: Place, extent: object = None) -> None:
        out.report(
            code, message, place, level="warning" if code in comparison.allowed else None, extent=extent
        )

    if comparison.obstacle:
        out.count_unexamined(max(comparison.candidate.rows, 1), comparison.obstacle)
        return
    out.count_examined(comparison.candidate.rows)
    if comparison.is_new:
        report("new-config", "the baseline does not have this config", Place(config, key=config))
    if comparison.compared is None or comparison.baseline is None:
        return
    for column, message, code in schema_changes(comparison.candidate, comparison.baseline):
        report(code, message, Place(config, key=column))
    ours, theirs, rows, conformers = comparison.compared
    for row in map(int, rows.added):
        report("row-added", "the baseline does not have this row", ours.index.place(row))
    for row in map(int, rows.removed):
        report("row-removed", f"row {row} of the baseline is gone", Place(config, key=theirs.index.key(row)))
    for row in map(int, rows.moved):
        report(
            "row-moved",
            f"it was row {rows.match[row]} of the baseline",
            ours.index.place(row),
            row - rows.match[row],
        )
    for row in map(int, rows.resized):
        now, before = ours.signatures.lengths[row], theirs.signatures.lengths[rows.match[row]]
        message = f"it has {now:,} {ours.index.model.traits().item_name}, but {before:,} in the baseline"
        report("conformer-count", message, ours.index.place(row), before)
    for row in map(int, conformers.reshuffled):
        message = "it holds a conformer that the baseline has in another place, perhaps turned or shifted"
        report("conformer-moved", message, ours.index.place(row))
