"""Put together all checks of a config: those that its model implies, and those of its kind's package.

The checks on columns are derived from the model, so that no rule can exist without being reported.
"""

import importlib
import importlib.util
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from checks.engine.batch import Batch, ValidatedRows
from checks.engine.check import Check, Step
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.engine.results import Level
from checks.rules.shared.counts import Counts, counts_check
from schemas.digests import POSITION_COLUMN
from schemas.loading.rows import Place, type_faults_of
from schemas.models import model_for
from schemas.shape import Shape
from schemas.validation.base import Model
from schemas.validation.failures import Failure, rules_of
from schemas.validation.rule import SCHEMA_RULE, Rule
from schemas.validation.types import TypeFault, type_name


@dataclass(frozen=True)
class KindChecks:
    """What a package in `checks.rules` adds to the checks that are derived from its kind's model."""

    checks: Sequence[Check] = ()
    counts: type[Counts] = Counts
    """The class that measures the kind's own figures."""
    measurements: Mapping[str, Step[Batch]] = field(default_factory=dict)
    """Steps that add measurements to the checks that are derived from the model, by the check's name."""


def checks_of(config: str, shape: Shape) -> list[Check]:
    """Return the checks of a config, under its own name and in the order of a report."""
    kind = shape.kind_of(config)
    package = f"checks.rules.{kind.name}"
    own: KindChecks = (
        importlib.import_module(package).CHECKS if importlib.util.find_spec(package) else KindChecks()
    )
    checks = [
        replace(check, batch_step=own.measurements.get(check.name))
        for check in checks_from_model(model_for(config, shape))
    ]
    if kind.in_release:
        checks.append(counts_check(config, own.counts))
    return checks + [check.for_config(config) for check in own.checks]


def checks_from_model(model: type[Model]) -> list[Check]:
    """Return one check for each name that the model's rules have."""
    rules_by_name = defaultdict(list)
    for rule in rules_of(model):
        rules_by_name[rule.name].append(rule)
    return [_check_for(f"{model.traits().name}.{name}", rules) for name, rules in rules_by_name.items()]


def _check_for(check_id: str, rules: Sequence[Rule]) -> Check:
    errors = {code: cause for rule in rules if not rule.warns for code, cause in rule.codes.items()}
    warnings = {code: cause for rule in rules for code, cause in rule.codes.items() if code not in errors}
    check = Check(check_id, " ".join(rule.claim for rule in rules if rule.claim), "rows", errors, warnings)
    if not all(rule.across_rows for rule in rules):
        check.rows_step = _report_and_count
    if any(rule.across_rows for rule in rules):
        # A row is counted once, so only one of the two steps may count.
        check.index_step = _report_failures if check.rows_step else _report_and_count
    if SCHEMA_RULE in rules:
        check.release_step = check_types_are_the_cards
    return check


def _own_failures(validated: ValidatedRows, out: Recorder) -> Iterator[Failure]:
    return (failure for failure in validated.failures if failure.rule.name == out.check.name)


def _report_failures(validated: ValidatedRows, out: Recorder) -> None:
    rows = validated.rows
    own_columns = rows.spans[0].file.shape.kind_of(rows.config).model.types() if rows.spans else ()
    for failure in _own_failures(validated, out):
        is_aligned = failure.column in rows.model.aligned_columns()
        level: Level = "warning" if failure.rule.warns else "error"
        for code, broken in failure.rows_by_code().items():
            for failed in failure.rows(
                broken[list(out.needing_a_message(code, broken, rows.place, level=level))]
            ):
                value = failed.evidence["value"]
                out.report(
                    code,
                    rows.message(failed),
                    rows.place(failed.row),
                    failed.evidence.get("item") if is_aligned else None,
                    level=level,
                    columns=() if failure.column in own_columns else (failure.column,),
                    value=value if isinstance(value, int | float) else None,
                    # A waiver is tied to the row's digest, which leaves out the offset. A wrong offset is
                    # therefore recorded as the extent, so that the waiver ends when it changes.
                    extent=failed.evidence.get(
                        "extent", value if failure.column == POSITION_COLUMN else None
                    ),
                )


def _report_and_count(validated: ValidatedRows, out: Recorder) -> None:
    _report_failures(validated, out)
    unknown = np.zeros(len(validated.rows), np.bool_)
    for failure in _own_failures(validated, out):
        unknown |= failure.unknown
    out.count_examined(np.count_nonzero(~unknown))
    reason = "some rows lack a valid value that it needs, or follow such a row or a gap"
    out.count_unexamined(np.count_nonzero(unknown), reason)


def check_types_are_the_cards(context: Context, out: Recorder) -> None:
    files = context.source.configs[out.check.subject]
    faults = [(file, fault) for file in files.files for fault in type_faults_of(file)]
    rows_with: Counter[TypeFault] = Counter()
    for file, fault in faults:
        rows_with[fault] += file.rows
    for file, fault in faults:
        types = [type_name(field.type) for field in file.schema or () if field.name == fault.column]
        place, sound_rows = Place(files.config, file.name, key=fault.column), files.rows - rows_with[fault]
        out.report(fault.code, fault.message, place, extent=(types, sound_rows))
    if not files.rows and not files.shortfall:
        out.report("no-rows", "it has no rows", Place(files.config), extent=0)
