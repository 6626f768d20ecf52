"""Turn a warning that most rows have into an error, because no valid release would have it so often."""

from checks.engine.claim import WIDESPREAD
from checks.engine.findings import Cause
from checks.engine.recorder import Recorder
from checks.engine.tally import Tally
from schemas.loading.rows import Place

MIN_WIDESPREAD_ROWS = 10


def report_widespread(tally: Tally, out: Recorder) -> None:
    """Judge the check's `widespread` codes, given all that it has recorded."""
    at_risk = tally.at_risk.total()
    for code in out.check.widespread:
        rows = tally.findings.rows_with(Cause("warning", code)).total()
        if rows >= MIN_WIDESPREAD_ROWS and rows > at_risk / 2:
            message = f"{rows:,} of {at_risk:,} rows have the warning {code}"
            if code in tally.widespread_hints:
                message += f"; {tally.widespread_hints[code]}"
            out.report(
                WIDESPREAD, message, Place(out.check.config, key=code), value=rows / at_risk, extent=rows
            )
