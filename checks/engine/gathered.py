"""The input of a check's last step: what its batches gave, and what the run has taken from the files."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.part import Part
from checks.engine.recorder import TotalsT
from checks.engine.spill import SpilledBytes
from checks.engine.tally import Tally
from schemas.loading.parts import Index


@dataclass
class PartTotals:
    """The totals of every check in every part. They wait on disk, since some hold a value for each row."""

    _pickled: SpilledBytes = field(default_factory=SpilledBytes)
    _numbers: dict[str, list[tuple[Part, int]]] = field(default_factory=dict)

    def keep(self, check_id: str, part: Part, pickled: bytes) -> None:
        self._numbers.setdefault(check_id, []).append((part, len(self._pickled)))
        self._pickled.append(pickled)

    def of(self, check_id: str) -> Iterator[tuple[Part, bytes]]:
        return ((part, self._pickled.read(number)) for part, number in self._numbers.get(check_id, ()))


@dataclass
class Gathered(Generic[TotalsT]):
    """A last step never opens a data file, because the file may have been deleted by then."""

    context: Context
    identity: Identity
    tallies: Mapping[str, Tally]
    """What each check has recorded so far, by id. A step must not change these."""
    _check_id: str
    _new_totals: Callable[[], TotalsT]
    _part_totals: PartTotals

    def by_part(self) -> Iterator[tuple[Part, TotalsT]]:
        """Yield the totals of each part in row order. Pass a place from them through `Part.locate`."""
        return ((part, pickle.loads(pickled)) for part, pickled in self._part_totals.of(self._check_id))

    @cached_property
    def totals(self) -> TotalsT:
        """The sum of the totals of all parts."""
        totals = self._new_totals()
        for _, of_part in self.by_part():
            totals.add(of_part)
        return totals

    def by_file(self) -> dict[str, TotalsT]:
        """Return the sum of the totals in each file of a release, by the file's name."""
        sums: dict[str, TotalsT] = {}
        for part, of_part in self.by_part():
            sums.setdefault(part.spans[0].file.name, self._new_totals()).add(of_part)
        return sums

    @property
    def is_whole(self) -> bool:
        """Whether the check has left nothing unexamined so far."""
        return not self.tallies[self._check_id].unexamined

    def index(self, config: str) -> Index:
        """Return the small columns of all rows of a config. List the config in the check's `needs`."""
        return self.identity.extracts.index(self.context.source.configs[config])
