"""Suggest the command to run after a check has failed."""

import os
import shlex
from pathlib import Path

from checks.engine.claim import RELEASE_SUBJECTS
from checks.engine.results import CheckResult, Finding
from checks.reports.outcome import Diff, Outcome
from schemas.kinds import KINDS
from threedcs_common.output import unused_name

SAMPLE_LABEL = "the built-in sample"
RECOMPUTED = ("not-running-sum", "global-offsets", "rows")
"""The codes of faults that `repair` mends by recomputing a column or the README."""
FLOAT32 = ("float32-values", "float32-cast")
NEEDS_A_CARD = ("differs", "extra-column")
"""The codes of faults that a new card file mends, if the change was intended."""


def next_command(report: Outcome, check: CheckResult) -> str | None:
    """Return a shell command that helps with the check's first error, or None if it did not fail."""
    if check.status != "failed" or not check.findings:
        return None
    return shlex.join(["3dcs-check", *_arguments(report, check)])


def doubts_the_revision(report: Outcome) -> bool:
    """Say whether an audit's totals differ from the published ones, which it used only by default."""
    is_default = report.command == "audit" and not report.card_carried_at and not _flags(report, "card")
    causes = (cause for check in report.checks for cause in check.by_cause)
    differs = any(cause.kind == "error" and cause.code == "differs" for cause in causes)
    return is_default and differs and report.source != SAMPLE_LABEL


def _arguments(report: Outcome, check: CheckResult) -> list[str]:
    code, card_file = check.findings[0].code, _card_file(report)
    # The other commands need a release, and the sample is gone when its audit ends.
    if report.command == "conformers" or report.source == SAMPLE_LABEL:
        return _explain(report, check)
    if check.id == "revision.compatible" and report.diff:
        return _gate_again(report, report.diff, check)
    if code in FLOAT32:
        reference = _flags(report, "rmd17") or ["--rmd17=download"]
        return ["repair", report.source, _new_folder(report.source), *card_file, *reference]
    if code in RECOMPUTED:
        return ["repair", report.source, _new_folder(report.source), *card_file]
    if code == "wrong-figure":
        return ["card", report.source, *card_file, "--markdown"]
    if code == "differs" and doubts_the_revision(report):
        kept = [*report.options, *(flag for flag in report.command_flags if flag == "--stream")]
        return ["audit", report.source, "--card=none", *kept]
    # A new card file would accept any fault in the data, so we suggest one only to a maintainer, who has
    # named a card file or is running the gate.
    if code in NEEDS_A_CARD and (card_file or report.command == "gate"):
        return ["card", report.source, *card_file]
    if finding := next(filter(_names_a_row, check.findings), None):
        return _show(report, finding)
    return _explain(report, check)


def _flags(report: Outcome, *names: str) -> list[str]:
    """Return those of the run's flags that have these names."""
    return [flag for flag in report.options if flag.removeprefix("--").partition("=")[0] in names]


def _card_file(report: Outcome) -> list[str]:
    return [
        flag for flag in _flags(report, "card") if flag.lower() not in ("--card=none", "--card=published")
    ]


def _explain(report: Outcome, check: CheckResult) -> list[str]:
    # A config that the card file declares is unknown to a command that is not given that file.
    is_declared = check.subject not in (*KINDS, *RELEASE_SUBJECTS)
    return ["explain", check.id, *(_card_file(report) if is_declared else ()), *_flags(report, "checks")]


def _gate_again(report: Outcome, diff: Diff, check: CheckResult) -> list[str]:
    """Repeat the gate with all its flags, allow the changes that it found, and write a remap for them."""
    codes = [*diff.allow, *(cause.code for cause in check.by_cause if cause.kind == "error")]
    switches = {
        "--strict": report.strict,
        "--accept-baseline": diff.accept_baseline,
        "--allow-breaking": diff.allow_breaking,
    }
    has_remap = any(flag.startswith("--remap=") for flag in report.command_flags)
    return [
        *("gate", report.source, f"--baseline={diff.baseline}", *report.options, *report.command_flags),
        *(switch for switch, is_set in switches.items() if is_set),
        *([] if has_remap else [f"--remap={_outside(report.source, 'remap.parquet')}"]),
        *(f"--allow={code}" for code in codes),
    ]


def _names_a_row(finding: Finding) -> bool:
    """Say whether `show` can find the finding's row. A mirror's finding has the config's name as its key."""
    return finding.file_row is not None and finding.key not in (None, "", finding.config)


def _show(report: Outcome, finding: Finding) -> list[str]:
    flags = [*_flags(report, "card", "rmd17", "waivers", "checks"), f"--config={finding.config}"]
    if finding.kind != "traj_energies":
        flags.append("--sdf=row.sdf")
    if f"{finding.key}".startswith("-"):
        flags.append("--")
    return ["show", *flags, report.source, f"{finding.key}"]


def _outside(source: str, name: str) -> str:
    """Return a path with this name in the current folder, or beside the source if we are inside that."""
    folder = Path(os.path.realpath(os.path.expanduser(source)))
    return os.path.relpath(folder.parent / name) if Path.cwd().is_relative_to(folder) else name


def _new_folder(source: str) -> str:
    """Return a folder for `repair`, which refuses one that is in use or lies inside the source."""
    return unused_name(_outside(source, "repaired{}"))
