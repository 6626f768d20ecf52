"""Look up one row of a release by its key, and run the checks on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.auditing.request import located, prepared
from checks.engine.audit import Audit
from checks.engine.identity import Identity
from checks.engine.part import Part
from checks.engine.plan import Plan, Selection, make_plan
from checks.engine.results import Finding
from checks.engine.running import run_plan
from checks.engine.tasks import Task
from checks.options import Options, PathLike, ShowOptions
from checks.reports.sdf import Conformer, conformers_of, write_sdf
from schemas.card import load_card
from schemas.loading.parts import Lost, read_index, read_span
from schemas.loading.rows import Place, Rows, Span
from schemas.sources.source import Location
from schemas.validation.columns import to_mask
from threedcs_common.errors import CannotRun
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor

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


@with_keywords(flags_of(ShowOptions))
def show(source: PathLike, key: str, **options: Any) -> list[ShownRow]:
    """Return the rows that have this key. The keyword arguments are the flags of `3dcs-check show`."""
    given = Options.among(options)
    inputs = located(source, given)
    places = _find(inputs.location, key, inputs.card.shape.configs_named(given.configs))
    shown, conformers = [], list[Conformer]()
    with prepared(inputs, given.model_copy(update={"configs": list(places)})) as request:
        plan = make_plan(replace(request, review=replace(request.review, keeps_all=True)))
        for row, rows in (
            one for config in places for one in _checked_rows(plan, config, key, places[config])
        ):
            shown.append(row)
            if rows.model.traits().mol_blocks:
                conformers += conformers_of(rows, 0, row.findings)
            elif given.sdf:
                raise CannotRun(
                    f"a row of {row.config} has no conformer for --sdf; name a frame, such as {key}:0"
                )
    if given.sdf:
        write_sdf(given.sdf, conformers)
    return shown


def _checked_rows(plan: Plan, config: str, key: str, places: list[Place]) -> Iterator[tuple[ShownRow, Rows]]:
    """Yield each of these rows with its findings, beside its decoded form."""
    files = {file.name: file for file in plan.context.source.files}
    spans = [Span(files[f"{at.file}"], at.file_row or 0, (at.file_row or 0) + 1) for at in places]
    audit = _check_rows(plan, config, spans)
    ran = audit.plan.checks
    others = tuple(name for name, check in plan.checks.items() if check.config == config and name not in ran)
    for place, span in zip(places, spans, strict=True):
        rows = next(read_span(span))
        if isinstance(rows, Lost):
            raise CannotRun(f"{place.name} cannot be read: {rows.damage.detail}")
        here = (pc.field("file") == place.file) & (pc.field("file_row") == place.file_row)
        findings = tuple(audit.log.findings(here))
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


def _find(location: Location, key: str, configs: tuple[str, ...]) -> dict[str, list[Place]]:
    """Return the rows with this key, by config.

    Small configs are searched first. Once one has the key, only configs of the same kind are searched.
    """
    places: dict[str, list[Place]] = {}
    shape, hint, published = location.shape, "", load_card("published").figures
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


def _check_rows(plan: Plan, config: str, spans: list[Span]) -> Audit:
    """Run the rules across rows on the whole config, and the other checks on these rows only."""
    own = [check for check in plan.checks.values() if check.config == config and check.id not in plan.not_run]
    on_rows = tuple(
        check for check in own if (check.batch_step or check.rows_step) and not check.judged_at_end
    )
    tasks = [Task(config, "index", tuple(check for check in own if check.index_step), config)]
    tasks += [Task(f"{config}-row{span.start}", "part", on_rows, config, Part((span,))) for span in spans]
    selection = Selection.of(check for task in tasks for check in task.checks)
    of_rows = Plan(replace(plan.request, selection=selection), tuple(tasks), {})
    audit = run_plan(of_rows, Identity(plan.context.source, Executor(jobs=1)))
    if audit.problems:
        raise CannotRun(audit.problems[0])
    return audit
