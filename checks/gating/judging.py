"""The steps of the checks that need a baseline: `revision.*`, and a part of `files.metadata`."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from checks.engine.audit import Audit
from checks.engine.finding_log import FindingLog
from checks.engine.recorder import Recorder
from checks.gating.conformers import ConformerDiff
from checks.gating.findings import CHECK, LEVEL, ROW, FindingSet, comparable, in_rows, of_rows
from checks.gating.rows import UNMATCHED, RowDiff, Side, pair_up
from checks.reports.outcome import Diff
from schemas.card import paired_figures
from schemas.loading.rows import Place
from schemas.models import model_for
from schemas.sources.readme import README, Readme
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Mask
from schemas.validation.types import type_name

IS_UNWAIVED = pc.field("waiver").is_null()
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


def check_no_warning_is_new(
    ours: FindingLog, theirs: FindingLog, config: str, compared: Compared | None, out: Recorder
) -> None:
    """Report each warning that the baseline lacks. Nothing is `compared` in a config that it lacks."""
    new, old = of_rows(ours, config, "warning").narrowed(IS_UNWAIVED), of_rows(theirs, config, "warning")
    is_new, is_free = np.ones(new.size(), np.bool_), np.ones(old.size(), np.bool_)
    if compared:
        match, renumbered = compared.rows.match, [*compared.rows.resized, *compared.conformers.reshuffled]
        # Look for the warning at the same conformer first, and then anywhere in a row that was renumbered.
        for identity, among in (
            (("check", "code", "conformer"), True),
            (("check", "code"), np.isin(new.rows(), renumbered)),
        ):
            own, other = np.flatnonzero(is_new & among), np.flatnonzero(is_free)
            pairs = pair_up(
                in_rows(new.signatures(*identity), match[new.rows()])[own],
                in_rows(old.signatures(*identity), old.rows())[other],
            )
            is_new[own[pairs != UNMATCHED]] = is_free[other[pairs[pairs != UNMATCHED]]] = False
    _report_new(new, is_new, out)

    # A warning about many rows together, such as `sigma` or `sign-differs`, names none of them.
    of_many_rows = pc.starts_with(CHECK, f"{config}.") & LEVEL.isin(["warning"]) & ROW.is_null()
    new = comparable(ours, config).narrowed(of_many_rows & IS_UNWAIVED)
    old = comparable(theirs, config).narrowed(of_many_rows)
    _report_new(
        new, pair_up(new.signatures("check", "code"), old.signatures("check", "code")) == UNMATCHED, out
    )


def _report_new(warnings: FindingSet, is_new: Mask, out: Recorder) -> None:
    for check, found in warnings.marked(is_new):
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
