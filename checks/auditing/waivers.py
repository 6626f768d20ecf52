"""Read and write waiver files, which list the findings that a maintainer accepts, each with a reason."""

import fnmatch
import os
import re
from collections.abc import Mapping
from pathlib import Path

from checks.engine.claim import WIDESPREAD, Claim
from checks.engine.finding_log import read_failures, untried_waivers
from checks.engine.review import WaiverScope
from threedcs_common.errors import CannotRun, listed, unknown
from threedcs_common.typed_toml import FORMAT, quoted, read_toml

MAX_WAIVERS = 100_000
MAY_LACK_WAIVERS = """
# The failures file was filtered or is of an older version. If its run had a waiver file, keep
# that file's entries for the checks that did not run and for the findings that were filtered out.
"""


def load_waivers(path: str | os.PathLike[str], checks: Mapping[str, Claim]) -> dict[WaiverScope, str]:
    top = read_toml(Path(path), "waiver file")
    top.names(("format", "waiver"))
    waivers: dict[WaiverScope, str] = {}
    for entry in top.tables("waiver"):
        entry.names(("check", "code", "key", "file", "conformer", "digest", "reason"))
        check, code, reason = (entry.get(name, str, "").strip() for name in ("check", "code", "reason"))
        for name, value in (("check", check), ("code", code), ("reason", reason)):
            if not value:
                entry.fail(None, f"this waiver has no {name}")
        if check.lower() not in checks:
            entry.fail("check", unknown("check id", check, checks))
        # A file of an earlier version may waive `widespread` for a check that no longer has it.
        if code.lower() not in (*(codes := checks[check.lower()].causes), WIDESPREAD):
            entry.fail("code", unknown(f"{check.lower()} code", code, codes))
        digest = entry.get("digest", str)
        if digest is not None and not re.fullmatch("[0-9a-fA-F]{32}", digest.strip()):
            entry.fail("digest", "digest must be 32 hexadecimal digits, as `3dcs-check waive` writes")
        scope = WaiverScope(
            check.lower(),
            code.lower(),
            entry.get("key", str),
            entry.get("file", str),
            entry.get("conformer", int),
            digest and digest.strip().lower(),
        )
        if scope in waivers:
            entry.fail(None, "this waiver repeats an earlier one")
        waivers[scope] = reason
    return waivers


def render_waivers(waivers: Mapping[WaiverScope, str]) -> str:
    lines = [f"format = {FORMAT}"]
    for scope, reason in waivers.items():
        values = {
            name: value for name, value in (scope._asdict() | {"reason": reason}).items() if value is not None
        }
        lines += ["", "[[waiver]]"]
        lines += [
            f"{name} = {quoted(value) if isinstance(value, str) else value}" for name, value in values.items()
        ]
    return "\n".join(lines) + "\n"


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
