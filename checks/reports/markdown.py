"""Render a report as Markdown, for a pull request or the summary of a CI job."""

import re
from collections.abc import Iterator, Sequence

from checks.engine.results import CheckResult
from checks.reports import wording
from checks.reports.next_steps import next_command
from checks.reports.release_notes import code_span, release_notes
from checks.reports.report import Report
from schemas.support.output import counted, printable

FINDINGS_PER_CHECK = 3
MAX_CHARACTERS = 60_000
"""A comment on GitHub may have 65,536 characters."""


def render_markdown(report: Report) -> str:
    lines = [
        f"## 3dcs-check {report.command}: {report.verdict}",
        "",
        f"{wording.meaning(report)} Checks: {wording.status_counts(report)}.",
        "",
        f"Source: {code_span(wording.subject(report))}",
        "",
        *(f"- {code_span(remark)}" for remark in wording.remarks(report)),
        "",
    ]
    if report.diff:
        lines += [*release_notes(report.diff), "### Checks", ""]
        lines += [f"Findings: {wording.finding_changes(report)}.", ""]
    troubled, clear = wording.troubled_and_clear(report)
    if troubled:
        lines += _table(troubled)
    if clear:
        summary = f"{counted(len(clear), 'checks')} passed or skipped"
        lines += [f"<details><summary>{summary}</summary>", "", *_table(clear), "</details>", ""]
    for check in troubled:
        section = list(_section(report, check))
        if sum(len(line) + 1 for line in (*lines, *section)) > MAX_CHARACTERS:
            lines += ["More findings are in the JSON report.", ""]
            break
        lines += section
    return re.sub("\n{3,}", "\n\n", "\n".join(lines))


def _table(checks: Sequence[CheckResult]) -> Iterator[str]:
    """Yield a table of the checks. It holds only our own words, so no pipe in the data can break it."""
    yield from ("| Check | Status | Examined |", "|---|---|---|")
    for check in checks:
        status = "**failed**" if check.status == "failed" else wording.status_word(check.status)
        examined = "" if check.status == "skipped" else wording.coverage(check)
        if check.status == "passed" and check.reason:
            examined += "; partly skipped"
        yield f"| `{check.id}` | {status} | {examined} |"
    yield ""


def _section(report: Report, check: CheckResult) -> Iterator[str]:
    yield from (f"#### `{check.id}`: {wording.status_word(check.status)}", "", check.claim, "")
    groups = wording.by_row(check.findings)[:FINDINGS_PER_CHECK]
    shown = [finding for group in groups for finding in group]
    yield from (f"- {code_span(wording.group_line(group))}" for group in groups)
    if more := check.errors + check.warnings + check.waived - len(shown):
        yield f"- ... and {more:,} more. In all:"
        yield from (f"  - {code_span(line)}" for line in wording.cause_lines(check, shown))
    if check.reason and (check.unexamined or check.status == "not_run"):
        yield f"- Not examined: {code_span(check.reason)}"
    yield from (f"- {code_span(note)}" for note in check.notes)
    for cause in wording.likely_causes(check, shown):
        yield from ("", cause)
    if command := next_command(report, check):
        # An indented block is as inert as a code span, and is never shortened.
        yield from ("", "Next:", "", f"    {printable(command)}")
    yield ""
