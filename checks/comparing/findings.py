"""Sets of findings in the log of an audit, and the errors that two revisions share.

An error is the same on both sides only if its digest is, as for a waiver.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.comparing.rows import UNMATCHED, pair_up
from checks.engine.finding_log import FindingLog, findings_in
from checks.engine.results import Finding
from checks.engine.review import WaiverScope
from checks.engine.signatures import signatures
from checks.engine.spill import packed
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
IS_OF_FILES, IS_ERROR = pc.starts_with(CHECK, "files."), LEVEL.isin(["error"])
BY_CODE = ("check", "code")
BY_CONTENT = (*BY_CODE, "key", "conformer", "digest")


class FindingSet:
    """Some of a log's findings. They are read many times, so they are copied to a log of their own."""

    def __init__(self, log: FindingLog, where: pc.Expression) -> None:
        self.log = FindingLog()
        for table in log.tables(where):
            self.log.append(packed(table, "zstd"))

    def size(self) -> int:
        return sum(map(len, self.log))

    def numbers(self, column: str) -> Integers:
        """Return the `row` or the `conformer` of each finding, or UNMATCHED where it has none."""
        columns = (table[column].fill_null(UNMATCHED).to_numpy() for table in self.log)
        return np.concatenate([np.zeros(0, np.int64), *columns])

    def are_of_files(self) -> Mask:
        """Return a mask of the findings of the checks named `files.*`."""
        columns = (pc.starts_with(table["check"], "files.").to_numpy() for table in self.log)
        return np.concatenate([np.zeros(0, np.bool_), *columns])

    def are_waived(self) -> Mask:
        columns = (table["waiver"].is_valid().to_numpy() for table in self.log)
        return np.concatenate([np.zeros(0, np.bool_), *columns])

    def signatures(self, *columns: str) -> Signatures:
        """Return a signature of these columns for each finding."""
        found = [np.zeros(0, np.uint64)]
        for table in self.log:
            texts = (table[name].cast(pa.string()).combine_chunks() for name in columns)
            found.append(signatures(pc.binary_join_element_wise(*texts, "\0", null_handling="replace")))
        return np.concatenate(found)

    def marked(self, marks: Mask) -> Iterator[tuple[str, Finding]]:
        start = 0
        for table in self.log if marks.any() else ():
            yield from findings_in(table.filter(marks[start : start + len(table)]))
            start += len(table)


def comparable(config: str | None) -> pc.Expression:
    """Select the comparable findings about a config or, for None, about the rest of the release."""
    return IS_COMPARABLE & (CONFIG.isin([config]) if config else CONFIG.is_null())


def shared_errors(ours: FindingLog, theirs: FindingLog, config: str) -> Iterator[WaiverScope]:
    """Yield a waiver for each error in the config's rows that the baseline has too."""
    of_rows = pc.starts_with(CHECK, f"{config}.") & IS_ERROR & ROW.is_valid()
    new, old = FindingSet(ours, of_rows), FindingSet(theirs, of_rows)
    is_shared = pair_up(new.signatures(*BY_CONTENT), old.signatures(*BY_CONTENT)) != UNMATCHED
    for check, found in new.marked(is_shared & ~new.are_waived()):
        yield WaiverScope(check, found.code, found.key, None, found.conformer, found.digest)


class Unpaired(NamedTuple):
    """The findings of one sort that only one of the revisions has."""

    among: FindingSet
    marks: Mask
    are_errors: bool


def unpaired_errors(new: FindingSet, old: FindingSet) -> tuple[Mask, Mask]:
    """Return which errors of each side have no partner on the other."""
    pairs, is_fixed = (
        pair_up(new.signatures(*BY_CONTENT), old.signatures(*BY_CONTENT)),
        np.ones(old.size(), np.bool_),
    )
    is_fixed[pairs[pairs != UNMATCHED]] = False
    return pairs == UNMATCHED, is_fixed
