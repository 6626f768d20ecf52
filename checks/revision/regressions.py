"""`revision.regressions`: a warning blocks the release unless the baseline has it too, or it is waived."""

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from checks.engine.check import Check
from checks.engine.claim import lacking
from checks.engine.recorder import Recorder
from checks.revision.comparison import Comparison, without_baseline
from checks.revision.findings import CHECK, LEVEL, ROW, FindingSet, comparable, in_rows, of_rows
from checks.revision.matching import UNMATCHED, pair_up
from schemas.loading.rows import Place
from schemas.support.output import counted
from schemas.validation.columns import Mask

REGRESSIONS = Check(
    "revision.regressions",
    claim="No row has a warning that the baseline does not have.",
    unit="rows",
    errors={
        "new-warning": "The step that made this revision harmed a row, or added one that nobody reviewed."
    },
    unless=without_baseline,
)
IS_UNWAIVED = pc.field("waiver").is_null()


def insist_on_a_review(recorders: Iterable[Recorder], out: Recorder) -> None:
    """Without a baseline, old warnings cannot be told from new ones, so any warning of a row blocks."""
    warnings = sum(
        recorder.findings_by_cause[cause]
        for recorder in recorders
        for cause, rows in recorder.rows_by_cause.items()
        if recorder.check.config and cause.kind == "warning" and rows
    )
    if warnings:
        out.why_not_run = lacking(
            f"the rows have {counted(warnings, 'warnings')} that may be new; name a --baseline, "
            "review and `waive` them, or pass --skip revision.regressions"
        )


def check_no_row_got_worse(comparison: Comparison, out: Recorder) -> None:
    config = comparison.candidate.config
    if comparison.obstacle:
        out.count_unexamined(max(comparison.candidate.rows, 1), comparison.obstacle)
        return
    out.count_examined(comparison.candidate.rows)
    if comparison.compared is None and not comparison.is_new:
        return
    logs = comparison.findings, comparison.old_findings
    new, old = (of_rows(log, config, "warning") for log in logs)
    new = new.narrowed(IS_UNWAIVED)
    is_new, is_free = np.ones(new.size(), np.bool_), np.ones(old.size(), np.bool_)
    # Look for the warning at the same conformer first, and then anywhere in the row, since its conformers may
    # have been renumbered.
    for identity in (("check", "code", "conformer"), ("check", "code")) if comparison.compared else ():
        assert comparison.compared is not None
        ours, theirs = np.flatnonzero(is_new), np.flatnonzero(is_free)
        pairs = pair_up(
            in_rows(new.signatures(*identity), comparison.compared.rows.match[new.rows()])[ours],
            in_rows(old.signatures(*identity), old.rows())[theirs],
        )
        is_new[ours[pairs != UNMATCHED]] = is_free[theirs[pairs[pairs != UNMATCHED]]] = False
    _report_new(new, is_new, out)

    # A warning about many rows together, such as `sigma` or `sign-differs`, names none of them.
    of_many_rows = pc.starts_with(CHECK, f"{config}.") & LEVEL.isin(["warning"]) & ROW.is_null()
    new, old = (comparable(log, config).narrowed(of_many_rows) for log in logs)
    new = new.narrowed(IS_UNWAIVED)
    _report_new(
        new, pair_up(new.signatures("check", "code"), old.signatures("check", "code")) == UNMATCHED, out
    )


def _report_new(warnings: FindingSet, is_new: Mask, out: Recorder) -> None:
    for check, found in warnings.marked(is_new):
        place = Place(found.config, found.file, found.file_row, found.row, found.key)
        message = f"the baseline does not have this warning of {check}: {found.message} [{found.code}]"
        out.report("new-warning", message, place, found.conformer, value=found.value)
