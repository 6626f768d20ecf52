"""The frozen results of the checks: findings, and each check's counts and status."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from schemas.kinds import stands_alone
from schemas.loading.rows import Place

FORMAT = 1
Command = Literal["audit", "gate", "conformers"]
Level = Literal["error", "warning"]
Status = Literal["passed", "warned", "failed", "skipped", "not_run"]
Suspect = Literal["key", "conformer"]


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
    def place(self) -> Place:
        return Place(self.config, self.file, self.file_row, self.row, self.key)

    @property
    def kind(self) -> str | None:
        """The kind of the finding's config."""
        return self.like or self.config

    @property
    def row_name(self) -> str:
        """The finding's location without the conformer, such as `chirality row 12`."""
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
        """The word for what the field `conformer` counts, which is frames in a row of energies."""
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
    worst: tuple[Finding, ...] = ()
    """The few whose values are worst, each from another row. It is empty for a code without values."""
    by_file: Mapping[str, int] = field(default_factory=dict)
    """The number of them in each of the 20 files that have most, in falling order."""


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
