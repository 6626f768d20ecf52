"""The recorder, to which a check writes what it examined and found."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Generic, Self, SupportsFloat, SupportsInt

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from checks.engine.claim import Claim, WhyNotRun
from checks.engine.finding_log import pack
from checks.engine.findings import MAX_WORST, Cause, Findings
from checks.engine.results import Depiction, Finding, Level, Suspect
from checks.engine.review import FindingKey, Reviewer, WaiverScope, shortened
from checks.engine.tally import Problem, Tally
from schemas.loading.rows import Place
from schemas.shape import Shape
from schemas.validation.columns import Integers

PACK_SIZE = 20_000
NOWHERE = Place()


@dataclass
class Totals:
    """The base class for what a check gathers from its batches, for its step at the end."""

    def add(self, other: Self) -> None:
        """Add each field with `+`."""
        for name in (field.name for field in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))


TotalsT = TypeVar("TotalsT", bound=Totals, default=Totals, covariant=True)


class Recorder(Generic[TotalsT]):
    """One check's output in one task. A check only adds to it, and never reads or corrects the counts."""

    def __init__(self, check: Claim, totals: TotalsT, shape: Shape, reviewer: Reviewer) -> None:
        self.check, self.id, self.totals = check, check.id, totals
        self._reviewer, self._review = reviewer, reviewer.review
        self._declared_kinds = {config.name: config.like for config in shape.declared_configs}
        self._tally = Tally(Findings(tuple(shape.configs)))
        self._unpacked: list[Finding] = []
        self._unranked: set[str] = set()
        """The codes whose worst findings are not known, because only the first ones were worded."""

    def count_examined(self, units: SupportsInt) -> None:
        self._tally.examined += int(units)

    def count_unexamined(self, units: SupportsInt, reason: str, blame: FindingKey | None = None) -> None:
        """Count units that could not be examined. Waiving the finding to `blame` covers them too."""
        if not int(units):
            return
        self._tally.gaps[reason] += int(units)
        if blame and self.is_waived(blame):
            self._tally.unexamined_waived += int(units)
        elif blame:
            self._tally.blamed[blame] += int(units)

    def count_at_risk(self, rows: SupportsInt) -> None:
        """Count rows that could have had one of the check's `widespread` warnings."""
        self._tally.at_risk[None] += int(rows)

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
        columns: tuple[str, ...] = (),
    ) -> Finding:
        """Record a finding, at its code's declared level unless `level` says otherwise, and return it.

        A fault that can grow while its row stays the same must give its `extent`, such as the number of rows
        that it affects. Waivers store a hash of its text, so that text must be the same in every version.
        A finding about a column that its kind does not have must name it in `columns`.
        """
        declared_level = self.check.level_of(code)
        level = level or declared_level
        fault = FindingKey(self.id, code, place, conformer, None if extent is None else str(extent), columns)
        waiver = self._waiver_of(fault, message)
        if waiver:
            self._tally.waivers_used[waiver] += 1
            self._tally.errors_waived_by_release += level == "error" and waiver in self._review.carried
        is_digested = level in self._review.digested_levels
        digests = self._reviewer.digests(self._with_own_columns(fault), message) if is_digested else None
        number = None if value is None or not math.isfinite(value) else float(value)
        finding = Finding(
            level,
            code,
            place.config,
            place.file,
            place.file_row,
            place.row,
            shortened(place.key),
            conformer,
            message,
            waiver=waiver and self._review.waivers[waiver],
            value=number,
            suspect=suspect,
            like=self._declared_kinds.get(place.config or ""),
            expected_key=expected_key,
            row_digest=digests.row if digests else None,
            digest=digests.tie if digests else None,
        )
        is_ranked = number is not None and code not in self._unranked
        self._tally.findings.add(finding, depict, self.check.severity(code, number) if is_ranked else None)
        if self._review.keeps_all:
            self._unpacked.append(finding)
            if len(self._unpacked) >= PACK_SIZE:
                self._pack()
        return finding

    def report_unexamined(self, code: str, message: str, place: Place, reason: str) -> None:
        """Report something that has no row and was not examined. Waiving the finding covers that too."""
        self.report(code, message, place)
        self.count_unexamined(1, reason, FindingKey(self.id, code, place, extent=message))

    def needing_a_message(
        self,
        code: str,
        rows: Integers,
        place_of: Callable[[int], Place],
        values: NDArray[np.floating] | None = None,
        level: Level | None = None,
    ) -> Iterator[int]:
        """Yield the positions of those of many findings that the caller has to `report`, and count the rest.

        A report shows only the first findings and the worst, and wording millions would take minutes. `rows`
        has the row of each finding, sorted, and `values` has the `value` that each would be reported with.
        """
        if not len(rows):
            return
        cause, is_shown = Cause(level or self.check.level_of(code), code), np.ones(len(rows), np.bool_)
        if values is None:
            self._unranked.add(code)
        if not self._review.keeps_all and self.id not in self._review.waived_checks:
            is_shown[self._tally.findings.room_from(place_of(int(rows[0])), cause) :] = False
            if values is not None:
                by_severity = np.argsort(-self.check.severity(code, values), kind="stable")
                worst_of_rows = np.sort(np.unique(rows[by_severity], return_index=True)[1])
                is_shown[by_severity[worst_of_rows[:MAX_WORST]]] = True
        yield from np.flatnonzero(is_shown).tolist()
        self._count_by_file(cause, rows[~is_shown], rows[is_shown], place_of)

    def _count_by_file(
        self, cause: Cause, rows: Integers, counted_rows: Integers, place_of: Callable[[int], Place]
    ) -> None:
        while len(rows):
            file = place_of(int(rows[0])).file
            stop = bisect_right(rows, False, key=lambda row: place_of(int(row)).file != file)
            self._tally.findings.count(cause, file, stop, len(np.setdiff1d(rows[:stop], counted_rows)))
            rows = rows[stop:]

    def skip(self, why: WhyNotRun) -> None:
        """Say why the check does not apply to some or all of the data, with `skipped` or `lacking`."""
        self._tally.skip(why)

    def cannot_run(self, cause: str, origin: str = "", place: Place | None = None) -> None:
        """Record that the job, and not the data, is at fault. The check is then `not_run`, with exit code 2.

        Each cause is reported once, with the first line of code (`origin`) and row at which it showed.
        """
        self._tally.add_problem(Problem(cause, origin, place))

    def measure(self, name: str, value: Any) -> None:
        """Put a measurement beside the verdict. It must be made of the types that JSON has."""
        self._tally.measurements[name] = value

    def note(self, sentence: str) -> None:
        self._tally.notes.append(sentence)

    def explain_widespread(self, code: str, hint: str) -> None:
        """Give the likely cause of a warning, for the error that is made if most rows have it."""
        self._tally.widespread_hints[code] = hint

    @property
    def has_stopped(self) -> bool:
        return bool(self._tally.problems)

    @property
    def traces_gaps(self) -> bool:
        """Whether each unexamined unit needs its own `blame`. If not, they can be counted all at once."""
        return self._review.traces_gaps

    def is_waived(self, fault: FindingKey) -> bool:
        return self._waiver_of(fault) is not None

    def _waiver_of(self, fault: FindingKey, message: str = "") -> WaiverScope | None:
        return self._reviewer.waiver_of(self._with_own_columns(fault), message)

    def _with_own_columns(self, fault: FindingKey) -> FindingKey:
        is_about_columns = self.check.columns and fault.check == self.id
        return fault._replace(columns=self.check.columns) if is_about_columns else fault

    def _pack(self) -> None:
        if self._unpacked:
            self._tally.packed.append(pack(self.id, self._unpacked))
            self._unpacked = []

    def finished(self) -> Tally:
        """Return what was recorded, small enough to be sent to another process. This is for the engine."""
        self._pack()
        self._tally.findings.trim()
        return self._tally
