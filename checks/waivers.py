"""Waiver files: findings that a maintainer accepts, each with a reason."""

import os
from pathlib import Path

from checks.context import Target
from checks.registry import CHECKS
from schemas.errors import unknown
from schemas.support.typed_toml import read_toml


def load_waivers(path: str | os.PathLike[str]) -> dict[Target, str]:
    top = read_toml(Path(path), "waiver file")
    top.names(("format", "waiver"))
    waivers: dict[Target, str] = {}
    for entry in top.tables("waiver"):
        entry.names(("check", "code", "key", "reason"))
        check, code, reason = (entry.get(name, str, "").strip() for name in ("check", "code", "reason"))
        for name, value in (("check", check), ("code", code), ("reason", reason)):
            if not value:
                entry.fail(None, f"this waiver has no {name}")
        if check.lower() not in CHECKS:
            entry.fail("check", unknown("check id", check, CHECKS))
        if code.lower() not in (codes := CHECKS[check.lower()].causes):
            entry.fail("code", unknown(f"{check.lower()} code", code, codes))
        target = Target(check.lower(), code.lower(), entry.get("key", str))
        if target in waivers:
            entry.fail(None, "this waiver repeats an earlier one")
        waivers[target] = reason
    return waivers
