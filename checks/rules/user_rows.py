"""Run a user's function on each row of a batch."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from rdkit import Chem

from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from molblocks.slow_grammar import read_for_queries

MAX_MESSAGE_LENGTH = 1000


class _FaultyBlocks(BaseException):
    """The row has a faulty MolBlock. This is no `Exception`, so that a user's handler cannot swallow it."""


class Row(Mapping[str, Any]):
    """A row's values by column name."""

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index

    def __getitem__(self, column: str) -> Any:
        if column not in self._batch.rows.model.types():
            raise KeyError(
                f"{column} (the columns are {', '.join(self)}; more are declared in the card file)"
            )
        return self._batch.rows.value(column, self._index)

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch.rows.model.types())

    def __len__(self) -> int:
        return len(self._batch.rows.model.types())

    @cached_property
    def mols(self) -> list[Chem.Mol]:
        """The row's conformers as RDKit molecules, with hydrogens as stored, and rings and aromaticity
        perceived.
        """
        batch = self._batch
        if not batch.traits.mol_blocks:
            raise AttributeError(f"the rows of {batch.traits.name} hold no molecules")
        blocks = batch.usable_blocks(self._index)
        if not blocks or len(blocks) < batch.starts[self._index + 1] - batch.starts[self._index]:
            raise _FaultyBlocks
        return [read_for_queries(batch.blocks.text(block)) for block in blocks]


RowTest = Callable[[Row], str | None]


def last_line(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()[:MAX_MESSAGE_LENGTH]


@dataclass(frozen=True)
class RowTestStep:
    test: RowTest

    def __call__(self, batch: Batch, out: Recorder) -> None:
        faulty, done = np.zeros(len(batch.rows), np.bool_), 0
        while done < len(batch.rows) and not out.problems:
            try:
                self._test_row(batch, out, done)
            except _FaultyBlocks:
                faulty[done] = True
            except (Exception, SystemExit) as error:  # noqa: BLE001  (the user's code may raise anything)
                frame, place = traceback.extract_tb(error.__traceback__)[:3][-1], batch.rows.place(done)
                where = f" ({frame.filename}, line {frame.lineno}, at {place.config} {place.name})"
                out.cannot_run(f"{out.id} raised {last_line(error)}", where)
                break
            done += 1
        out.count_unexamined(len(batch.rows) - done, "the check stopped there")
        if faulty.any():
            empty = faulty & (np.diff(batch.starts) == 0) & batch.rows.present(batch.traits.items)
            out.count_unexamined(np.count_nonzero(empty), "some rows have no conformer")
            batch.count_rows(out, faulty & ~empty)

    def _test_row(self, batch: Batch, out: Recorder, index: int) -> None:
        message: object = self.test(Row(batch, index))
        if not isinstance(message, str | None):
            # A boolean is refused, because True could mean either "fine" or "faulty".
            raise TypeError(f"it returned {message!r:.60}, not a message or None")
        out.count_examined(1)
        if message:
            blocks = batch.usable_blocks(index) if batch.traits.mol_blocks else []
            depict = partial(batch.depiction, blocks[0]) if blocks else None
            out.report("breach", message[:MAX_MESSAGE_LENGTH], batch.rows.place(index), depict=depict)
