"""Checks that report what a config's model finds. The rules themselves are the model's, in `schemas`."""

from collections.abc import Mapping

import numpy as np

from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.inputs import ValidatedRows
from checks.engine.recorder import Recorder
from schemas.loading.rows import Place, type_faults_of
from schemas.model.failures import rules_of
from schemas.models import MODELS

DUPLICATE = {"duplicate": "A row was appended twice, or two rows were given one name."}
LENGTH_MISMATCH = {"length-mismatch": "A list was filtered or extended, and its count was not updated."}
NOT_RUNNING_SUM = {
    "not-running-sum": "Rows were dropped, added or reordered after the offsets were computed."
}
SPLIT_RUN = {"split-run": "Rows were shuffled or sorted, or files were joined in another order."}


def model_check(
    check_id: str, *, claim: str, errors: Mapping[str, str], warnings: Mapping[str, str] | None = None
) -> Check:
    """The check that reports the model's rules with this id."""
    check = Check(check_id, claim, "rows", errors, warnings or {})
    across_rows = {rule.across_rows for rule in rules_of(MODELS[check.subject]) if rule.check == check_id}
    if False in across_rows:
        check.rows_step = _report_and_count
    if True in across_rows:
        check.index_step = _report_failures if check.rows_step else _report_and_count  # A row counts once.
    return check


def _report_failures(validated: ValidatedRows, out: Recorder) -> None:
    rows = validated.rows
    for failure in (failure for failure in validated.failures if failure.rule.check == out.id):
        is_aligned = failure.column in rows.model.aligned_columns()
        for code, broken in failure.rows_by_code().items():
            for failed in failure.rows(broken[list(out.worth_wording(code, broken))]):
                value = failed.evidence["value"]
                out.report(
                    code,
                    rows.message(failed),
                    rows.place(failed.row),
                    failed.item if is_aligned else None,
                    value=value if isinstance(value, int | float) else None,
                )


def _report_and_count(validated: ValidatedRows, out: Recorder) -> None:
    _report_failures(validated, out)
    unknown = np.zeros(len(validated.rows), np.bool_)
    for failure in (failure for failure in validated.failures if failure.rule.check == out.id):
        unknown |= failure.unknown
    out.count_examined(np.count_nonzero(~unknown))
    reason = "some rows lack a valid value that it needs, or follow such a row or a gap"
    out.count_unexamined(np.count_nonzero(unknown), reason)


def schema_check(config: str) -> Check:
    check = model_check(
        f"{config}.schema",
        claim="The columns and types are the card's, nothing is null or NaN, and values are in range.",
        errors={
            "missing-column": "A column was dropped or renamed.",
            "repeated-column": "A join kept both sides' columns.",
            "extra-column": "A new column is not declared, or a tool added one, such as pandas' index.",
            "wrong-width": "The rows passed through a tool with other default types.",
            "wrong-type": "A column was parsed or serialised on the way.",
            "no-rows": "A filter removed everything, or the writer stopped early.",
            "null": "A value was lost, as in a failed join or conversion.",
            "not-finite": "A calculation failed.",
            "out-of-range": "The value is in another unit or convention, or is a placeholder; or the card "
            "file's [limits] are out of date.",
            "unknown-value": "A name is misspelt, or the release has grown beyond its card file.",
        },
    )
    check.on_release(check_types_are_the_cards)
    return check


def check_types_are_the_cards(context: Context, out: Recorder) -> None:
    files = context.source.configs[out.check.subject]
    for file in files.files:
        for fault in type_faults_of(file):
            out.report(fault.code, fault.message, Place(files.config, file.name, key=fault.column))
    if not files.rows and not files.shortfall:
        out.report("no-rows", "it has no rows", Place(files.config))
