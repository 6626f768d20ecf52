"""The frozen result of an audit or a gate. Every output is rendered from it."""

import json
import os
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from schemas.errors import CannotRun
from schemas.kinds import stands_alone

FORMAT = 1
Command = Literal["audit", "gate", "conformers"]
Layout = Literal["flat", "keyed", "by-shard"]
Level = Literal["error", "warning"]
Status = Literal["passed", "warned", "failed", "skipped", "not_run"]
Suspect = Literal["key", "conformer"]
Verdict = Literal["pass", "incomplete", "fail"]


@dataclass(frozen=True)
class Depiction:
    """The molecule that the HTML report draws for a finding."""

    molblock: str
    atoms: tuple[int, ...] = ()
    """The indices of the atoms to highlight."""
    other_molblock: str | None = None
    """For a finding about a pair of conformers, the earlier of the two."""


@dataclass(frozen=True)
class Finding:
    """One fault that a check found, with its location. docs/formats.md describes every field."""

    level: Level
    code: str
    config: str | None
    file: str | None
    file_row: int | None
    row: int | None
    key: str | None
    conformer: int | None
    message: str
    waiver: str | None = None
    """If a waiver covers the finding, the reason that it gives."""
    depiction: Depiction | None = None
    value: float | None = None
    """The measured number in the message, such as an RMSD, a ratio or an angle, if there is one."""
    suspect: Suspect | None = None
    """Where a key and a conformer disagree, which of the two is more likely wrong."""
    like: str | None = None
    """The kind of the config, if the config is one that the card file declares."""
    expected_key: str | None = None
    """Where the key is the suspect, the key that the row's conformers agree on."""
    row_digest: str | None = None
    """The digest of the row. Like `digest`, it is set in a failures file and not in a report."""
    digest: str | None = None
    """The digest by which a waiver covers this finding on this content, and no other."""

    @property
    def kind(self) -> str | None:
        """Internal: the kind of the finding's config."""
        return self.like or self.config

    @property
    def row_name(self) -> str:
        """Internal: the finding's location without the conformer, such as `chirality row 12`."""
        if self.row is not None and not stands_alone(self.config):
            return f"{self.config} row {self.row}"
        return (
            f"{self.file} row {self.file_row}"
            if self.file_row is not None
            else self.file or self.config or ""
        )

    @property
    def location(self) -> str:
        return (
            self.row_name if self.conformer is None else f"{self.row_name} {self.item_name} {self.conformer}"
        )

    @property
    def item_name(self) -> str:
        """Internal: the word for what the field `conformer` counts, which is frames in a row of energies."""
        return "frame" if self.kind == "traj_energies" else "conformer"

    def __str__(self) -> str:
        heading = " ".join(filter(None, (self.location, self.key and f"({self.key})")))
        return f"{heading}: {self.message}" if heading else self.message


@dataclass(frozen=True)
class CauseCount:
    """The number of a check's findings that share a level, code and suspect. It is not limited to 100."""

    kind: Literal["error", "warning", "waived"]
    code: str
    suspect: Suspect | None
    findings: int
    rows: int
    example: Finding | None = None
    """The first of them in row order."""


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check, with the counts of what it examined and found."""

    id: str
    status: Status
    reason: str | None
    """Why the check was skipped or not run, or why some of its units are unexamined."""
    unit: str
    examined: int
    unexamined: int
    errors: int
    warnings: int
    waived: int
    findings: tuple[Finding, ...]
    """The first 100 findings: errors, then warnings, then waived ones, each in row order."""
    unexamined_waived: int = 0
    claim: str = ""
    causes: Mapping[str, str] = field(default_factory=dict)
    """The likely cause of each code among the findings."""
    notes: tuple[str, ...] = ()
    measurements: Mapping[str, Any] = field(default_factory=dict)
    by_cause: tuple[CauseCount, ...] = ()

    @property
    def subject(self) -> str:
        """The first part of the id: a config, `files` or `revision`."""
        return self.id.partition(".")[0]

    @property
    def is_complete(self) -> bool:
        return self.status != "not_run" and self.unexamined == self.unexamined_waived


@dataclass(frozen=True)
class WaiverUse:
    """A waiver of the run, with the number of findings that it `matched`."""

    check: str
    code: str
    key: str | None
    reason: str
    matched: int
    file: str | None = None
    conformer: int | None = None
    digest: str | None = None
    was_tried: bool = True
    """False if the run left out the check, or some of the data, that the waiver may be for."""


@dataclass(frozen=True)
class RowChanges:
    count: int = 0
    keys: tuple[str, ...] = ()
    """The keys of the first few of these rows."""


@dataclass(frozen=True)
class FigureChange:
    figure: str
    baseline: float | None
    candidate: float | None


@dataclass(frozen=True)
class ConformerChanges:
    """How many conformers kept their place, moved, changed, were added or were removed."""

    in_place: int
    moved: int
    changed: int
    added: int
    removed: int
    misaligned: tuple[Layout, ...] = ()
    """The layouts in which embeddings of the baseline would be given to other conformers, or be refused."""


@dataclass(frozen=True)
class ConfigDiff:
    config: str
    state: Literal["identical", "compared", "new", "not_compared"]
    identical_files: int = 0
    added: RowChanges = RowChanges()
    removed: RowChanges = RowChanges()
    changed: RowChanges = RowChanges()
    moved: RowChanges = RowChanges()
    changed_columns: Mapping[str, int] = field(default_factory=dict)
    schema: tuple[str, ...] = ()
    precision: str | None = None
    """The change in the energies' precision, such as `float32 -> float64`, if there is one."""
    figures: tuple[FigureChange, ...] = ()
    conformers: ConformerChanges | None = None
    like: str | None = None
    """The kind of the config, if the config is one that the card file declares."""


@dataclass(frozen=True)
class UncomparedConfig:
    """A config whose files differ between the revisions, and whose rows were not compared.

    Either no check knows its rules, or the candidate no longer has it.
    """

    config: str
    change: Literal["added", "removed", "changed"]
    baseline_rows: int | None = None
    candidate_rows: int | None = None


@dataclass(frozen=True)
class FindingChanges:
    count: int = 0
    examples: tuple[str, ...] = ()
    errors: int = 0
    """How many of these findings are errors that no waiver covers."""


@dataclass(frozen=True)
class Diff:
    """The differences between a candidate and its baseline."""

    baseline: str
    commit: str | None
    configs: tuple[ConfigDiff, ...]
    allow_breaking: bool = False
    new_findings: FindingChanges = FindingChanges()
    fixed_findings: FindingChanges = FindingChanges()
    kept_findings: int = 0
    """The number of findings that the baseline has too.

    The others are new, or are about the card file, the mirrors or the change itself.
    """
    allow: tuple[str, ...] = ()
    accept_baseline: bool = False
    other_configs: tuple[UncomparedConfig, ...] = ()


@dataclass(frozen=True)
class Report:
    """The result of a run. `report[check_id]` gives one check's result, and `str(report)` a summary."""

    verdict: Verdict
    checks: tuple[CheckResult, ...]
    command: Command = "audit"
    require_complete: bool = False
    source: str = ""
    commit: str | None = None
    files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of the files that were read, in row order, by config."""
    card: str = ""
    synthetic: bool = False
    rmd17: str | None = None
    skip: tuple[str, ...] = ()
    """The checks that the user left out."""
    problems: tuple[str, ...] = ()
    """The reasons why the job could not be done in full, such as a bad reference or a lost worker."""
    waivers: tuple[WaiverUse, ...] = ()
    digests: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was hashed."""
    diff: Diff | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)
    """The run's `wall` time, and the CPU time of each config's tasks, in seconds."""
    unknown_files: Mapping[str, str | None] = field(default_factory=dict)
    """Parquet and Arrow files of no known config, which no check reads. A gate gives their SHA-256."""
    options: tuple[str, ...] = ()
    """The run's `--card`, `--rmd17` and `--checks`, for the commands that a report suggests."""
    strict: bool = False
    """Whether a warning that is not waived fails its check."""
    content: Mapping[str, str] = field(default_factory=dict)
    """The content digest of each config for which the run needed one."""
    like: Mapping[str, str] = field(default_factory=dict)
    """The kind of each config that the card file declares."""

    command_flags: tuple[str, ...] = field(default=(), compare=False)
    """The command's flags for its outputs and its workers, so that a suggested command can repeat them."""

    def __str__(self) -> str:
        """Return the summary that the commands print."""
        # The renderers are a layer above this module, so this one is looked up by name.
        return str(pkgutil.resolve_name("checks.reports.terminal:summary_text")(self))

    @property
    def exit_code(self) -> int:
        if self.verdict == "fail":
            return 1
        return 2 if self.problems or self.verdict == "incomplete" else 0

    def __getitem__(self, check_id: str) -> CheckResult:
        return {check.id: check for check in self.checks}[check_id]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2, allow_nan=False) + "\n"


def load_report(path: str | os.PathLike[str]) -> Report:
    """Load a report that was written by `--json` or `Report.to_json`."""
    from pydantic import TypeAdapter

    try:
        document = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        version = document.get("format") if isinstance(document, dict) else None
        if version != FORMAT:
            raise ValueError(f"its format is {version!r}, and this version reads format {FORMAT}")
        return TypeAdapter(Report).validate_python(document)
    except (OSError, ValueError) as error:
        raise CannotRun(f"cannot read the report {path}: {error}") from None
