"""The recorder, in which a check notes what it examined and found.

Each task has its own recorders, and they are merged in bounded memory.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, Literal, NamedTuple, Self, SupportsFloat, SupportsInt

import numpy as np
from typing_extensions import TypeVar
from xxhash import xxh3_128_hexdigest

from checks.engine.claim import WIDESPREAD, Claim, WhyNotRun
from checks.engine.context import Context, FindingKey, WaiverScope
from checks.engine.finding_log import moved, pack
from checks.engine.results import CauseCount, CheckResult, Depiction, Finding, Level, Status, Suspect
from checks.engine.row_digests import RowDigests
from schemas.loading.rows import Place
from schemas.sources.files import DataFile
from schemas.sources.series import natural_order
from schemas.validation.columns import Integers

MAX_FINDINGS = 100
MAX_DEPICTIONS = 8
MIN_WIDESPREAD_ROWS = 10
MAX_KEY_LENGTH = 1000
MAX_BLAMES = 100_000
PACK_SIZE = 20_000
KINDS = ("error", "warning", "waived")
NOWHERE = Place()

_file_order = lru_cache(maxsize=1024)(natural_order)


@dataclass
class Totals:
    """The base class for what a check adds up over its tasks. Its fields are merged with `+`."""

    def add(self, other: Self) -> None:
        for name in (field.name for field in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def moved_to(self, file: DataFile) -> Self:
        """Return one part's totals as they are for another file that has the same bytes.

        Totals that hold a file's name, or the number of a row in its config, must override this.
        """
        return self


TotalsT = TypeVar("TotalsT", bound=Totals, default=Totals, covariant=True)


class Cause(NamedTuple):
    kind: Literal["error", "warning", "waived"]
    code: str
    suspect: Suspect | None = None


def _shortened(key: str | None) -> str | None:
    return key and key[:MAX_KEY_LENGTH]


class Recorder(Generic[TotalsT]):
    def __init__(self, check: Claim, totals: TotalsT, context: Context, row_digests: RowDigests) -> None:
        self.check, self.id, self.totals = check, check.id, totals
        self.context, self._row_digests = context, row_digests
        shape = context.card.shape
        self._config_order = {config: number for number, config in enumerate(shape.configs)}
        self._declared_kinds = {config.name: config.like for config in shape.declared_configs}
        self.examined = self.unexamined = self.unexamined_waived = 0
        self.reasons: dict[str, None] = {}
        self.blamed: Counter[FindingKey] = Counter()
        """The unexamined units that no waiver covers, by the finding behind them, for the first findings."""
        self.counts: Counter[str] = Counter()
        self.findings_by_cause: Counter[Cause] = Counter()
        self.rows_by_cause: Counter[Cause] = Counter()
        self.rows_at_risk = 0
        """The number of rows that could have had one of the check's `widespread` warnings."""
        self.widespread_hints: dict[str, str] = {}
        """What the step at the end has found to be the cause of such a warning, by its code."""
        self.first: dict[str, list[Finding]] = {kind: [] for kind in KINDS}
        self.waivers_used: Counter[WaiverScope] = Counter()
        self.why_not_run: WhyNotRun | None = None
        self.problems: dict[str, str] = {}
        self.measurements: dict[str, Any] = {}
        self.notes: list[str] = []
        self._examples: dict[Cause, Finding] = {}
        self._last_row: dict[Cause, object] = {}
        self._unpacked: list[Finding] = []
        self.packed: list[bytes] = []
        """All findings, if the run keeps them, until they move to its log."""

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the run's inputs, which a recorder does not need in order to be merged."""
        return {name: value for name, value in vars(self).items() if name not in ("context", "_row_digests")}

    def spare(self, context: Context | None = None) -> "Recorder":
        """Return an empty recorder of the same check, for this run or for one with other waivers."""
        return Recorder(self.check, Totals(), context or self.context, self._row_digests)

    def count_examined(self, units: SupportsInt) -> None:
        self.examined += int(units)

    def count_unexamined(self, units: SupportsInt, reason: str, blame: FindingKey | None = None) -> None:
        """Count units that could not be examined. Waiving the finding to `blame` covers them too."""
        if not int(units):
            return
        self.unexamined += int(units)
        self.reasons[reason] = None
        if blame and self._waiver_of(blame):
            self.unexamined_waived += int(units)
        elif blame:
            self.blamed[blame] += int(units)

    def report(
        self,
        code: str,
        message: str,
        place: Place = NOWHERE,
        conformer: int | None = None,
        *,
        depict: Callable[[], Depiction] | None = None,
        level: Level | None = None,
        value: SupportsFloat | None = None,
        suspect: Suspect | None = None,
        expected_key: str | None = None,
        extent: object = None,
    ) -> None:
        """Record a finding, at its code's declared level unless `level` says otherwise.

        A fault that can grow while its row stays the same must give its `extent`, such as the number of rows
        that it affects. Waivers store a hash of its text, so that text must be the same in every version.
        """
        declared_level = self.check.level_of(code)
        level = level or declared_level
        fault = FindingKey(self.id, code, place, conformer, None if extent is None else str(extent))
        waiver = self._waiver_of(fault, message)
        row_digest, digest = (
            self._digests(fault, message) if level in self.context.kept.digested_levels else (None, None)
        )
        if waiver:
            self.waivers_used[waiver] += 1
        finding = Finding(
            level,
            code,
            place.config,
            place.file,
            place.file_row,
            place.row,
            _shortened(place.key),
            conformer,
            message,
            waiver and self.context.waivers[waiver],
            None,
            None if value is None or not math.isfinite(value) else float(value),
            suspect,
            self._declared_kinds.get(place.config or ""),
            expected_key,
            row_digest,
            digest,
        )
        self.add(finding, depict)
        if self.context.kept.all_findings:
            self._unpacked.append(finding)
            if len(self._unpacked) >= PACK_SIZE:
                self.compact()

    def report_unexamined(self, code: str, message: str, place: Place, reason: str) -> None:
        """Report something that has no row and was not examined. Waiving the finding covers that too."""
        self.report(code, message, place)
        self.count_unexamined(1, reason, FindingKey(self.id, code, place, extent=message))

    def add(self, finding: Finding, depict: Callable[[], Depiction | None] | None = None) -> None:
        """Count a finding, and keep it if it is among the first. Each cause's first few rows are drawn."""
        cause = Cause("waived" if finding.waiver else finding.level, finding.code, finding.suspect)
        row = finding.file, finding.file_row, finding.key
        is_new_row = finding.file_row is not None and self._last_row.get(cause) != row
        self._last_row[cause] = row
        self._count(cause, 1, is_new_row)
        if depict and is_new_row and self.rows_by_cause[cause] <= MAX_DEPICTIONS:
            finding = replace(finding, depiction=depict())
        self.first[cause.kind].append(finding)
        self._note_example(cause, finding)
        if len(self.first[cause.kind]) > 10 * MAX_FINDINGS:
            self._trim()

    def forget_errors(self) -> None:
        """Drop the errors that no waiver covers, so that they can be added again under other waivers."""
        self.first["error"], self.counts["error"] = [], 0
        for cause in [cause for cause in self.findings_by_cause if cause.kind == "error"]:
            del self.findings_by_cause[cause], self.rows_by_cause[cause], self._examples[cause]

    def needing_a_message(
        self, code: str, rows: Integers, level: Level | None = None, *, after_earlier_ones: bool = False
    ) -> Iterator[int]:
        """Yield the positions of the findings that need a message. `rows` has the row of each, sorted.

        The rest could never be shown, and wording millions of them would take minutes. They are counted
        once the iterator is exhausted. If they come `after_earlier_ones` of this code, those are shown first.
        """
        cause = Cause(level or self.check.level_of(code), code)
        shown = max(0, MAX_FINDINGS - self.findings_by_cause[cause] * after_earlier_ones)
        if self.context.kept.all_findings or self.id in self.context.waived_checks:
            shown = len(rows)
        yield from range(min(len(rows), shown))
        if len(rows) > shown:
            further_rows = np.count_nonzero(np.diff(rows, prepend=-1)[shown:])
            self._count(cause, len(rows) - shown, int(further_rows))

    def report_widespread(self) -> None:
        for code in self.check.widespread:
            rows = self.rows_by_cause[Cause("warning", code)]
            if rows >= MIN_WIDESPREAD_ROWS and rows > self.rows_at_risk / 2:
                message = f"{rows:,} of {self.rows_at_risk:,} rows have the warning {code}"
                if code in self.widespread_hints:
                    message += f"; {self.widespread_hints[code]}"
                self.report(
                    WIDESPREAD,
                    message,
                    Place(self.check.config, key=code),
                    value=rows / self.rows_at_risk,
                    extent=rows,
                )

    def _note_example(self, cause: Cause, finding: Finding) -> None:
        """Keep the first finding of each cause, because the first hundred may all have another."""
        self._examples[cause] = min(self._examples.get(cause, finding), finding, key=self._row_order)

    def _count(self, cause: Cause, findings: int, rows: int) -> None:
        self.counts[cause.kind] += findings
        self.findings_by_cause[cause] += findings
        self.rows_by_cause[cause] += rows

    def _waiver_of(self, fault: FindingKey, message: str = "") -> WaiverScope | None:
        if not (waivers := self.context.waivers):
            return None
        name = fault.check, fault.code, _shortened(fault.place.key)
        digests: list[str | None] = [None]
        if name in self.context.keys_waived_by_digest:
            # Version 0.3 tied every waiver of a run with --smiles to the row's SMILES too.
            digests = [self._digests(fault, message, tied)[1] for tied in {False, self.context.has_smiles}]
        scopes = (WaiverScope(*name, fault.place.file, fault.conformer, digest) for digest in digests)
        return next((one for scope in scopes for one in scope.and_wider() if one in waivers), None)

    def _digests(
        self, fault: FindingKey, message: str, tied_to_smiles: bool = False
    ) -> tuple[str | None, str]:
        """Return the digest of the fault's row, if it has one, and the digest that ties a waiver to it.

        A fault that has neither a readable row nor an extent is tied to its data file's bytes. If it has no
        such file either, it is tied to its message, which then gives what was found.
        """
        ignores_smiles = (
            self.context.has_smiles and not tied_to_smiles and not fault.check.endswith(".smiles")
        )
        row_digest, extent = self._row_digests.of_row(fault.place, ignores_smiles), fault.extent
        if row_digest is None and extent is None:
            extent = self._row_digests.of_file(fault.place.file or "") or message
        if row_digest and extent is None:
            return row_digest, row_digest
        return row_digest, xxh3_128_hexdigest(
            f"{row_digest or ''} {extent}".encode(errors="backslashreplace")
        )

    def cannot_run(self, problem: str, example: str = "") -> None:
        """Record that the job, and not the data, is at fault. The check is then `not_run`, with exit code 2.

        Each problem is reported once, with its first example.
        """
        self.problems.setdefault(problem, problem + example)

    def compact(self) -> None:
        """Drop surplus findings and compress the rest, before the recorder is sent to another process."""
        self._trim()
        if self._unpacked:
            self.packed.append(pack(self.id, self._unpacked))
            self._unpacked = []

    def move_to(self, file: DataFile) -> None:
        """Make the totals and the packed findings of one part those of another file with the same bytes."""
        self.totals, self.packed = self.totals.moved_to(file), [moved(one, file) for one in self.packed]

    def merge(self, other: Self) -> None:
        self.examined += other.examined
        self.unexamined += other.unexamined
        self.unexamined_waived += other.unexamined_waived
        self.reasons |= other.reasons
        self.blamed.update(other.blamed if len(self.blamed) < MAX_BLAMES else ())
        self.problems |= {cause: text for cause, text in other.problems.items() if cause not in self.problems}
        self.counts += other.counts
        self.findings_by_cause += other.findings_by_cause
        self.rows_by_cause += other.rows_by_cause
        self.rows_at_risk += other.rows_at_risk
        self.waivers_used += other.waivers_used
        self.why_not_run = self.why_not_run or other.why_not_run
        self.measurements |= other.measurements
        self.notes += other.notes
        self.totals.add(other.totals)
        for kind in KINDS:
            self.first[kind] += other.first[kind]
        for cause, finding in other._examples.items():
            self._note_example(cause, finding)
        self._trim()

    def result(self) -> CheckResult:
        self._trim()
        findings, depicted = [], 0
        for finding in list(chain.from_iterable(self.first.values()))[:MAX_FINDINGS]:
            depicted += finding.depiction is not None
            depiction = None if depicted > MAX_DEPICTIONS else finding.depiction
            # Only some runs compute digests, and a report must not depend on which outputs were asked for.
            findings.append(replace(finding, depiction=depiction, row_digest=None, digest=None))
        causes = sorted(
            self.findings_by_cause, key=lambda one: (KINDS.index(one.kind), one.code, one.suspect or "")
        )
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
            causes={cause.code: self.check.causes[cause.code] for cause in causes},
            notes=tuple(self.notes),
            measurements=self.measurements,
            by_cause=tuple(
                CauseCount(
                    *cause,
                    self.findings_by_cause[cause],
                    self.rows_by_cause[cause],
                    replace(self._examples[cause], depiction=None, row_digest=None, digest=None),
                )
                for cause in causes
            ),
        )

    def _status(self) -> Status:
        if self.counts["error"] or (self.context.strict and self.counts["warning"]):
            return "failed"
        if self.problems:
            return "not_run"
        if not self.examined and not self.counts.total():
            if self.why_not_run and not self.why_not_run.lacks_input and not self.unexamined:
                return "skipped"
            if self.why_not_run or self.unexamined > self.unexamined_waived or not self.unexamined:
                return "not_run"
        return "warned" if self.counts.total() or self.unexamined else "passed"

    def _trim(self) -> None:
        for findings in self.first.values():
            findings.sort(key=self._row_order)
            del findings[MAX_FINDINGS:]

    def _row_order(self, finding: Finding) -> tuple[Any, ...]:
        return (
            self._config_order.get(finding.config or "", -1),
            _file_order(finding.file or ""),
            -1 if finding.file_row is None else finding.file_row,
            -1 if finding.conformer is None else finding.conformer,
        )
