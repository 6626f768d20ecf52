"""The frozen outcome of an audit or a gate. Every output is rendered from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from checks.engine.results import CheckResult, Command

Layout = Literal["flat", "keyed", "by-shard"]
Verdict = Literal["pass", "incomplete", "fail"]


@dataclass(frozen=True)
class WaiverUse:
    """One waiver of the run. `matched` is the number of findings that it covered."""

    check: str
    code: str
    key: str | None
    reason: str
    matched: int
    file: str | None = None
    conformer: int | None = None
    digest: str | None = None
    was_tried: bool = True
    """Whether the run included the waiver's check and all of the data that the waiver may apply to."""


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
    shifted_offsets: int = 0
    """The number of rows that differ only in their `offset`, and so do not count as changed."""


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
class Outcome:
    """The fields of a report, which docs/formats.md describes. `Report` adds the ways to print them."""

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
    """The flags that name the run's inputs, for the commands that a report suggests."""
    strict: bool = False
    """Whether a warning that is not waived fails its check."""
    content: Mapping[str, str] = field(default_factory=dict)
    """The content digest of each config for which the run needed one."""
    like: Mapping[str, str] = field(default_factory=dict)
    """The kind of each config that the card file declares."""
    card_carried_at: str | None = None
    """Where the card file was found, if a release carries it and the user did not name it."""
    departures: tuple[str, ...] = ()
    """The limits and conventions of that card file which are not the published ones."""
    errors_waived_by_release: int | None = None
    """The number of errors that a release's own waivers excused, or None if there were no such waivers."""
    to_publish: tuple[str, ...] = ()
    """The steps that remain after a gate has passed, so that a user's audit of the release passes too."""

    command_flags: tuple[str, ...] = field(default=(), compare=False)
    """The command's flags for its outputs and its workers, so that a suggested command can repeat them."""

    @property
    def exit_code(self) -> int:
        if self.verdict == "fail":
            return 1
        return 2 if self.problems or self.verdict == "incomplete" else 0

    def __getitem__(self, check_id: str) -> CheckResult:
        return {check.id: check for check in self.checks}[check_id]
