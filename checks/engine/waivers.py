"""Read and write waiver files, which list the findings that a maintainer accepts, each with a reason."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from checks.engine.claim import WIDESPREAD, Claim
from checks.engine.context import WaiverScope
from schemas.errors import unknown
from schemas.support.typed_toml import FORMAT, quoted, read_toml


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
