"""The command to run after a check has failed."""

import shlex

from checks.engine.claim import RELEASE_SUBJECTS
from checks.engine.report import CheckResult, Finding, Report
from schemas.kinds import KINDS

SAMPLE_LABEL = "the built-in sample"
RECOMPUTED = ("not-running-sum", "global-offsets", "rows")
FLOAT32 = ("float32-values", "float32-cast")
NEEDS_A_CARD = ("differs", "extra-column")


def _names_a_row(finding: Finding) -> bool:
    """A mirror's finding has a row, but its key is the config's name."""
    return finding.file_row is not None and finding.key not in (None, "", finding.config)


def next_command(report: Report, check: CheckResult) -> str | None:
    if check.status != "failed" or not check.findings:
        return None
    first, source = check.findings[0], "SOURCE" if report.source == SAMPLE_LABEL else report.source
    # A config that the card file declares is unknown to a command that is not given that file.
    is_declared = check.id.partition(".")[0] not in (*KINDS, *RELEASE_SUBJECTS) or first.like
    card = [option for option in report.options if option.startswith("--card=") and is_declared]
    words = [
        "explain",
        check.id,
        *card,
        *(option for option in report.options if option.startswith("--checks=")),
    ]
    if report.command == "conformers":
        pass  # The other commands work on releases.
    elif check.id == "revision.compatible" and report.diff:
        codes = [*report.diff.allow, *(cause.code for cause in check.by_cause if cause.kind == "error")]
        words = [
            "gate",
            source,
            f"--baseline={report.diff.baseline}",
            *report.options,
            "--remap=remap.parquet",
            *(f"--allow={code}" for code in codes),
        ]
    elif first.code in FLOAT32:
        reference = [option for option in report.options if option.startswith("--rmd17=")]
        words = ["repair", source, "repaired", *card, *(reference or ["--rmd17=download"])]
    elif first.code in RECOMPUTED:
        words = ["repair", source, "repaired", *card]
    elif first.code in NEEDS_A_CARD:
        words = ["card", source]
    elif found := next((one for one in check.findings if _names_a_row(one)), None):
        to_file = [] if found.kind == "traj_energies" else ["--sdf=row.sdf"]
        words = [
            "show",
            *(
                option
                for option in report.options
                if not option.startswith(("--skip=", "--mirror=", "--config="))
            ),
            f"--config={found.config}",
            *to_file,
            *["--"] * f"{found.key}".startswith("-"),
            source,
            f"{found.key}",
        ]
    return shlex.join(["3dcs-check", *words])
