"""`revision.regressions`: a warning blocks the release if the same row did not have it in the baseline."""

import numpy as np
import pyarrow.compute as pc

from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.revision.comparison import Comparison, without_baseline
from checks.revision.findings import in_rows, of_rows
from checks.revision.matching import UNMATCHED, pair_up
from schemas.loading.rows import Place

REGRESSIONS = Check(
    "revision.regressions",
    claim="No row that is in both revisions has a warning that it did not have.",
    unit="rows",
    errors={"new-warning": "The step that made this revision harmed a row that was sound."},
    unless=without_baseline,
)


def check_no_row_got_worse(comparison: Comparison, out: Recorder) -> None:
    config = comparison.candidate.config
    if comparison.obstacle:
        out.count_unexamined(max(comparison.candidate.rows, 1), comparison.obstacle)
        return
    out.count_examined(comparison.candidate.rows)
    if comparison.compared is None:
        return
    new, old = (of_rows(log, config, "warning") for log in (comparison.findings, comparison.old_findings))
    new = new.narrowed(pc.field("waiver").is_null())
    rows, old_rows = comparison.compared.rows.match[new.rows()], old.rows()
    # A row with a faulty MolBlock was not examined further, so its warnings in the baseline are unknown.
    unread = of_rows(comparison.old_findings, config, "error")
    unread = unread.narrowed(pc.field("check") == f"{config}.molblocks")
    is_new = (rows != UNMATCHED) & ~np.isin(rows, unread.rows())
    is_free = np.ones(len(old_rows), np.bool_)
    # Look for the warning at the same conformer first, and then anywhere in the row, since its conformers may
    # have been renumbered.
    for identity in (("check", "code", "conformer"), ("check", "code")):
        ours, theirs = np.flatnonzero(is_new), np.flatnonzero(is_free)
        pairs = pair_up(
            in_rows(new.signatures(*identity), rows)[ours],
            in_rows(old.signatures(*identity), old_rows)[theirs],
        )
        is_new[ours[pairs != UNMATCHED]] = is_free[theirs[pairs[pairs != UNMATCHED]]] = False
    for check, found in new.marked(is_new):
        place = Place(config, found.file, found.file_row, found.row, found.key)
        message = f"the baseline does not have this warning of {check}: {found.message} [{found.code}]"
        out.report("new-warning", message, place, found.conformer, value=found.value)
