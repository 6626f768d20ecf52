"""Look up one row of a release by its key, and run the checks on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.finding_log import findings_in
from checks.engine.plan import Plan
from checks.engine.report import Finding
from checks.engine.tasks import Part, Task
from checks.options import PathLike, ShowOptions, as_options, with_keywords
from checks.reports.sdf import Conformer, conformers_of, write_sdf
from checks.runs.request import Request, planned
from schemas.card import load_card
from schemas.errors import CannotRun
from schemas.loading.parts import Lost, read_index, read_span
from schemas.loading.rows import Place, Rows, Span
from schemas.shape import Shape
from schemas.sources import locate
from schemas.validation.columns import to_mask

MAX_ROWS = 10
"""The most rows that are shown for one key. More than one is already a fault."""


@dataclass(frozen=True)
class ShownRow:
    config: str
    file: str
    row: int | None
    key: str
    values: Mapping[str, Any]
    findings: tuple[tuple[str, Finding], ...]
    """The row's findings, each with its check's id."""
    not_checked: tuple[str, ...]
    """The ids of the config's checks that need all its rows, or an input that was not given."""


@with_keywords(ShowOptions)
def show(source: PathLike, key: str, **options: Unpack[ShowOptions]) -> list[ShownRow]:
    """Return the rows that have this key. The keyword arguments are the flags of `3dcs-check show`."""
    given, sdf = as_options(options), options.get("sdf")
    card = load_card(given.get("card") or "published")
    shown, conformers = [], list[Conformer]()
    for config, places in _find(
        source, key, card.shape, card.shape.configs_named(given.get("configs"))
    ).items():
        with planned(Request(source, {**given, "configs": [config]}), card) as plan:
            for row, rows in _checked_rows(plan, config, key, places):
                shown.append(row)
                if rows.model.traits().mol_blocks:
                    conformers += conformers_of(rows, 0, row.findings)
                elif sdf is not None:
                    raise CannotRun(
                        f"a row of {config} has no conformer for --sdf; name a frame, such as {key}:0"
                    )
    if sdf is not None:
        write_sdf(sdf, conformers)
    return shown


def _checked_rows(plan: Plan, config: str, key: str, places: list[Place]) -> Iterator[tuple[ShownRow, Rows]]:
    """Yield each of these rows with its findings, beside its decoded form."""
    files = {file.name: file for file in plan.context.source.files}
    spans = [Span(files[f"{at.file}"], at.file_row or 0, (at.file_row or 0) + 1) for at in places]
    collector = _check_rows(plan, config, spans)
    ran = {check.id for task in collector.plan.tasks for check in task.checks}
    others = tuple(name for name, check in plan.checks.items() if check.config == config and name not in ran)
    for place, span in zip(places, spans, strict=True):
        rows = next(read_span(span))
        if isinstance(rows, Lost):
            raise CannotRun(f"{place.name} cannot be read: {rows.damage.detail}")
        here = (pc.field("file") == place.file) & (pc.field("file_row") == place.file_row)
        findings = tuple(one for table in collector.log.tables(here) for one in findings_in(table))
        yield ShownRow(config, span.file.name, place.row, key, _values(rows), findings, others), rows


def _values(rows: Rows) -> dict[str, Any]:
    """Return the values of the first row. Bytes of a MolBlock that are not UTF-8 are escaped."""
    traits = rows.model.traits()
    values: dict[str, Any] = rows.without_text().table.to_pylist()[0]
    if traits.mol_blocks and values[traits.mol_blocks] is not None:
        raw = rows.lists(traits.mol_blocks).values.cast(pa.binary()).to_pylist()
        texts = [None if text is None else text.decode(errors="backslashreplace") for text in raw]
        values[traits.mol_blocks] = texts if traits.count else texts[0]
    return values


def _find(source: PathLike, key: str, shape: Shape, configs: tuple[str, ...]) -> dict[str, list[Place]]:
    """Return the rows with this key, by config.

    Small configs are searched first. Once one has the key, only configs of the same kind are searched.
    """
    places: dict[str, list[Place]] = {}
    location, hint, published = locate(source, shape), "", load_card("published").figures
    sizes = {config: published.get(shape.kind_of(config).name, {}).get("size_mb", 0) for config in configs}
    for config in sorted(configs, key=lambda config: cast(float, sizes[config])):
        if any(shape.kind_of(other) != shape.kind_of(config) for other in places):
            continue
        if files := location.open([config]).configs.get(config):
            index, lost = read_index(files)
            if len(found := np.flatnonzero(to_mask(pc.equal(index.keys, key)))):
                places[config] = [index.place(int(row)) for row in found[:MAX_ROWS]]
            elif similar := index.keys.filter(pc.starts_with(index.keys, key.strip(), ignore_case=True)):
                hint = f"; did you mean {similar[0].as_py()!r:.200}?"
            elif lost or files.shortfall:
                hint = hint or f"; some rows of {config} cannot be read"
    if not places:
        raise CannotRun(f"{location.label} has no row with the key {key!r:.200}{hint}")
    return places


def _check_rows(plan: Plan, config: str, spans: list[Span]) -> Collector:
    """Run the rules across rows on the whole config, and the other checks on these rows only."""
    own = [check for check in plan.checks.values() if check.config == config and check.id not in plan.not_run]
    on_rows = tuple(
        check for check in own if (check.batch_step or check.rows_step) and not check.judged_at_end
    )
    tasks = [Task(config, tuple(check for check in own if check.index_step), config)]
    tasks += [Task(f"{config}-row{span.start}", on_rows, config, Part((span,))) for span in spans]
    context = replace(plan.context, keep_all_findings=True)
    collector = Collector(replace(plan, context=context, tasks=tuple(tasks)))
    run_plan(collector, Executor(jobs=1), conclude=False)
    if problems := collector.report().problems:
        raise CannotRun(problems[0])
    return collector
