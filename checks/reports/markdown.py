"""Render a report as Markdown, for a pull request or the summary of a CI job."""

import re
from collections.abc import Iterator, Sequence

from checks.engine.results import CheckResult
from checks.reports import wording
from checks.reports.next_steps import next_command
from checks.reports.outcome import ConfigDiff, Diff, FigureChange, RowChanges
from checks.reports.report import Report
from threedcs_common.output import counted, printable

FINDINGS_PER_CHECK = 3
MAX_CHARACTERS = 60_000
"""A comment on GitHub may have 65,536 characters."""
THE_REST = "More findings are in the JSON report."
KEYS_SHOWN = 5
FIGURES_SHOWN = 12
LONGEST_TEXT = 500


def render_markdown(report: Report) -> str:
    lines = [
        f"## 3dcs-check {report.command}: {report.verdict}",
        "",
        f"{wording.meaning(report)} Checks: {wording.status_counts(report)}.",
        "",
        f"Source: {code_span(wording.subject(report))}",
        "",
        *(f"- {code_span(remark)}" for remark in wording.remarks(report)),
        *(f"- Next: {code_span(step)}" for step in report.to_publish),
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
            lines += [THE_REST, ""]
            break
        lines += section
    text = re.sub("\n{3,}", "\n\n", "\n".join(lines))
    # The changes of very many configs can still be too long.
    if len(text) > MAX_CHARACTERS + len(THE_REST) + 1:
        text = text[: text.rindex("\n", 0, MAX_CHARACTERS)] + f"\n\n{THE_REST}\n"
    return text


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
        # An indented block keeps markup harmless, like `code_span`, but does not shorten the command.
        yield from ("", "Next:", "", f"    {printable(command)}")
    yield ""


def code_span(text: str) -> str:
    """Put text from the data into a code span, the one place where markup, links and mentions are inert."""
    text = printable(text)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" and text else f"{fence} {text} {fence}"


def release_notes(diff: Diff) -> Iterator[str]:
    """Yield what changed and what that means for embeddings, as text for the dataset card's Versions."""
    baseline = diff.baseline + (f" at {diff.commit[:12]}" if diff.commit else "")
    yield from ("### What changed", "", f"Since {code_span(baseline)}:", "")
    for config in diff.configs:
        yield f"- **{config.config}**: {' '.join(_config_sentences(config))}"
        yield from (f"  - {_figure_sentence(change)}" for change in config.figures[:FIGURES_SHOWN])
        if others := config.figures[FIGURES_SHOWN:]:
            yield f"  - {counted(len(others), 'more figures')} changed."
    unknown = [
        f"{code_span(other.config)}: This config was {wording.other_config_change(other)}."
        for other in diff.other_configs
    ]
    yield from (f"- {line}" for line in wording.summarised(unknown, "configs"))

    yield from ("", "### If you have embeddings of the baseline", "")
    for config in diff.configs:
        if advice := wording.embedding_advice(config):
            yield f"- **{config.config}**: {advice}."
        elif wording.holds_energies(config) and config.changed.count:
            yield f"- **{config.config}** changed: score the energy axis again."
    if any("realign" in (wording.embedding_advice(config) or "") for config in diff.configs):
        yield from ("", "`gce-eval realign` does the realigning, with the file that `gate --remap` writes.")
    yield ""


def _config_sentences(diff: ConfigDiff) -> Iterator[str]:
    if diff.state != "compared":
        states = {"identical": "Its files are unchanged.", "new": "This config is new."}
        yield states.get(diff.state, "It could not be compared.")
        return
    columns = ", ".join(f"{code_span(name)} in {count:,}" for name, count in diff.changed_columns.items())
    changed = f"changed ({columns})" if columns else "changed"
    changes = {"added": diff.added, "removed": diff.removed, changed: diff.changed, "moved": diff.moved}
    sentences = [
        f"{counted(rows.count, 'rows were', 'row was')} {verb}: {_examples(rows)}."
        for verb, rows in changes.items()
        if rows.count
    ]
    if diff.shifted_offsets and not sentences:
        sentences = [f"Only the offsets of {counted(diff.shifted_offsets, 'rows')} changed."]
    yield from sentences or ["The files were written again, with the same rows."]
    schema = [f"The schema changed: {code_span(change)}." for change in diff.schema]
    yield from wording.summarised(schema, "changes of the schema")
    if diff.precision:
        yield f"The precision of the energies went from {diff.precision.replace('->', 'to')}."


def _examples(rows: RowChanges) -> str:
    keys = [code_span(key) for key in rows.keys[:KEYS_SHOWN]]
    return ", ".join(keys) + (f" and {rows.count - len(keys):,} more" if rows.count > len(keys) else "")


def _figure_sentence(change: FigureChange) -> str:
    what = wording.figure_in_words(change.figure, code_span)
    measure = what if change.figure in wording.MEASURES else f"number of {what}"
    return f"The {measure} went from {change.baseline:,} to {change.candidate:,}."
