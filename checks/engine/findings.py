"""The findings of one check, in bounded memory: all of them are counted, and a few are kept for reports."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from checks.engine.part import Part
from checks.engine.results import Depiction, Finding, Suspect
from schemas.loading.rows import Place
from schemas.sources.series import natural_order

MAX_FINDINGS = 100
MAX_DEPICTIONS = 8
MAX_WORST = 4
Kind = Literal["error", "warning", "waived"]
KINDS: tuple[Kind, ...] = ("error", "warning", "waived")

_file_order = lru_cache(maxsize=1024)(natural_order)


class Cause(NamedTuple):
    kind: Kind
    code: str
    suspect: Suspect | None = None

    @classmethod
    def of(cls, finding: Finding) -> "Cause":
        return cls("waived" if finding.waiver else finding.level, finding.code, finding.suspect)


CountsByFile = defaultdict[Cause, Counter[str | None]]


@dataclass
class Findings:
    configs: Sequence[str] = ()
    """The configs in the order in which their findings are shown."""
    counts: CountsByFile = field(default_factory=lambda: defaultdict(Counter))
    """The number of findings of each cause in each file."""
    rows: CountsByFile = field(default_factory=lambda: defaultdict(Counter))
    """The number of rows that those findings are in."""
    first: list[Finding] = field(default_factory=list)
    """The findings that come first in row order, for each cause."""
    worst: dict[Cause, list[tuple[float, Finding]]] = field(default_factory=dict)
    """The most severe findings of each cause, with their severities. Each is of another row."""
    _last_row: dict[Cause, object] = field(default_factory=dict)
    _rows_drawn: Counter[Cause] = field(default_factory=Counter)
    _trim_at: int = 10 * MAX_FINDINGS

    def __bool__(self) -> bool:
        return bool(self.counts)

    def total(self, kind: Kind) -> int:
        return sum(counts.total() for cause, counts in self.counts.items() if cause.kind == kind)

    def rows_with(self, cause: Cause) -> Counter[str | None]:
        """Return, for each file, the number of its rows that have a finding of this cause."""
        return self.rows.get(cause, Counter())

    def count(self, cause: Cause, file: str | None, findings: int, rows: int) -> None:
        self.counts[cause][file] += findings
        self.rows[cause][file] += rows

    def add(
        self,
        finding: Finding,
        depict: Callable[[], Depiction | None] | None = None,
        severity: float | None = None,
    ) -> None:
        """Count a finding, and keep it if it is among the first or the worst. Only those are drawn."""
        cause, row = Cause.of(finding), _row_of(finding)
        is_new_row = finding.file_row is not None and self._last_row.get(cause) != row
        self._last_row[cause] = row
        self.count(cause, finding.file, 1, is_new_row)
        if severity is not None and self._is_among_the_worst(cause, severity):
            self._keep_worst(cause, [(severity, replace(finding, depiction=depict() if depict else None))])
        self._rows_drawn[cause] += is_new_row
        if depict and is_new_row and self._rows_drawn[cause] <= MAX_DEPICTIONS:
            finding = replace(finding, depiction=depict())
        self.first.append(finding)
        if len(self.first) > self._trim_at:
            self.trim()

    def room_from(self, place: Place, cause: Cause) -> int:
        """Return how many more findings of a cause could be among the first, from this place on."""
        order = self._order(place)
        earlier = sum(Cause.of(one) == cause and self._order(one) < order for one in self.first)
        return max(0, MAX_FINDINGS - earlier)

    def trim(self) -> None:
        """Put the first findings in row order, and drop those that no report will show."""
        self.first.sort(key=lambda one: (self._order(one), -1 if one.conformer is None else one.conformer))
        seen, kept = Counter[Cause](), []
        for finding in self.first:
            seen[cause := Cause.of(finding)] += 1
            if seen[cause] <= MAX_FINDINGS:
                kept.append(finding)
        self.first, self._trim_at = kept, len(kept) + 10 * MAX_FINDINGS

    def merge(self, other: "Findings", kinds: Sequence[Kind] = KINDS) -> None:
        """Add the findings of these kinds from another task."""
        for cause in (cause for cause in other.counts if cause.kind in kinds):
            self.counts[cause].update(other.counts[cause])
            self.rows[cause].update(other.rows[cause])
            self._keep_worst(cause, other.worst.get(cause, ()))
        if other.first:
            self.first += [finding for finding in other.first if Cause.of(finding).kind in kinds]
            self.trim()

    def located(self, part: Part) -> "Findings":
        """Return the findings of a part's task, with the names of its files and its rows' numbers."""

        def placed(finding: Finding) -> Finding:
            place = part.locate(finding.place)
            return replace(finding, file=place.file, row=place.row)

        named = Findings(self.configs, first=list(map(placed, self.first)))
        for cause, counts in self.counts.items():
            for number, count in counts.items():
                named.count(cause, number and part.file(number).name, count, self.rows[cause][number])
        for cause, worst in self.worst.items():
            named.worst[cause] = [(severity, placed(finding)) for severity, finding in worst]
        return named

    def _is_among_the_worst(self, cause: Cause, severity: float) -> bool:
        worst = self.worst.get(cause, [])
        return len(worst) < MAX_WORST or severity > worst[-1][0]

    def _keep_worst(self, cause: Cause, more: Sequence[tuple[float, Finding]]) -> None:
        by_row: dict[object, tuple[float, Finding]] = {}
        for entry in sorted([*self.worst.get(cause, ()), *more], key=itemgetter(0), reverse=True):
            by_row.setdefault(_row_of(entry[1]), entry)
        self.worst[cause] = list(by_row.values())[:MAX_WORST]

    def _order(self, place: Place | Finding) -> tuple[Any, ...]:
        return (
            self.configs.index(place.config) if place.config in self.configs else -1,
            _file_order(place.file or ""),
            -1 if place.file_row is None else place.file_row,
        )


def _row_of(finding: Finding) -> object:
    return finding.file, finding.file_row, finding.key
