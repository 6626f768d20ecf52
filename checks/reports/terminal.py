"""Print a report's summary: what needs attention, on one screen if it fits, and then the verdict."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from checks.engine.results import CheckResult
from checks.reports import wording
from checks.reports.next_steps import next_command
from checks.reports.outcome import Outcome
from threedcs_common.output import counted, printable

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


def summary_text(report: Outcome) -> str:
    """Return the summary as it is printed to a file or a pipe."""
    text = io.StringIO()
    print_summary(report, Console(file=text, highlight=False, force_terminal=False, force_jupyter=False))
    return text.getvalue().rstrip("\n")


class _Printer:
    """Prints labelled lines, in which text from the data has no effect on the terminal."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def say(self, text: str, label: str = "", style: str = "") -> None:
        text = printable(text if len(text) <= LONGEST_LINE else f"{text[:LONGEST_LINE]}...")
        lines = [text]  # In a pipe a finding stays on one line, for grep.
        if self.console.is_terminal:
            lines = textwrap.wrap(text, max(self.console.width - LABEL_WIDTH, 20), break_on_hyphens=False)
        for line in lines:
            self.console.print(Text.assemble((label.ljust(LABEL_WIDTH), style), line), soft_wrap=True)
            label = ""

    def say_status(self, text: str, status: str) -> None:
        self.say(text, wording.status_word(status), STYLES[status])

    def suggest(self, command: str | None) -> None:
        """Print a command whole and on one line, so that it can be copied."""
        if command:
            self.console.print(Text(f"{' ' * LABEL_WIDTH}Next: {printable(command)}"), soft_wrap=True)


def print_summary(report: Outcome, console: Console) -> None:
    out = _Printer(console)
    out.say(wording.subject(report), "checked" if report.command == "conformers" else report.command, "bold")
    _print_passed(report, out)
    _print_unexamined(report, out)
    _print_findings(report, out)
    _print_diff(report, out)
    said = " ".join(f"{check.reason}" for check in report.checks if check.status == "not_run")
    for remark in wording.remarks(report, said):
        out.say(remark, "note", "bold yellow")
    for step in report.to_publish:
        out.suggest(step)
    verdict = Text.assemble(
        (report.verdict.upper(), VERDICT_STYLES[report.verdict]), f"  {wording.status_counts(report)}"
    )
    console.print(verdict.append(f". {wording.meaning(report)}"), soft_wrap=not console.is_terminal)


def _print_passed(report: Outcome, out: _Printer) -> None:
    """Print one line for each config, with the checks that passed and how much they examined."""
    by_subject = defaultdict(list)
    for check in report.checks:
        if check.status == "passed":
            by_subject[check.subject].append(check)
    for subject, passed in by_subject.items():
        sizes = [
            counted(max(amounts), unit)
            for unit in ("files", "rows", "conformers")
            if (amounts := [check.examined for check in passed if check.unit == unit])
        ]
        names = ", ".join(check.id.partition(".")[2] for check in passed)
        out.say_status(f"{subject}: {names}" + (f" ({', '.join(sizes)})" if sizes else ""), "passed")


def _print_unexamined(report: Outcome, out: _Printer) -> None:
    # A check that passed has a reason only if a part of it was skipped.
    for statuses in (("skipped", "passed"), ("not_run",)):
        for reason, checks in _by_reason(check for check in report.checks if check.status in statuses):
            listed = ", ".join(check.id for check in checks) if len(checks) <= 4 else f"{len(checks)} checks"
            out.say_status(f"{listed}: {reason}", statuses[0])
    with_gaps = (check for check in report.checks if check.status == "warned" and not check.findings)
    for reason, checks in _by_reason(with_gaps):
        listed = ", ".join(f"{check.id} ({check.unexamined:,})" for check in checks)
        out.say_status(f"partly unexamined: {listed}: {reason}", "warned")


def _print_findings(report: Outcome, out: _Printer) -> None:
    """Print the warnings and then the failures. The more checks failed, the less is said about each."""
    warned = [check for check in report.checks if check.status == "warned" and check.findings]
    failed = [check for check in report.checks if check.status == "failed"]
    if len(failed) > FINDINGS_ON_A_SCREEN:
        if warned:
            out.say_status(", ".join(check.id for check in warned), "warned")
        for check in failed:
            _print_check(check, [*_first_row(check), *check.notes], out)
            if check is failed[0]:
                out.suggest(next_command(report, check))
        return
    for check in warned:
        _print_check(check, _one_line_for_each_cause(check), out)
    for check in failed:
        rows = min(3, FINDINGS_ON_A_SCREEN // len(failed))
        lines = wording.check_details(check, rows) if rows > 1 else _one_line_for_each_cause(check)
        _print_check(check, lines, out)
        out.suggest(next_command(report, check))


def _first_row(check: CheckResult) -> list[str]:
    return [wording.group_line(group) for group in wording.by_row(check.findings)[:1]]


def _one_line_for_each_cause(check: CheckResult) -> list[str]:
    return [*(wording.cause_lines(check) if len(check.by_cause) > 1 else _first_row(check)), *check.notes]


def _print_check(check: CheckResult, lines: Iterable[str], out: _Printer) -> None:
    out.say_status(f"{check.id}: {wording.coverage(check)}", check.status)
    for line in lines:
        out.say(line)


def _print_diff(report: Outcome, out: _Printer) -> None:
    if report.diff is None:
        return
    out.say(f"{report.diff.baseline}; findings: {wording.finding_changes(report)}", "baseline", "bold")
    for diff in report.diff.configs:
        for change in wording.config_changes(diff):
            out.say(f"{diff.config}: {change}")
        if diff.conformers:
            out.say(f"{diff.config}: embeddings of the baseline: {wording.embedding_advice(diff)}")
    others = [f"{other.config}: {wording.other_config_change(other)}" for other in report.diff.other_configs]
    for line in wording.summarised(others, "configs"):
        out.say(line)
