"""Sentences that several renderers share. They are plain text: each renderer escapes them its own way."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from checks.engine.claim import RELEASE_SUBJECTS
from checks.engine.results import CauseCount, CheckResult, Finding, Status
from checks.reports.next_steps import doubts_the_revision, next_command
from checks.reports.outcome import ConfigDiff, Outcome, UncomparedConfig, WaiverUse
from checks.rules.shared.trajectories import NO_REFERENCE
from schemas.kinds import KINDS
from schemas.sources.own_files import OWN_CARD
from threedcs_common.output import counted, in_words

STATUSES: tuple[Status, ...] = ("failed", "not_run", "warned", "passed", "skipped")
MEANINGS = {
    "audit": {
        "pass": "The data agrees with its card in every check that ran.",
        "incomplete": "Nothing failed, but not everything was examined.",
        "fail": "The data is not what its card says.",
    },
    "gate": {
        "pass": "The revision may be released.",
        "incomplete": "Do not release: not everything was examined. Supply or declare what is lacking, "
        "waive its finding, or name its check in --skip.",
        "fail": "Do not release: the revision breaks its card or its baseline.",
    },
    "conformers": {
        "pass": "No check found an error.",
        "incomplete": "Nothing failed, but not everything was examined.",
        "fail": "Some conformers are faulty.",
    },
}
"""What each verdict means, by command."""
LONGEST_LIST = 6
SUSPECTS = {"key": "the key is wrong", "conformer": "single conformers are wrong"}
FIGURES = {
    "achiral": "achiral rows",
    "blocks_with_hydrogen": "MolBlocks with an explicit hydrogen",
    "stereoisomers_per_parent": "parents with {} stereoisomers",
    "rows_per_shard": "rows in shard {}",
    "frames_per_molecule": "frames of {}",
}
"""How to describe each of the card's counts whose name would not read well in a sentence."""
MEASURES = {"size_mb": "size in MB", "single_conformer_percent": "percentage of rows with one conformer"}
"""The words for the card's figures that are not counts."""


def summarised(lines: Sequence[str], what: str) -> list[str]:
    """Return the first few lines of a long list, and the number of the others."""
    if len(lines) <= LONGEST_LIST:
        return list(lines)
    return [
        *lines[: LONGEST_LIST - 1],
        f"... and {len(lines) - LONGEST_LIST + 1:,} more {what}; --json lists all",
    ]


def troubled_and_clear(report: Outcome) -> tuple[list[CheckResult], list[CheckResult]]:
    """Return the checks that need attention, failures first, and those that passed or were skipped."""
    checks = sorted(report.checks, key=lambda check: STATUSES.index(check.status))
    troubled = [check for check in checks if check.status not in ("passed", "skipped")]
    return troubled, checks[len(troubled) :]


def status_word(status: str) -> str:
    return status.replace("_", " ")


def status_counts(report: Outcome) -> str:
    counts = Counter(check.status for check in report.checks)
    return ", ".join(f"{counts[status]} {status_word(status)}" for status in STATUSES if status in counts)


def meaning(report: Outcome) -> str:
    """Say what the verdict means for the reader. A pass also says what it does not vouch for."""
    if report.verdict == "fail" and not any(check.errors for check in report.checks):
        return "There is no error, but under --strict a warning that is not waived fails the run."
    sentence = MEANINGS[report.command][report.verdict]
    sentences = [sentence, *(_not_vouched_for(report) if report.verdict == "pass" else ())]
    if doubts_the_revision(report):
        sentences.append("It may be another revision than the published one, whose figures were used.")
    if (waived := report.errors_waived_by_release) is not None:
        owner = "baseline" if report.command == "gate" else "release"
        sentences.append(f"The {owner}'s own waivers excused {counted(waived, 'errors')}.")
    return " ".join(sentences)


def _not_vouched_for(report: Outcome) -> Iterator[str]:
    skipped = [check for check in report.checks if check.status == "skipped" and check.id not in report.skip]
    absent = {
        check.subject: None for check in skipped if check.subject not in (*report.files, *RELEASE_SUBJECTS)
    }
    names = {check.id.partition(".")[2] for check in skipped if check.subject not in absent}
    lacks_mirrors = any(
        check.id == "files.mirror" and check.id not in report.skip and check.examined < len(report.files)
        for check in report.checks
    )
    references = {
        "rMD17 (use --rmd17 download)": any(check.reason == NO_REFERENCE for check in skipped),
        "a card file's figures": "counts" in names,
        "mirrors": lacks_mirrors,
        "a baseline": report.command == "gate" and "compatible" in names,
        "SMILES (use --smiles)": "smiles" in names,
    }
    if lacking := [f"with {reference}" for reference, is_lacking in references.items() if is_lacking]:
        yield f"Not compared {in_words(lacking, 'or')}."
    if absent:
        yield f"The source has no {in_words(list(absent), 'or')}."
    if report.skip:
        yield f"You left out {counted(len(report.skip), 'checks') if report.skip[1:] else report.skip[0]}."


def subject(report: Outcome) -> str:
    if report.command == "conformers":
        return report.source
    commit = f" at {report.commit[:12]}" if report.commit else ""
    card = report.card
    if report.card_carried_at:
        card = f"the {'baseline' if report.command == 'gate' else 'release'}'s own {OWN_CARD}"
        card += f", with {in_words(report.departures)}" if report.departures else ""
    return f"{report.source}{commit}, card: {card}{' (synthetic data)' if report.synthetic else ''}"


def coverage(check: CheckResult) -> str:
    """Say how much a check found and examined, as in `3 errors in 120 rows, 2 unexamined`."""
    amounts = ((check.errors, "errors"), (check.warnings, "warnings"), (check.waived, "waived"))
    found = ", ".join(counted(count, name) for count, name in amounts if count)
    text = (
        f"{found} in {counted(check.examined, check.unit)}" if found else counted(check.examined, check.unit)
    )
    return f"{text}, {check.unexamined:,} unexamined" if check.unexamined else text


def finding_line(finding: Finding) -> str:
    waived = f" (waived: {finding.waiver})" if finding.waiver else ""
    return f"{finding} [{finding.code}]{waived}"


def cause_line(cause: CauseCount) -> str:
    """Count all findings of one cause, as in `opposite-label (the key is wrong): 140 errors in 20 rows`."""
    suspect = f" ({SUSPECTS[cause.suspect]})" if cause.suspect else ""
    amount = counted(cause.findings, "waived" if cause.kind == "waived" else f"{cause.kind}s")
    rows = f" in {counted(cause.rows, 'rows')}" if cause.rows and cause.findings > 1 else ""
    return f"{cause.code}{suspect}: {amount}{rows}"


def cause_lines(check: CheckResult, shown: Sequence[Finding] = ()) -> Iterator[str]:
    """Yield the count of each cause, with an example unless that is among the findings already shown."""
    shown_lines = set(map(finding_line, shown))
    for cause in check.by_cause:
        if cause.example is None or finding_line(cause.example) in shown_lines:
            yield cause_line(cause)
        else:
            yield f"{cause_line(cause)}{', such as' if cause.findings > 1 else ', at'} {cause.example}"


def by_row(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the findings that have the same row and the same cause."""

    def group_of(finding: Finding) -> object:
        if finding.file_row is None:
            return finding
        return finding.file, finding.file_row, finding.level, finding.code, finding.suspect, finding.waiver

    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(group_of(finding), []).append(finding)
    return list(groups.values())


def group_line(group: Sequence[Finding]) -> str:
    """Give a group's first finding in full, and name the conformers of the others."""
    others = [str(finding.conformer) for finding in group[1:] if finding.conformer is not None]
    item = f"{group[0].item_name}s" if len(others) > 1 else group[0].item_name
    more = f"; likewise {item} {', '.join(others)}" if others else ""
    if len(group) > len(others) + 1:
        more += f"; and {len(group) - len(others) - 1} more in this row"
    return finding_line(group[0]) + more


def by_message(group: Sequence[Finding]) -> list[tuple[str, str]]:
    """Return each distinct message of one row's findings, after a label such as `conformers 0, 1`."""
    numbers: dict[str, list[str]] = {}
    for finding in group:
        numbers.setdefault(finding.message, [])
        if finding.conformer is not None:
            numbers[finding.message].append(str(finding.conformer))
    item = group[0].item_name
    return [
        (f"{item}{'s' if len(own) > 1 else ''} {', '.join(own)}" if own else "", message)
        for message, own in numbers.items()
    ]


def likely_causes(check: CheckResult, shown: Sequence[Finding]) -> Iterator[str]:
    """Yield the likely cause of each code among the errors that are shown."""
    errors = (finding for finding in shown if finding.level == "error" and not finding.waiver)
    for code in dict.fromkeys(finding.code for finding in errors):
        yield f"Likely cause of {code}: {check.causes[code]}"


def check_details(check: CheckResult, most: int, report: Outcome | None = None) -> Iterator[str]:
    """Yield lines on the first `most` rows with findings, their likely causes, and what to do next."""
    groups = by_row(check.findings)[:most]
    shown = [finding for group in groups for finding in group]
    yield from map(group_line, groups)
    more = check.errors + check.warnings + check.waived - len(shown)
    if more and len(check.by_cause) > 1:
        yield f"... and {more:,} more. In all:"
        yield from cause_lines(check, shown)
    elif more:
        yield f"... and {more:,} more" + "".join(f". In all: {cause_line(one)}" for one in check.by_cause)
    yield from likely_causes(check, shown)
    if check.reason and (check.unexamined or check.status == "not_run"):
        yield f"Not examined: {check.reason}"
    yield from check.notes
    if report and (command := next_command(report, check)):
        yield f"Next: {command}"


def remarks(report: Outcome, said: str = "") -> Iterator[str]:
    """Yield remarks on the whole run: its problems, except those already in `said`, and unused waivers."""
    problems = [f"Could not finish: {problem}" for problem in report.problems if problem not in said]
    yield from summarised(problems, "problems")
    unused = [_unused(waiver) for waiver in report.waivers if waiver.was_tried and not waiver.matched]
    yield from summarised(unused, "unused waivers")


def _unused(waiver: WaiverUse) -> str:
    scope = [waiver.check, waiver.code, f"key {waiver.key}" if waiver.key else "no key"]
    scope += [
        f"{name} {value}" for name in ("file", "conformer") if (value := getattr(waiver, name)) is not None
    ]
    why = "; the fault was mended, or its content has changed" if waiver.digest else ""
    return f"Unused waiver: {', '.join(scope)} matches nothing{why}"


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
    yield ", ".join(rows) or (
        f"only the offsets of {counted(diff.shifted_offsets, 'rows')} changed"
        if diff.shifted_offsets
        else "the same rows in other bytes"
    )
    yield from summarised(diff.schema, "changes of the schema")
    if diff.precision:
        yield f"precision: {diff.precision}"
    if diff.figures:
        yield "figures: " + "; ".join(
            f"{figure_in_words(change.figure)} {change.baseline:,} -> {change.candidate:,}"
            for change in diff.figures
        )


def figure_in_words(figure: str, quote: Callable[[str], str] = str) -> str:
    """Turn a name such as `rows_per_shard.3` into words. `quote` is applied to an entry that is no number."""
    name, _, entry = figure.partition(".")
    words = (FIGURES | MEASURES).get(name, name).format(entry if entry.isdecimal() else quote(entry))
    return words.removesuffix("s") if (name, entry) == ("stereoisomers_per_parent", "1") else words


def other_config_change(other: UncomparedConfig) -> str:
    sizes = [
        counted(rows, "rows") for rows in (other.baseline_rows, other.candidate_rows) if rows is not None
    ]
    size = f" ({' -> '.join(sizes)})" if sizes else ""
    return f"removed{size}" if other.change == "removed" else f"{other.change}{size}, and not examined"


def holds_energies(diff: ConfigDiff) -> bool:
    return KINDS[diff.like or diff.config].frames is not None


def embedding_advice(diff: ConfigDiff) -> str | None:
    """Say what someone who embedded the baseline has to do, or None for a config without conformers."""
    if diff.state != "compared":
        advice = {"identical": "still right", "new": "none exist yet", "not_compared": "unknown"}[diff.state]
        return None if holds_energies(diff) else advice
    if (changes := diff.conformers) is None:
        return None
    steps = []
    if changes.moved or changes.added or changes.removed:
        layouts = f"the {in_words(changes.misaligned)} ones" if changes.misaligned else "them"
        steps.append(f"realign {layouts} ({changes.moved:,} moved, {changes.removed:,} removed)")
    elif changes.misaligned:
        steps.append(f"flat ones line up, but realign the {in_words(changes.misaligned)} ones")
    if again := changes.changed + changes.added:
        steps.append(
            f"embed {counted(again, 'conformers')} ({changes.changed:,} changed, {changes.added:,} added)"
        )
    return ", then ".join(steps) or "still right"


def finding_changes(report: Outcome) -> str:
    """Count the findings that are new, also in the baseline, or not about rows, and those that were fixed."""
    assert report.diff is not None
    new, kept = report.diff.new_findings.count, report.diff.kept_findings
    others = sum(check.errors + check.warnings + check.waived for check in report.checks) - new - kept
    about = f", {others:,} about the card, the files or the change itself" if others else ""
    errors = report.diff.new_findings.errors
    ending = f"; {counted(errors, 'errors')} among the new" if errors else ""
    fixed = report.diff.fixed_findings.count
    return f"{new:,} new, {kept:,} as in the baseline{about}; {fixed:,} fixed{ending}"
