"""Markdown for a pull request."""

import re
from collections.abc import Iterator

from checks.engine.report import Report
from checks.reports import wording
from schemas.support.output import printable

FINDINGS_PER_CHECK = 5
KEYS_SHOWN = 5
LONGEST_TEXT = 500
MAX_CHARACTERS = 60_000
"""A comment on GitHub may have 65,536."""


def _code(text: str) -> str:
    """Data goes in a code span, the one place where neither markup, links nor mentions are live."""
    text = printable(text)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _release_notes(report: Report) -> Iterator[str]:
    if not (diff := report.diff):
        return
    yield from (
        "### What changed",
        "",
        f"Since {_code(diff.baseline + (f' at {diff.commit[:12]}' if diff.commit else ''))}:",
        "",
    )
    for config in diff.configs:
        first, *others = wording.config_changes(config)
        yield f"- **{config.config}**: {_code(first) if config.changed_columns else first}"
        yield from (f"  - {_code(line)}" for line in others)
        for kind in ("added", "removed", "changed", "moved"):
            if keys := getattr(config, kind).keys[:KEYS_SHOWN]:
                more = ", ..." * (getattr(config, kind).count > len(keys))
                yield f"  - {kind}: {', '.join(map(_code, keys))}{more}"
    yield from (f"- {_code(one.config)}: {wording.other_config_change(one)}" for one in diff.other_configs)
    yield from ("", "### If you have embeddings of the baseline", "")
    yield from (
        f"- **{config.config}**: {advice}."
        for config in diff.configs
        if (advice := wording.embedding_advice(config))
    )
    for config in diff.configs:
        if wording.holds_energies(config) and config.changed.count:
            yield f"- **{config.config}** changed: score the energy axis again."
    if any("realign" in (wording.embedding_advice(config) or "") for config in diff.configs):
        yield from ("", "`gce-eval realign` does the realigning, with the file that `gate --remap` writes.")
    yield from ("", "### Checks", "", f"Findings: {wording.finding_changes(report)}.", "")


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
        *_release_notes(report),
        # Only our own words go into the table, so that no pipe in the data can break it.
        "| Check | Status | Examined |",
        "|---|---|---|",
    ]
    for check in sorted(report.checks, key=lambda check: wording.STATUSES.index(check.status)):
        status = wording.status_word(check.status)
        examined = "" if check.status == "skipped" else wording.coverage(check)
        examined += "; partly skipped" * (check.status == "passed" and bool(check.reason))
        lines.append(
            f"| `{check.id}` | {f'**{status}**' if check.status == 'failed' else status} | {examined} |"
        )
    for status in ("failed", "not_run", "warned"):
        for check in (check for check in report.checks if check.status == status):
            details = [
                f"- {_code(line)}" for line in wording.check_details(check, FINDINGS_PER_CHECK, report)
            ]
            if sum(map(len, (*lines, *details))) > MAX_CHARACTERS:
                return "\n".join([*lines, "", "More findings are in the JSON report.", ""])
            lines += ["", f"### `{check.id}`: {wording.status_word(status)}", "", check.claim, "", *details]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)) + "\n"
