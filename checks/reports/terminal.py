"""The summary in the terminal: what needs attention, on one screen, and the verdict last."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from checks.engine.report import CheckResult, Report
from checks.reports import wording
from checks.reports.next_steps import next_command
from schemas.support.output import counted, printable

STYLES = {"failed": "bold red", "warned": "yellow", "not_run": "magenta", "passed": "green", "skipped": "dim"}
VERDICT_STYLES = {"pass": "bold green", "incomplete": "bold yellow", "fail": "bold red"}
FINDINGS_ON_A_SCREEN = 8
LONGEST_LINE = 420
LABEL_WIDTH = 9


def _by_reason(checks: Iterable[CheckResult]) -> Iterable[tuple[str, list[CheckResult]]]:
    groups = defaultdict(list)
    for check in checks:
        if check.reason:
            groups[check.reason].append(check)
    return groups.items()


def summary_text(report: Report) -> str:
    """Return the summary as it is printed to a file or a pipe."""
    text = io.StringIO()
    print_summary(report, Console(file=text, highlight=False, force_terminal=False, force_jupyter=False))
    return text.getvalue().rstrip("\n")


def print_summary(report: Report, console: Console) -> None:
    def say(text: str, label: str = "", style: str = "", is_command: bool = False) -> None:
        text = printable(text if len(text) <= LONGEST_LINE or is_command else f"{text[:LONGEST_LINE]}...")
        # In a pipe a finding stays on one line, for grep; a command always does, to be copied.
        for line in (
            textwrap.wrap(text, max(console.width - LABEL_WIDTH, 20))
            if console.is_terminal and not is_command
            else [text]
        ):
            console.print(Text.assemble((label.ljust(LABEL_WIDTH), style), line), soft_wrap=True)
            label = ""

    say(wording.subject(report), "checked" if report.command == "conformers" else report.command, "bold")
    for name in dict.fromkeys(check.id.partition(".")[0] for check in report.checks):
        passed = [
            check for check in report.checks if check.status == "passed" and check.id.startswith(f"{name}.")
        ]
        if passed:
            amounts = {
                unit: max(c.examined for c in passed if c.unit == unit) for unit in {c.unit for c in passed}
            }
            sizes = [
                counted(amounts[unit], unit) for unit in ("files", "rows", "conformers") if unit in amounts
            ]
            names = ", ".join(check.id.partition(".")[2] for check in passed)
            say(f"{name}: {names} ({', '.join(sizes)})".removesuffix(" ()"), "passed", STYLES["passed"])
    for status in ("skipped", "not_run"):
        # A check that passed has a reason only if a part of it was skipped.
        statuses = (status, "passed") if status == "skipped" else (status,)
        for reason, checks in _by_reason(check for check in report.checks if check.status in statuses):
            listed = ", ".join(check.id for check in checks) if len(checks) <= 4 else f"{len(checks)} checks"
            say(f"{listed}: {reason}", wording.status_word(status), STYLES[status])

    warned, failed = (
        [check for check in report.checks if check.status == status] for status in ("warned", "failed")
    )
    for reason, gaps in _by_reason(check for check in warned if not check.findings):
        listed = ", ".join(f"{check.id} ({check.unexamined:,})" for check in gaps)
        say(f"partly unexamined: {listed}: {reason}", "warned", STYLES["warned"])
    warned = [check for check in warned if check.findings]
    too_many_failures = len(failed) > FINDINGS_ON_A_SCREEN
    if too_many_failures and warned:
        say(", ".join(check.id for check in warned), "warned", STYLES["warned"])
    for check in (check for check in (*warned * (not too_many_failures), *failed) if check.findings):
        say(f"{check.id}: {wording.coverage(check)}", check.status, STYLES[check.status])
        is_failed = check.status == "failed"
        most = min(3, max(1, FINDINGS_ON_A_SCREEN // len(failed))) if is_failed else 1
        lines = list(wording.check_details(check, most))
        if not is_failed or len(failed) > FINDINGS_ON_A_SCREEN // 2:
            lines = [lines[0], *check.notes]
        for line in lines:
            say(line)
        gets_advice = check is failed[0] if too_many_failures else is_failed
        if gets_advice and (command := next_command(report, check)):
            say(f"Next: {command}", is_command=True)

    if report.diff:
        say(f"{report.diff.baseline}; findings: {wording.finding_changes(report)}", "baseline", "bold")
        for diff in report.diff.configs:
            for change in wording.config_changes(diff):
                say(f"{diff.config}: {change}")
            if diff.conformers:
                say(f"{diff.config}: embeddings of the baseline: {wording.embedding_advice(diff)}")
        for other in report.diff.other_configs:
            say(f"{other.config}: {wording.other_config_change(other)}")
    for remark in wording.remarks(
        report, " ".join(f"{c.reason}" for c in report.checks if c.status == "not_run")
    ):
        say(remark, "note", "bold yellow")
    verdict = Text.assemble(
        (report.verdict.upper(), VERDICT_STYLES[report.verdict]), f"  {wording.status_counts(report)}"
    )
    console.print(verdict.append(f". {wording.meaning(report)}"), soft_wrap=not console.is_terminal)
