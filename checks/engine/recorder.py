"""Where a check records what it examined and found. The tasks' recorders merge in bounded memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, Self, SupportsInt

from typing_extensions import TypeVar

from checks.engine.claim import Claim, WhyNotRun
from checks.engine.context import WaiverScope
from checks.engine.failures_file import pack
from checks.engine.report import CheckResult, Depiction, Finding, Level, Status
from schemas.configs import CONFIGS
from schemas.loading.rows import Place
from schemas.sources.series import natural_order

MAX_FINDINGS = 100
MAX_DEPICTIONS = 4
MAX_KEY_LENGTH = 1000
PACK_SIZE = 20_000
KINDS = ("error", "warning", "waived")
NOWHERE = Place()

_file_order = lru_cache(maxsize=1024)(natural_order)


def _row_order(finding: Finding) -> tuple[Any, ...]:
    return (
        CONFIGS.index(finding.config) if finding.config else -1,
        _file_order(finding.file or ""),
        -1 if finding.file_row is None else finding.file_row,
        -1 if finding.conformer is None else finding.conformer,
    )


@dataclass
class Totals:
    """The base of what a check adds up over its tasks: numbers, arrays, lists and Counters."""

    def add(self, other: Self) -> None:
        for name in (field.name for field in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))


TotalsT = TypeVar("TotalsT", bound=Totals, default=Totals, covariant=True)


class Recorder(Generic[TotalsT]):
    def __init__(
        self, check: Claim, totals: TotalsT, waivers: Mapping[WaiverScope, str], keep_all: bool = False
    ) -> None:
        self.check, self.id, self.totals, self.waivers, self.keep_all = (
            check,
            check.id,
            totals,
            waivers,
            keep_all,
        )
        self.examined = self.unexamined = self.unexamined_waived = 0
        self.reasons: dict[str, None] = {}
        self.counts: Counter[str] = Counter()
        self.first: dict[str, list[Finding]] = {kind: [] for kind in KINDS}
        self.waivers_used: Counter[WaiverScope] = Counter()
        self.why_not_run: WhyNotRun | None = None
        self.problems: dict[str, str] = {}
        self.measurements: dict[str, Any] = {}
        self.notes: list[str] = []
        self._unpacked: list[Finding] = []
        self._packed: list[bytes] = []

    def count_examined(self, units: SupportsInt) -> None:
        self.examined += int(units)

    def count_unexamined(self, units: SupportsInt, reason: str, blame: WaiverScope | None = None) -> None:
        """Count units that could not be examined. Waiving the finding to `blame` covers them too."""
        if int(units):
            self.unexamined += int(units)
            self.unexamined_waived += int(units) if blame in self.waivers else 0
            self.reasons[reason] = None

    def report(
        self,
        code: str,
        message: str,
        place: Place = NOWHERE,
        conformer: int | None = None,
        *,
        depict: Callable[[], Depiction] | None = None,
        level: Level | None = None,
    ) -> None:
        """Record a finding, at its code's declared level unless `level` says otherwise."""
        level = level or self.check.level_of(code)
        key = place.key and place.key[:MAX_KEY_LENGTH]
        scope = WaiverScope(self.id, code, key)
        waiver = self.waivers.get(scope)
        kind = "waived" if waiver else level
        self.counts[kind] += 1
        if waiver:
            self.waivers_used[scope] += 1
        depiction = depict() if depict and self.counts[kind] <= MAX_DEPICTIONS else None
        finding = Finding(
            level,
            code,
            place.config,
            place.file,
            place.file_row,
            place.row,
            key,
            conformer,
            message,
            waiver,
            depiction,
        )
        self.first[kind].append(finding)
        if len(self.first[kind]) > 10 * MAX_FINDINGS:
            self._trim()
        if self.keep_all:
            self._unpacked.append(finding)
            if len(self._unpacked) >= PACK_SIZE:
                self.compact()

    def cannot_run(self, problem: str, example: str = "") -> None:
        """The job is at fault, not the data: the check is `not_run` and the exit code 2.

        A problem is told once, with its first example.
        """
        self.problems.setdefault(problem, problem + example)

    def compact(self) -> None:
        """Shrink, before travelling between processes."""
        self._trim()
        if self._unpacked:
            self._packed.append(pack(self.id, self._unpacked))
            self._unpacked = []

    def take_packed(self) -> list[bytes]:
        self.compact()
        packed, self._packed = self._packed, []
        return packed

    def merge(self, other: Self) -> None:
        self.examined += other.examined
        self.unexamined += other.unexamined
        self.unexamined_waived += other.unexamined_waived
        self.reasons |= other.reasons
        self.problems |= {cause: text for cause, text in other.problems.items() if cause not in self.problems}
        self.counts += other.counts
        self.waivers_used += other.waivers_used
        self.why_not_run = self.why_not_run or other.why_not_run
        self.measurements |= other.measurements
        self.notes += other.notes
        self.totals.add(other.totals)
        for kind in KINDS:
            self.first[kind] += other.first[kind]
        self._trim()

    def result(self) -> CheckResult:
        self._trim()
        findings, depicted = [], 0
        for finding in list(chain.from_iterable(self.first.values()))[:MAX_FINDINGS]:
            depicted += finding.depiction is not None
            findings.append(replace(finding, depiction=None) if depicted > MAX_DEPICTIONS else finding)
        status = self._status()
        reasons = [*self.problems.values(), *self.reasons]
        if self.why_not_run:
            reasons.append(
                f"in part, {self.why_not_run.reason}" if self.examined else self.why_not_run.reason
            )
        reason = "; ".join(reasons[:3]) or ("there was nothing to examine" if status == "not_run" else None)
        unexamined, covered = (0, 0) if status == "skipped" else (self.unexamined, self.unexamined_waived)
        return CheckResult(
            id=self.id,
            status=status,
            reason=self.why_not_run.reason if self.why_not_run and status == "skipped" else reason,
            unit=self.check.unit,
            examined=self.examined,
            unexamined=unexamined,
            errors=self.counts["error"],
            warnings=self.counts["warning"],
            waived=self.counts["waived"],
            findings=tuple(findings),
            unexamined_waived=covered,
            claim=self.check.claim,
            causes={finding.code: self.check.causes[finding.code] for finding in findings},
            notes=tuple(self.notes),
            measurements=self.measurements,
        )

    def _status(self) -> Status:
        if self.counts["error"]:
            return "failed"
        if self.problems:
            return "not_run"
        if not self.examined and not self.counts.total():
            if self.why_not_run and not self.why_not_run.lacks_input:
                return "skipped"
            if self.why_not_run or self.unexamined > self.unexamined_waived or not self.unexamined:
                return "not_run"
        return "warned" if self.counts.total() or self.unexamined else "passed"

    def _trim(self) -> None:
        for findings in self.first.values():
            findings.sort(key=_row_order)
            del findings[MAX_FINDINGS:]
