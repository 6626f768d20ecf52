"""Turn a failures file into a waiver file."""

import fnmatch
import os

from checks.engine.context import WaiverScope
from checks.engine.failures_file import read_failures
from checks.engine.waivers import render_waivers
from schemas.errors import CannotRun, listed

MAX_WAIVERS = 100_000


def waive(
    failures: str | os.PathLike[str], *, reason: str, check: str | None = None, code: str | None = None
) -> str:
    """The text of a waiver file that covers these findings, each as narrowly as it can.

    `check` may have a wildcard. A finding that was waived already keeps its own reason.
    """
    if not reason.strip():
        raise CannotRun("a waiver needs a reason")
    waivers: dict[WaiverScope, str] = {}
    kinds, chosen = dict[str, None](), 0
    for check_id, found in read_failures(failures):
        kinds[f"{check_id} {found.code}"] = None
        matches = (
            fnmatch.fnmatchcase(check_id, (check or "*").lower())
            and (code or found.code).lower() == found.code
        )
        if matches or found.waiver:
            waivers[WaiverScope(check_id, found.code, found.key, found.file, found.conformer)] = (
                found.waiver or reason.strip()
            )
            chosen += matches
        if len(waivers) > MAX_WAIVERS:
            raise CannotRun(
                f"that would take over {MAX_WAIVERS:,} waivers; mend the data, or --skip the check"
            )
    if not chosen:
        raise CannotRun(f"{failures} has no such finding; it has {listed(kinds)}")
    return render_waivers(waivers)
