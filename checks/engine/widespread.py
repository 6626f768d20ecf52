"""Turn a warning that most rows have into an error, because no valid release would have it so often."""

from checks.engine.claim import WIDESPREAD
from checks.engine.findings import Cause
from checks.engine.recorder import Recorder
from checks.engine.tally import Tally
from schemas.loading.rows import Place

MIN_WIDESPREAD_ROWS = 10


def report_widespread(tally: Tally, out: Recorder) -> None:
    """Judge the check's `widespread` codes, given all that it has recorded.

    A code that is not widespread in the config is judged for each file, which one faulty job may write.
    """
    for code in out.check.widespread:
        rows_by_file = tally.findings.rows_with(Cause("warning", code))
        in_config = None, rows_by_file.total(), tally.at_risk.total()
        in_files = [(file, rows_by_file[file], at_risk) for file, at_risk in tally.at_risk.items() if file]
        for file, rows, at_risk in (in_config, *in_files):
            if rows < MIN_WIDESPREAD_ROWS or rows <= at_risk / 2:
                continue
            message = f"{rows:,} of {at_risk:,} rows have the warning {code}"
            if code in tally.widespread_hints:
                message += f"; {tally.widespread_hints[code]}"
            out.report(
                WIDESPREAD,
                message,
                Place(out.check.config, file, key=code),
                value=rows / at_risk,
                extent=rows,
            )
            if file is None:
                break
