"""The checks' declarations as text: for `explain`, and as the tables of docs/checks.md."""

from collections.abc import Iterator

from checks.declaration import Check
from checks.registry import CHECKS


def explanation(check: Check) -> Iterator[str]:
    yield f"{check.id} ({check.level}; counts {check.unit})"
    yield f"  {check.claim}"
    yield ""
    yield from (f"  {check.level_of(code):<8}{code}: {cause}" for code, cause in check.causes.items())


def markdown_table() -> str:
    rows = ["| Check | What holds | Unit | Error codes | Warning codes |", "|---|---|---|---|---|"]
    for check in CHECKS.values():
        errors, warnings = (
            ", ".join(f"`{code}`" for code in codes) for codes in (check.errors, check.warnings)
        )
        rows.append(f"| `{check.id}` | {check.claim} | {check.unit} | {errors} | {warnings} |")
    return "\n".join(rows) + "\n"
