"""Compare the candidate's findings with the baseline's: which are new, which are fixed, and which both have.

An error is the same on both sides only if its digest is, as for a waiver. A warning follows its row, even if
the row's key or values were corrected.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.context import WaiverScope
from checks.engine.finding_log import FindingLog, findings_in
from checks.engine.results import Finding
from checks.engine.signatures import Signatures, signatures
from checks.gating.rows import UNMATCHED, pair_up
from checks.reports.outcome import FindingChanges
from schemas.validation.columns import Integers, Mask

EXAMPLES = 10
CHECK, CONFIG, LEVEL, ROW = map(pc.field, ("check", "config", "level", "row"))
IS_COMPARABLE = ~(
    pc.ends_with(CHECK, ".counts")
    | pc.starts_with(CHECK, "revision.")
    | CHECK.isin(["files.checksum", "files.content", "files.mirror"])
)
"""Selects the findings that both revisions could have.

The candidate's card file, digests and mirrors do not describe the baseline, so their checks are left out.
"""
BY_CONTENT = ("check", "code", "key", "conformer", "digest")


class FindingSet(NamedTuple):
    """A filtered view of a log of findings. It holds only their signatures in memory, never the findings."""

    log: FindingLog
    where: pc.Expression

    def narrowed(self, where: pc.Expression) -> "FindingSet":
        return FindingSet(self.log, self.where & where)

    def size(self) -> int:
        return sum(map(len, self.log.tables(self.where)))

    def rows(self) -> Integers:
        """Return the row of each finding. All of them must have one."""
        columns = (table["row"].to_numpy() for table in self.log.tables(self.where))
        return np.concatenate([np.zeros(0, np.int64), *columns])

    def are_waived(self) -> Mask:
        columns = (table["waiver"].is_valid().to_numpy() for table in self.log.tables(self.where))
        return np.concatenate([np.zeros(0, np.bool_), *columns])

    def signatures(self, *columns: str) -> Signatures:
        """Return a signature of these columns for each finding. `name` is its key, or else its file."""
        found = [np.zeros(0, np.uint64)]
        for table in self.log.tables(self.where):
            table = table.append_column("name", pc.coalesce(table["key"], table["file"]))
            texts = (table[name].cast(pa.string()).combine_chunks() for name in columns)
            found.append(signatures(pc.binary_join_element_wise(*texts, "\0", null_handling="replace")))
        return np.concatenate(found)

    def marked(self, marks: Mask) -> Iterator[tuple[str, Finding]]:
        start = 0
        for table in self.log.tables(self.where) if marks.any() else ():
            yield from findings_in(table.filter(marks[start : start + len(table)]))
            start += len(table)


def comparable(log: FindingLog, config: str) -> FindingSet:
    return FindingSet(log, IS_COMPARABLE & CONFIG.isin([config]))


def of_rows(log: FindingLog, config: str, level: str) -> FindingSet:
    """Select the findings of this level that a config's own checks have about its rows."""
    return FindingSet(log, pc.starts_with(CHECK, f"{config}.") & LEVEL.isin([level]) & ROW.is_valid())


def in_rows(kinds: Signatures, rows: Integers) -> Signatures:
    """Mix each finding's row into its signature, so that equal findings in two rows differ."""
    return kinds + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def shared_errors(ours: FindingLog, theirs: FindingLog, config: str) -> Iterator[WaiverScope]:
    """Yield a waiver for each error in the config's rows that the baseline has too."""
    new, old = of_rows(ours, config, "error"), of_rows(theirs, config, "error")
    is_shared = pair_up(new.signatures(*BY_CONTENT), old.signatures(*BY_CONTENT)) != UNMATCHED
    for check, found in new.marked(is_shared & ~new.are_waived()):
        yield WaiverScope(check, found.code, found.key, None, found.conformer, found.digest)


def new_and_fixed(
    ours: FindingLog, theirs: FindingLog, config: str, match: Integers | None
) -> tuple[FindingChanges, FindingChanges]:
    """Compare the findings of a config that was audited on both sides.

    `match` gives each row's counterpart in the baseline. Without it, rows are recognised by their keys.
    """
    is_error = LEVEL.isin(["error"])
    follows_its_row = ~is_error & ROW.is_valid() & pc.scalar(match is not None)
    new, fixed = FindingChanges(), FindingChanges()
    for where in (is_error, follows_its_row, ~is_error & ~follows_its_row):
        candidate, baseline = (comparable(log, config).narrowed(where) for log in (ours, theirs))
        if where is is_error:
            own, other = (side.signatures(*BY_CONTENT) for side in (candidate, baseline))
        elif where is follows_its_row and match is not None:
            own = in_rows(candidate.signatures("check", "code", "conformer"), match[candidate.rows()])
            other = in_rows(baseline.signatures("check", "code", "conformer"), baseline.rows())
        else:
            own, other = (
                side.signatures("check", "code", "name", "conformer") for side in (candidate, baseline)
            )
        new = added_up(new, _only_in(candidate, own, other, are_errors=where is is_error))
        fixed = added_up(fixed, _only_in(baseline, other, own, are_errors=where is is_error))
    return new, fixed


def _only_in(side: FindingSet, own: Signatures, other: Signatures, *, are_errors: bool) -> FindingChanges:
    alone = pair_up(own, other) == UNMATCHED
    examples = side.marked(alone & (np.cumsum(alone) <= EXAMPLES))
    errors = int((alone & ~side.are_waived()).sum()) if are_errors else 0
    return FindingChanges(int(alone.sum()), tuple(f"{check}: {found}" for check, found in examples), errors)


def added_up(first: FindingChanges, second: FindingChanges) -> FindingChanges:
    examples = (*first.examples, *second.examples)[:EXAMPLES]
    return FindingChanges(first.count + second.count, examples, first.errors + second.errors)
