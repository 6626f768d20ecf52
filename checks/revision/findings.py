"""The candidate's findings against the baseline's: those that are new, fixed, or in both."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.finding_log import FindingLog, findings_in
from checks.engine.report import Finding, FindingChanges
from checks.fingerprints import Signatures, signatures
from checks.revision.matching import UNMATCHED, pair_up
from schemas.validation.columns import Integers, Mask

EXAMPLES = 10
CHECK, CODE, CONFIG, ROW = map(pc.field, ("check", "code", "config", "row"))
IS_COMPARABLE = ~(
    pc.ends_with(CHECK, ".counts")
    | pc.starts_with(CHECK, "revision.")
    | CHECK.isin(["files.checksum", "files.mirror"])
)
"""The candidate's card, digests and mirrors do not describe the baseline."""


class Selection(NamedTuple):
    """Some of a log's findings. Only their signatures are ever all in memory."""

    log: FindingLog
    where: pc.Expression

    def integers(self, name: str) -> Integers:
        return np.concatenate(
            [np.zeros(0, np.int64), *(table[name].to_numpy() for table in self.log.tables(self.where))]
        )

    def signatures(self, *columns: str) -> Signatures:
        found = [np.zeros(0, np.uint64)]
        for table in self.log.tables(self.where):
            # By key where there is one, so that a finding stays the same when its row moves.
            table = table.append_column("name", pc.coalesce(table["key"], table["file"]))
            texts = (table[name].cast(pa.string()).combine_chunks() for name in columns)
            found.append(signatures(pc.binary_join_element_wise(*texts, "\0", null_handling="replace")))
        return np.concatenate(found)

    def marked(self, marks: Mask) -> Iterator[tuple[str, Finding]]:
        done = 0
        for table in self.log.tables(self.where) if marks.any() else ():
            yield from findings_in(table.filter(marks[done : (done := done + len(table))]))


def of_rows(log: FindingLog, config: str, level: str) -> Selection:
    """The findings of a config's own checks about its rows."""
    return Selection(log, pc.starts_with(CHECK, f"{config}.") & (pc.field("level") == level) & ROW.is_valid())


def in_rows(kinds: Signatures, rows: Integers) -> Signatures:
    """Signatures that also tell the rows apart."""
    return kinds + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def errors_of_both(
    ours: FindingLog, theirs: FindingLog, config: str, match: Integers
) -> Iterable[tuple[str, Finding]]:
    """`match` has each unchanged row's counterpart in the baseline, and UNMATCHED for the others."""
    new, old = of_rows(ours, config, "error"), of_rows(theirs, config, "error")
    rows, identity = match[new.integers("row")], ("check", "code", "conformer")
    pairs = pair_up(
        in_rows(new.signatures(*identity), rows), in_rows(old.signatures(*identity), old.integers("row"))
    )
    return new.marked((pairs != UNMATCHED) & (rows != UNMATCHED))


def new_and_fixed(
    ours: FindingLog, theirs: FindingLog, configs: Collection[str]
) -> tuple[FindingChanges, FindingChanges]:
    """Among the comparable findings of the configs that were audited on both sides."""
    where = IS_COMPARABLE & CONFIG.isin(pa.array(configs, pa.string()))
    sides = Selection(ours, where), Selection(theirs, where)
    new, old = (side.signatures("check", "code", "config", "name", "conformer") for side in sides)

    def only_in(side: Selection, own: Signatures, other: Signatures) -> FindingChanges:
        alone = pair_up(own, other) == UNMATCHED
        examples = side.marked(alone & (np.cumsum(alone) <= EXAMPLES))
        return FindingChanges(int(alone.sum()), tuple(f"{check}: {finding}" for check, finding in examples))

    return only_in(sides[0], new, old), only_in(sides[1], old, new)


def count_comparable(log: FindingLog, configs: Collection[str]) -> int:
    return sum(map(len, log.tables(IS_COMPARABLE & CONFIG.isin(pa.array(configs, pa.string())))))
