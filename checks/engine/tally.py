"""The tally of a check: what it examined, what it could not, and what it found.

Each task fills a tally for each of its checks. The collector merges them, and a report shows the result.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from checks.engine.claim import Claim, WhyNotRun
from checks.engine.finding_log import located
from checks.engine.findings import KINDS, MAX_DEPICTIONS, MAX_FINDINGS, Cause, Findings
from checks.engine.part import Part
from checks.engine.results import CauseCount, CheckResult, Finding, Status
from checks.engine.review import FindingKey, WaiverScope
from schemas.loading.rows import Place

MAX_BLAMES = 100_000
MAX_FILES = 20


class Problem(NamedTuple):
    """A reason why a check could not do its job, with the code and the row at which that first showed."""

    cause: str
    origin: str = ""
    place: Place | None = None

    def __str__(self) -> str:
        if self.place is None:
            return self.cause
        return f"{self.cause} ({self.origin}, at {self.place.config} {self.place.name})"


@dataclass
class Tally:
    findings: Findings = field(default_factory=Findings)
    examined: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    """The number of unexamined units, by the reason."""
    unexamined_waived: int = 0
    blamed: Counter[FindingKey] = field(default_factory=Counter)
    """The unexamined units that no waiver covers, by the finding behind them, for the first findings."""
    at_risk: Counter[str | None] = field(default_factory=Counter)
    """For each file, the number of rows that could have had one of the check's `widespread` warnings."""
    widespread_hints: dict[str, str] = field(default_factory=dict)
    waivers_used: Counter[WaiverScope] = field(default_factory=Counter)
    errors_waived_by_release: int = 0
    why_not_run: WhyNotRun | None = None
    problems: dict[str, Problem] = field(default_factory=dict)
    measurements: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    packed: list[bytes] = field(default_factory=list)
    """Every finding of one task, if the run keeps all. The collector moves these to its log."""

    @property
    def unexamined(self) -> int:
        return self.gaps.total()

    @property
    def is_blank(self) -> bool:
        return not (self.examined or self.gaps or self.why_not_run or self.problems or self.findings)

    def add_problem(self, problem: Problem) -> None:
        self.problems.setdefault(problem.cause, problem)

    def skip(self, why: WhyNotRun | None) -> None:
        """Keep the first reason for not running, unless a later one means that the run is incomplete."""
        if self.why_not_run is None or (why and why.lacks_input and not self.why_not_run.lacks_input):
            self.why_not_run = why

    def merge(self, other: "Tally") -> None:
        self.findings.merge(other.findings)
        self.examined += other.examined
        self.gaps.update(other.gaps)
        self.unexamined_waived += other.unexamined_waived
        self.blamed.update(other.blamed if len(self.blamed) < MAX_BLAMES else ())
        self.at_risk.update(other.at_risk)
        self.widespread_hints |= other.widespread_hints
        self.waivers_used.update(other.waivers_used)
        self.errors_waived_by_release += other.errors_waived_by_release
        self.skip(other.why_not_run)
        for problem in other.problems.values():
            self.add_problem(problem)
        self.measurements |= other.measurements
        self.notes += other.notes

    def located(self, part: Part) -> "Tally":
        """Return the tally of a part's task, with the names of its files and its rows' numbers."""
        return replace(
            self,
            findings=self.findings.located(part),
            gaps=self.gaps.copy(),
            blamed=Counter({one._replace(place=part.locate(one.place)): n for one, n in self.blamed.items()}),
            at_risk=Counter({part.spans[0].file.name: self.at_risk.total()}),
            problems={
                cause: one._replace(place=one.place and part.locate(one.place))
                for cause, one in self.problems.items()
            },
            packed=[located(findings, part) for findings in self.packed],
        )

    def result(self, check: Claim, strict: bool) -> CheckResult:
        found, status = self.findings, self._status(strict)
        found.trim()
        causes = sorted(found.counts, key=lambda one: (KINDS.index(one.kind), one.code, one.suspect or ""))
        is_skipped = status == "skipped"
        return CheckResult(
            id=check.id,
            status=status,
            reason=self._reason(status),
            unit=check.unit,
            examined=self.examined,
            unexamined=0 if is_skipped else self.unexamined,
            errors=found.total("error"),
            warnings=found.total("warning"),
            waived=found.total("waived"),
            findings=self._first_findings(),
            unexamined_waived=0 if is_skipped else self.unexamined_waived,
            claim=check.claim,
            causes={cause.code: check.causes[cause.code] for cause in causes},
            notes=tuple(self.notes),
            measurements=self.measurements,
            by_cause=tuple(map(self._cause_count, causes)),
        )

    def _first_findings(self) -> tuple[Finding, ...]:
        shown, depicted = [], 0
        by_kind = sorted(self.findings.first, key=lambda one: KINDS.index(Cause.of(one).kind))
        for finding in by_kind[:MAX_FINDINGS]:
            depicted += finding.depiction is not None
            shown.append(_for_report(finding, is_drawn=depicted <= MAX_DEPICTIONS))
        return tuple(shown)

    def _cause_count(self, cause: Cause) -> CauseCount:
        found = self.findings
        example = next(_for_report(one, is_drawn=False) for one in found.first if Cause.of(one) == cause)
        worst = tuple(_for_report(one, is_drawn=True) for _, one in found.worst.get(cause, ()))
        in_files = sorted((-count, file) for file, count in found.counts[cause].items() if file)
        by_file = {file: -count for count, file in in_files[:MAX_FILES]}
        return CauseCount(
            *cause, found.counts[cause].total(), found.rows[cause].total(), example, worst, by_file
        )

    def _status(self, strict: bool) -> Status:
        if self.findings.total("error") or (strict and self.findings.total("warning")):
            return "failed"
        if self.problems:
            return "not_run"
        if not self.examined and not self.findings:
            if self.why_not_run and not self.why_not_run.lacks_input and not self.unexamined:
                return "skipped"
            if self.why_not_run or self.unexamined > self.unexamined_waived or not self.unexamined:
                return "not_run"
        return "warned" if self.findings or self.unexamined else "passed"

    def _reason(self, status: Status) -> str | None:
        why = self.why_not_run
        if why and status == "skipped":
            return why.reason
        reasons = [*map(str, self.problems.values()), *self.gaps]
        if why:
            reasons.append(f"in part, {why.reason}" if self.examined else why.reason)
        return "; ".join(reasons[:3]) or ("there was nothing to examine" if status == "not_run" else None)


def _for_report(finding: Finding, *, is_drawn: bool) -> Finding:
    """Only some runs compute digests, and a report must not depend on which outputs were asked for."""
    return replace(finding, depiction=finding.depiction if is_drawn else None, row_digest=None, digest=None)
