"""Sentences that several renderers share. They are plain text: each renderer escapes them its own way."""

from collections import Counter
from collections.abc import Iterator

from checks.engine.report import CheckResult, ConfigDiff, Diff, Finding, Report, Status

STATUSES: tuple[Status, ...] = ("failed", "not_run", "warned", "passed", "skipped")


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def status_word(status: str) -> str:
    return status.replace("_", " ")


def status_counts(report: Report) -> str:
    counts = Counter(check.status for check in report.checks)
    return ", ".join(f"{counts[status]} {status_word(status)}" for status in STATUSES if status in counts)


def meaning(report: Report) -> str:
    """What the verdict means for the reader."""
    if report.command == "gate":
        return {
            "pass": "The revision may be released.",
            "incomplete": "Do not release: not everything was examined. Supply what is lacking, or "
            "name it in --skip.",
            "fail": "Do not release: the revision breaks its card or its baseline.",
        }[report.verdict]
    return {
        "pass": "The data agrees with its card in every check that ran.",
        "incomplete": "Nothing failed, but not everything was examined.",
        "fail": "The data is not what its card says.",
    }[report.verdict]


def subject(report: Report) -> str:
    commit = f" at {report.commit[:12]}" if report.commit else ""
    return f"{report.source}{commit}, card: {report.card}{' (synthetic data)' if report.synthetic else ''}"


def coverage(check: CheckResult) -> str:
    """Such as `3 errors in 120 rows, 2 unexamined`."""
    amounts = ((check.errors, "errors"), (check.warnings, "warnings"), (check.waived, "waived"))
    found = ", ".join(counted(count, name) for count, name in amounts if count)
    text = (
        f"{found} in {counted(check.examined, check.unit)}" if found else counted(check.examined, check.unit)
    )
    return f"{text}, {check.unexamined:,} unexamined" if check.unexamined else text


def finding_line(finding: Finding) -> str:
    waived = f" (waived: {finding.waiver})" if finding.waiver else ""
    return f"{finding} [{finding.code}]{waived}"


def check_details(check: CheckResult, most: int) -> Iterator[str]:
    """The first findings of a check, their likely causes, and what else there is to know."""
    shown = check.findings[:most]
    yield from map(finding_line, shown)
    if (more := check.errors + check.warnings + check.waived - len(shown)) and shown:
        yield f"... and {more:,} more"
    for code in dict.fromkeys(
        finding.code for finding in shown if finding.level == "error" and not finding.waiver
    ):
        yield f"Likely cause of {code}: {check.causes[code]}"
    if check.reason and (check.unexamined or check.status == "not_run"):
        yield f"Not examined: {check.reason}"
    yield from check.notes


def remarks(report: Report, said: str = "") -> Iterator[str]:
    """What concerns the run rather than one check, less the problems that were `said` already."""
    yield from (f"Could not finish: {problem}" for problem in report.problems if problem not in said)
    for waiver in report.waivers:
        if not waiver.matched:
            key = f", key {waiver.key}" if waiver.key else ", no key"
            yield f"Unused waiver: {waiver.check}, {waiver.code}{key} matches nothing"


def config_changes(diff: ConfigDiff) -> Iterator[str]:
    if diff.state != "compared":
        yield {"identical": "identical files", "new": "not in the baseline"}.get(diff.state, "not compared")
        return
    kinds = {"added": diff.added, "removed": diff.removed, "changed": diff.changed, "moved": diff.moved}
    columns = ", ".join(f"{name} in {count:,}" for name, count in diff.changed_columns.items())
    rows = [
        f"{counted(change.count, 'rows')} {kind}{f' ({columns})' if kind == 'changed' else ''}"
        for kind, change in kinds.items()
        if change.count
    ]
    yield ", ".join(rows) or "the same rows in other bytes"
    yield from diff.schema
    if diff.precision:
        yield f"precision: {diff.precision}"
    if diff.figures:
        yield "figures: " + ", ".join(f"{f.figure} {f.baseline:,} -> {f.candidate:,}" for f in diff.figures)


def finding_changes(diff: Diff) -> str:
    return f"{diff.new_findings.count:,} new, {diff.fixed_findings.count:,} fixed"
