"""Turn a failures file into a waiver file."""

import fnmatch
import os

from checks.engine.context import WaiverScope
from checks.engine.finding_log import read_failures, untried_waivers
from checks.engine.waivers import render_waivers
from schemas.errors import CannotRun, listed

MAX_WAIVERS = 100_000
MAY_LACK_WAIVERS = """
# The failures file was filtered or is of an older version. If its run had a waiver file, keep
# that file's entries for the checks that did not run and for the findings that were filtered out.
"""


def waive(
    failures: str | os.PathLike[str], *, reason: str, check: str | None = None, code: str | None = None
) -> str:
    """Return the text of a waiver file that covers these findings on this content, and nothing else.

    `check` may have a wildcard. A finding that was waived already keeps its own reason, and the run's waivers
    for checks that did not run are kept too.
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
            file = None if found.digest else found.file  # Failures files of version 0.1.0 have no digests.
            scope = WaiverScope(check_id, found.code, found.key, file, found.conformer, found.digest)
            waivers[scope] = found.waiver or reason.strip()
            chosen += matches
        if len(waivers) > MAX_WAIVERS:
            raise CannotRun(
                f"that would take over {MAX_WAIVERS:,} waivers; mend the data, or --skip the check"
            )
    if not chosen:
        raise CannotRun(f"{failures} has no such finding; it has {listed(kinds)}")
    untried = untried_waivers(failures)
    return render_waivers(waivers | (untried or {})) + (MAY_LACK_WAIVERS if untried is None else "")
