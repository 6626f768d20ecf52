"""Read and write waiver files, which list the findings that a maintainer accepts, each with a reason."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from checks.engine.claim import WIDESPREAD, Claim
from checks.engine.finding_log import read_failures, untried_waivers
from checks.engine.review import WaiverScope
from checks.options import PathLike
from checks.rules.user_checks import BREACH
from threedcs_common.errors import CannotRun, listed, unknown
from threedcs_common.typed_toml import FORMAT, Section, TypedFile, quoted

MAX_WAIVERS = 100_000
MAY_LACK_WAIVERS = """
# The failures file was filtered or is of an older version. If its run had a waiver file, keep
# that file's entries for the checks that did not run and for the findings that were filtered out.
"""


def named_waivers(typed: Sequence[PathLike]) -> tuple[list[TypedFile], bool]:
    """Read the files of `--waivers`, and say whether it has the word `none`. A `Path` is always a file."""
    paths = [one for one in typed if not (isinstance(one, str) and one.lower() == "none")]
    files = [TypedFile.read(Path(path).expanduser(), "waiver file") for path in dict.fromkeys(paths)]
    return files, len(paths) < len(typed)


def waivers_in(
    files: Iterable[TypedFile], checks: Mapping[str, Claim], *, are_carried: bool = False
) -> dict[WaiverScope, str]:
    """Return the waivers of all these files. `are_carried` says that they came with a release."""
    return {scope: why for file in files for scope, why in _read(file.as_toml(), checks, are_carried).items()}


def _is_for_another_run(check: str, code: str, checks: Mapping[str, Claim]) -> bool:
    """Say whether a waiver is for the maintainers' own check, or for a config that this run does not know."""
    return code == BREACH or check.partition(".")[0] not in {known.subject for known in checks.values()}


def _read(top: Section, checks: Mapping[str, Claim], is_carried: bool) -> dict[WaiverScope, str]:
    top.names(("format", "waiver"))
    waivers: dict[WaiverScope, str] = {}
    for entry in top.tables("waiver"):
        entry.names(("check", "code", "key", "file", "conformer", "digest", "reason"))
        check, code, reason = (entry.get(name, str, "").strip() for name in ("check", "code", "reason"))
        for name, value in (("check", check), ("code", code), ("reason", reason)):
            if not value:
                entry.fail(None, f"this waiver has no {name}")
        if known := checks.get(check.lower()):
            # A file of an earlier version may waive `widespread` for a check that no longer has it.
            if code.lower() not in (*known.causes, WIDESPREAD):
                entry.fail("code", unknown(f"{known.id} code", code, known.causes))
        elif not (is_carried and _is_for_another_run(check.lower(), code.lower(), checks)):
            entry.fail("check", unknown("check id", check, checks))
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


def _lower_case(typed: str | Iterable[str] | None) -> list[str]:
    return [one.strip().lower() for one in ([typed] if isinstance(typed, str) else typed or ()) if one]


def waive(
    failures: PathLike,
    *,
    reason: str,
    check: str | Iterable[str] | None = None,
    code: str | Iterable[str] | None = None,
) -> str:
    """Return the text of a waiver file that covers these findings on this content, and nothing else.

    `check` and `code` may each be several, and a check may have a wildcard. A finding that was waived already
    keeps its own reason, and the run's waivers for checks that did not run are kept too.
    """
    if not reason.strip():
        raise CannotRun("a waiver needs a reason")
    waivers: dict[WaiverScope, str] = {}
    patterns, codes = _lower_case(check) or ["*"], _lower_case(code)
    kinds, chosen = dict[str, None](), set[str]()
    for check_id, found in read_failures(failures):
        kinds[f"{check_id} {found.code}"] = None
        fitting = [pattern for pattern in patterns if fnmatch.fnmatchcase(check_id, pattern)]
        matches = bool(fitting) and found.code in (codes or [found.code])
        if matches or found.waiver:
            file = None if found.digest else found.file  # Failures files of version 0.1.0 have no digests.
            scope = WaiverScope(check_id, found.code, found.key, file, found.conformer, found.digest)
            waivers[scope] = found.waiver or reason.strip()
            chosen |= {*fitting, found.code} if matches else set()
        if len(waivers) > MAX_WAIVERS:
            raise CannotRun(
                f"that would take over {MAX_WAIVERS:,} waivers; mend the data, or --skip the check"
            )
    if unmatched := [name for name in (*codes, *patterns) if name not in chosen]:
        what = "" if unmatched == ["*"] else f" ({unmatched[0]})"
        raise CannotRun(f"{failures} has no such finding{what}; it has {listed(kinds)}")
    untried = untried_waivers(failures)
    return render_waivers(waivers | (untried or {})) + (MAY_LACK_WAIVERS if untried is None else "")
