"""Compare the candidate's findings with the baseline's: which are new, which are fixed, and which both have.

An error is the same on both sides only if its digest is, as for a waiver. A warning follows its row, even if
the row's key or values were corrected.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.comparing.rows import UNMATCHED, pair_up
from checks.engine.finding_log import FindingLog, findings_in
from checks.engine.results import Finding
from checks.engine.review import WaiverScope
from checks.engine.signatures import signatures
from molblocks.blocks import Signatures
from schemas.validation.columns import Integers, Mask

CHECK, CONFIG, LEVEL, ROW = map(pc.field, ("check", "config", "level", "row"))
IS_COMPARABLE = ~(
    pc.ends_with(CHECK, ".counts")
    | pc.starts_with(CHECK, "revision.")
    | CHECK.isin(["files.checksum", "files.content", "files.mirror"])
)
"""Selects the findings that both revisions could have.

The candidate's card file, digests and mirrors do not describe the baseline, so their checks are left out.
"""
IS_OF_FILES = pc.starts_with(CHECK, "files.")
BY_CODE = ("check", "code")
BY_PLACE, BY_CONTENT = (*BY_CODE, "key", "conformer"), (*BY_CODE, "key", "conformer", "digest")
Round = tuple[Signatures, Signatures, Mask | bool]
"""One attempt to pair findings: the signatures of both sides, and which of the candidate's take part."""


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
        """Return a signature of these columns for each finding."""
        found = [np.zeros(0, np.uint64)]
        for table in self.log.tables(self.where):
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


def in_rows(kinds: Signatures, rows: Integers) -> Signatures:
    """Mix each finding's row into its signature, so that equal findings in two rows differ."""
    return kinds + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def shared_errors(ours: FindingLog, theirs: FindingLog, config: str) -> Iterator[WaiverScope]:
    """Yield a waiver for each error in the config's rows that the baseline has too."""
    of_rows = pc.starts_with(CHECK, f"{config}.") & LEVEL.isin(["error"]) & ROW.is_valid()
    new, old = FindingSet(ours, of_rows), FindingSet(theirs, of_rows)
    is_shared = pair_up(new.signatures(*BY_CONTENT), old.signatures(*BY_CONTENT)) != UNMATCHED
    for check, found in new.marked(is_shared & ~new.are_waived()):
        yield WaiverScope(check, found.code, found.key, None, found.conformer, found.digest)


class Unpaired(NamedTuple):
    """The findings of one sort that only one of the revisions has."""

    among: FindingSet
    marks: Mask
    are_errors: bool


def new_and_fixed(
    ours: FindingLog, theirs: FindingLog, config: str, match: Integers | None, renumbered: Sequence[int]
) -> Iterator[tuple[Unpaired, Unpaired]]:
    """Yield the new and the fixed findings of a config: errors, warnings about a row, and other warnings.

    `match` gives each row's counterpart in the baseline. Without it, rows are recognised by their keys. The
    conformers of the `renumbered` rows have other numbers than in the baseline.
    """
    is_error = LEVEL.isin(["error"])
    for where, identity in (
        (is_error, BY_CONTENT),
        (~is_error & ROW.is_valid(), BY_PLACE),
        (~is_error & ROW.is_null() & IS_OF_FILES, BY_CONTENT),
        (~is_error & ROW.is_null() & ~IS_OF_FILES, BY_CODE),
    ):
        new, old = (comparable(log, config).narrowed(where) for log in (ours, theirs))
        rounds: Iterable[Round]
        if identity is BY_PLACE and match is not None:
            rounds = _rounds_by_row(new, old, match, renumbered)
        else:
            rounds = [(new.signatures(*identity), old.signatures(*identity), True)]
        is_new, is_fixed = _pair_off(new.are_waived(), old.size(), rounds)
        yield Unpaired(new, is_new, where is is_error), Unpaired(old, is_fixed, where is is_error)


def _rounds_by_row(
    new: FindingSet, old: FindingSet, match: Integers, renumbered: Sequence[int]
) -> Iterator[Round]:
    """Look for a warning at the same conformer first, and then anywhere in a row that was renumbered."""
    rows, old_rows = new.rows(), old.rows()
    for identity, among in (((*BY_CODE, "conformer"), True), (BY_CODE, np.isin(rows, renumbered))):
        yield (
            in_rows(new.signatures(*identity), match[rows]),
            in_rows(old.signatures(*identity), old_rows),
            among,
        )


def _pair_off(is_waived: Mask, old_count: int, rounds: Iterable[Round]) -> tuple[Mask, Mask]:
    """Return which findings of each side find no partner in any round. Waived ones are served last."""
    is_new, is_fixed = np.ones(len(is_waived), np.bool_), np.ones(old_count, np.bool_)
    for is_served, (new, old, among) in product((~is_waived, is_waived), rounds):
        own, other = np.flatnonzero(is_new & is_served & among), np.flatnonzero(is_fixed)
        pairs = pair_up(new[own], old[other])
        is_new[own[pairs != UNMATCHED]] = is_fixed[other[pairs[pairs != UNMATCHED]]] = False
    return is_new, is_fixed
