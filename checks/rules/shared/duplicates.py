"""`<config>.duplicates`: no row repeats the conformers of another row under a second key."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.engine.spill import SpilledTables, packed
from molblocks.blocks import Signatures
from molblocks.ensembles import NONE
from schemas.loading.rows import Place, Rows, Span
from schemas.models import model_for
from schemas.validation.columns import Integers, Mask

ROWS_AT_A_TIME = 4_000_000
"""More rows than this are compared in several rounds, each of which takes a share of the signatures."""
NOT_JUDGED = 0
SIGNATURE = "check_signature"


class _Origin(NamedTuple):
    """A range of rows in one file of a part. `Part.file` finds the file from `file`."""

    file: str
    start: int
    stop: int


@dataclass
class Structures(Totals):
    batches: list[tuple[list[_Origin], bytes]] = field(default_factory=list)
    """The origins of each batch, and a packed table with the key and a signature of each of its rows."""


def duplicates_check(kind: str) -> Check[Structures]:
    return Check(
        f"{kind}.duplicates",
        claim="No row has the atoms and coordinates of another.",
        unit="rows",
        warnings={"same-structure": "A join or a cache gave one molecule's conformers to several keys."},
        widespread=("same-structure",),
        totals=Structures,
        judged_at_end=True,
        batch_step=gather_signatures,
        end_step=check_rows_differ,
    )


def gather_signatures(batch: Batch, out: Recorder[Structures], **further_columns: pa.Array) -> None:
    batch.count_rows(out)
    judged = batch.typical != NONE
    # Single atoms are not compared, because valid ones of different rows all lie at the origin.
    is_lone_atom = np.diff(batch.blocks.molecules.atom_start) == 1
    judged[batch.owners[~batch.usable | is_lone_atom]] = False
    out.count_at_risk(np.count_nonzero(judged))
    columns = {name: batch.rows.table[name] for name in batch.traits.key} | further_columns
    columns[SIGNATURE] = np.where(judged, batch.row_signatures, NOT_JUDGED)
    origins = [_Origin(span.file.name, span.start, span.stop) for span in batch.rows.spans]
    out.totals.batches.append((origins, packed(pa.table(columns))))


class GatheredRows:
    """The rows that all tasks have gathered, numbered in order from 0."""

    def __init__(self, gathered: Gathered[Structures]) -> None:
        tables, spans = SpilledTables(), list[tuple[Span, ...]]()
        for part, structures in gathered.by_part():
            for origins, table in structures.batches:
                spans.append(tuple(Span(part.file(number), start, stop) for number, start, stop in origins))
                tables.append(table)

        @lru_cache(maxsize=8)
        def rows_of(batch: int) -> Rows:
            file = spans[batch][0].file
            return Rows(tables[batch], model_for(file.config, file.shape), spans[batch])

        self.tables, self._rows_of = tables, rows_of
        self.starts = np.cumsum([0, *(sum(span.rows for span in batch) for batch in spans)])

    def place(self, row: int) -> Place:
        batch = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self._rows_of(batch).place(int(row - self.starts[batch]))

    def name(self, row: int) -> str:
        place = self.place(row)
        return f"{place.name} ({place.key:.120})" if place.key else place.name

    def repeats(self, column: str) -> Iterator[tuple[Integers, Integers]]:
        """Yield, a batch at a time, the rows whose signature in this column is that of an earlier row.

        Each batch comes with those earlier rows.
        """
        return _repeats(self.tables, self.starts, column) if self.tables else iter(())


def check_rows_differ(gathered: Gathered[Structures], out: Recorder) -> None:
    report_repeats(GatheredRows(gathered), out)


def report_repeats(gathered: GatheredRows, out: Recorder) -> Mask:
    """Report the rows that repeat an earlier one, and return a mask of them."""
    copies_so_far = np.zeros(gathered.starts[-1], np.int32)
    is_repeat = np.zeros(gathered.starts[-1], np.bool_)
    for repeats, originals in gathered.repeats(SIGNATURE):
        is_repeat[repeats] = True
        for at in out.needing_a_message("same-structure", repeats, gathered.place):
            copies_so_far[originals[at]] += 1
            message = f"it has the atoms and coordinates of {gathered.name(originals[at])}"
            out.report(
                "same-structure", message, gathered.place(repeats[at]), extent=copies_so_far[originals[at]]
            )
    return is_repeat


def _repeats(tables: SpilledTables, starts: Integers, column: str) -> Iterator[tuple[Integers, Integers]]:
    rounds = 1 + int(starts[-1]) // ROWS_AT_A_TIME

    def share_of(batch: int, this_round: int) -> tuple[Integers, Signatures]:
        signatures = tables[batch][column].to_numpy()
        rows = np.flatnonzero((signatures != NOT_JUDGED) & (signatures % rounds == this_round))
        return rows, signatures[rows]

    for this_round in range(rounds):
        seen, positions, total = [], [], 0
        for batch in range(len(tables)):
            rows, signatures = share_of(batch, this_round)
            distinct, first = np.unique(signatures, return_index=True)
            seen.append(distinct)
            positions.append(starts[batch] + rows[first])
            total += len(rows)
        distinct, first = np.unique(np.concatenate(seen), return_index=True)
        first_positions = np.concatenate(positions)[first]
        for batch in range(len(tables)) if len(distinct) < total else ():
            rows, signatures = share_of(batch, this_round)
            originals = first_positions[np.searchsorted(distinct, signatures)]
            is_repeat = originals != starts[batch] + rows
            yield starts[batch] + rows[is_repeat], originals[is_repeat]
