"""Markdown for a pull request."""

import re

from checks.engine.report import Report
from checks.reports import wording
from schemas.support.output import printable

FINDINGS_PER_CHECK = 5
LONGEST_TEXT = 300
MAX_CHARACTERS = 60_000
"""A comment on GitHub may have 65,536."""


def _code(text: str) -> str:
    """Data goes in a code span, the one place where neither markup, links nor mentions are live."""
    text = printable(text)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def render_markdown(report: Report) -> str:
    lines = [
        f"## 3dcs-check {report.command}: {report.verdict}",
        "",
        f"{wording.meaning(report)} Checks: {wording.status_counts(report)}.",
        "",
        f"Source: {_code(wording.subject(report))}",
        "",
        *(f"- {_code(remark)}" for remark in wording.remarks(report)),
        "",
        # Only our own words go into the table, so that no pipe in the data can break it.
        "| Check | Status | Examined |",
        "|---|---|---|",
    ]
    for check in sorted(report.checks, key=lambda check: wording.STATUSES.index(check.status)):
        status = wording.status_word(check.status)
        examined = "" if check.status == "skipped" else wording.coverage(check)
        lines.append(f"| `{check.id}` | {f'**{status}**' if check.errors else status} | {examined} |")
    if diff := report.diff:
        lines += [
            "",
            "### Changes",
            "",
            f"Baseline: {_code(diff.baseline)}. Findings: {wording.finding_changes(diff)}.",
            "",
        ]
        lines += [
            f"- {c.config}: {_code(change)}" for c in diff.configs for change in wording.config_changes(c)
        ]
    for status in ("failed", "not_run", "warned"):
        for check in (check for check in report.checks if check.status == status):
            details = [f"- {_code(line)}" for line in wording.check_details(check, FINDINGS_PER_CHECK)]
            if sum(map(len, (*lines, *details))) > MAX_CHARACTERS:
                return "\n".join([*lines, "", "More findings are in the JSON report.", ""])
            lines += ["", f"### `{check.id}`: {wording.status_word(status)}", "", check.claim, "", *details]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)) + "\n"
