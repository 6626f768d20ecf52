"""The steps of the checks that need a baseline: `revision.*`, and a part of `files.metadata`."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from checks.engine.audit import Audit
from checks.engine.recorder import Recorder
from checks.gating.conformers import ConformerDiff
from checks.gating.findings import Unpaired
from checks.gating.rows import RowDiff, Side
from checks.reports.outcome import Diff
from schemas.card import paired_figures
from schemas.loading.rows import Place
from schemas.models import model_for
from schemas.sources.readme import README, Readme
from schemas.sources.source import ConfigFiles
from schemas.validation.types import type_name

SMALLEST_FIGURE = 100
"""Smaller figures are not looked for, because they occur in a README's text by chance."""


class Compared(NamedTuple):
    """A config whose files differ between the revisions, with its rows and conformers matched."""

    candidate: Side
    baseline: Side
    rows: RowDiff
    conformers: ConformerDiff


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


def check_embeddings_still_line_up(compared: Compared, allowed: Collection[str], out: Recorder) -> None:
    """Report the changes that misalign embeddings. Those whose codes are `allowed` only warn."""
    ours, theirs, rows, conformers = compared
    config = ours.files.config

    def report(code: str, message: str, place: Place, extent: object = None) -> None:
        out.report(code, message, place, level="warning" if code in allowed else None, extent=extent)

    for column, message, code in schema_changes(ours.files, theirs.files):
        report(code, message, Place(config, key=column))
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
        now, before = ours.lengths[row], theirs.lengths[rows.match[row]]
        message = f"it has {now:,} {ours.index.model.traits().item_name}, but {before:,} in the baseline"
        report("conformer-count", message, ours.index.place(row), before)
    for row in map(int, conformers.reshuffled):
        message = "it holds a conformer that the baseline has in another place, perhaps turned or shifted"
        report("conformer-moved", message, ours.index.place(row))


def report_new_warnings(new: Unpaired, config: str, out: Recorder) -> None:
    """Report each warning of the config's own checks that is neither in the baseline nor waived."""
    for check, found in () if new.are_errors else new.among.marked(new.marks & ~new.among.are_waived()):
        if check.startswith(f"{config}."):
            message = f"the baseline does not have this warning of {check}: {found.message} [{found.code}]"
            out.report("new-warning", message, found.place, found.conformer, value=found.value)


def check_readme_kept_up(audit: Audit, old_readme: Readme | None, diff: Diff, out: Recorder) -> None:
    """Report the configs that the README has lost, and the figures in its text that are out of date."""
    context = audit.plan.context
    source, asked, known = context.source, context.configs, context.card.shape.configs
    served = source.configs_in_readme
    # A config's own folder, a single file, a cache and `save_to_disk` output hold data alone, and no README.
    is_repository = source.lists_all and any("/" in file.name and file.is_parquet for file in source.files)
    can_tell = not source.readme.problem if source.readme else is_repository
    for name in old_readme.config_names if old_readme and can_tell else ():
        is_asked = name in asked if name in known else context.covers_all_configs
        has_files = name not in known or name in source.configs
        if is_asked and not (name in served and has_files) and name != "default":
            message = f"the baseline serves the config {name}, and this revision does not"
            message += "" if source.readme else ": it has no README"
            out.report("served-differently", message, Place(None, README, key=name))
    figures = [recorder.measurements.get("figures", {}) for recorder in audit.recorders.values()]
    current_figures = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
    for config in diff.configs if source.readme else ():
        for change in config.figures:
            old = round(change.baseline or 0, 1)
            # A figure such as 100,000 may have changed for one molecule and still be right for the others.
            if old >= SMALLEST_FIGURE and old not in current_figures and _mentions(source.readme, old):
                message = (
                    f"its text still says {old:,.15g}, but {change.figure} is now {change.candidate:,.15g}"
                )
                out.report(
                    "stale-figure",
                    message,
                    Place(config.config, README, key=f"{config.config}.{change.figure}"),
                )


def _mentions(readme: Readme | None, figure: float) -> bool:
    digits = re.escape(f"{figure:,.15g}").replace(",", "[,_ \u00a0\u202f]?")
    return bool(readme and re.search(rf"(?<![\w.,-]){digits}(?!\w|[.,]\d)", readme.prose))
