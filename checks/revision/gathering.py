"""Gather signatures of rows and conformers during an audit, so that a gate need not read them again."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder, Totals
from checks.engine.spill import SpilledBytes
from checks.revision.signatures import NULL, Signatures, fold, signatures
from molblocks.shapes import NUMBERS, describe_shapes
from schemas.digests import Digests
from schemas.validation.columns import Integers

Records = NDArray[Any]
RECORD = np.dtype([("exact", np.uint64), ("atoms", np.uint32), ("shape", np.float32, NUMBERS)])
"""The record of one conformer.

`exact` is a signature of its atoms, bonds and coordinates, `atoms` is one of its heavy atoms alone, and
`shape` has numbers that do not change when it is turned or shifted.
"""
CHUNK = 1 << 16


class RowSignatures(NamedTuple):
    """The signatures of consecutive rows. Each array has a value for every row."""

    cells: dict[str, Signatures]
    """The signature of each stored column's cell, as the row digest encodes it.

    In a file that both revisions share, the arrays are empty. Once joined, those rows have 0.
    """
    coordinates: Signatures
    lengths: Integers
    """Each row's number of conformers, or of energies."""


class RowStore:
    """The signatures of a config's rows. They wait on disk until both revisions have been audited."""

    def __init__(self) -> None:
        self._runs = SpilledBytes()
        self._columns: dict[str, None] = {}
        self.size = 0

    def append(self, run: RowSignatures) -> None:
        self._runs.append(pickle.dumps(run))
        self._columns |= dict.fromkeys(run.cells)
        self.size += len(run.lengths)

    def joined(self) -> RowSignatures:
        """Return the signatures of all rows. A column that only some files have is null in the others."""
        # Zeros take no memory until they are written, and those of shared files mostly never are.
        cells = {name: np.zeros(self.size, np.uint64) for name in self._columns}
        coordinates, lengths = np.zeros(self.size, np.uint64), np.zeros(self.size, np.int64)
        start = 0
        for number in range(len(self._runs)):
            run: RowSignatures = pickle.loads(self._runs.read(number))
            rows = slice(start, start + len(run.lengths))
            coordinates[rows], lengths[rows] = run.coordinates, run.lengths
            for name, column in cells.items():
                if name not in run.cells:
                    column[rows] = NULL
                elif len(run.cells[name]):
                    column[rows] = run.cells[name]
            start = rows.stop
        return RowSignatures(cells, coordinates, lengths)


class ConformerStore:
    """The records of a config's conformers, in flat order. They wait on disk, since `rotation` has 360 MB."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, and goes with the store)
        self.size = 0

    def __del__(self) -> None:
        self._file.close()

    def append(self, records: Records) -> None:
        self._file.seek(self.size * RECORD.itemsize)
        self._file.write(records.tobytes())
        self._file.flush()
        self.size += len(records)

    def take(self, indices: slice | Integers) -> Records:
        """Return these records. The file is mapped anew each time, so that its pages do not stay in
        memory.
        """
        return (
            np.array(np.memmap(self._file, RECORD, "r", shape=self.size)[indices])
            if self.size
            else np.zeros(0, RECORD)
        )

    def chunks(self) -> Iterator[tuple[int, Records]]:
        return ((start, self.take(slice(start, start + CHUNK))) for start in range(0, self.size, CHUNK))


@dataclass
class Gathered(Totals):
    batches: list[tuple[str, RowSignatures, Records]] = field(default_factory=list)
    """A task appends each batch here. Merging the tasks moves the batches into `rows` and `conformers`."""
    rows: dict[str, RowStore] = field(default_factory=dict)
    conformers: dict[str, ConformerStore] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        for config, rows, records in other.batches:
            if config not in self.rows:
                self.rows[config], self.conformers[config] = RowStore(), ConformerStore()
            self.rows[config].append(rows)
            self.conformers[config].append(records)


GATHERING = Check(
    "revision.gathering",
    claim="Rows can be told apart.",
    unit="rows",
    totals=Gathered,
    is_listed=False,
)


@GATHERING.on_batch
def gather_signatures(batch: Batch, out: Recorder[Gathered]) -> None:
    file = batch.rows.spans[0].file
    if file.name in batch.context.shared_files and file.schema:
        # Hashing the text is most of this step's cost, and the baseline has the very same rows.
        cells = dict.fromkeys(sorted(file.schema.names), np.zeros(0, np.uint64))
    else:
        cells = cell_signatures(batch.rows.digests)
    coordinates, records = np.zeros(len(batch.rows), np.uint64), np.zeros(0, RECORD)
    if batch.traits.mol_blocks:
        coordinates, records = fold(batch.geometry_signatures, batch.starts), _conformer_records(batch)
    out.totals.batches.append(
        (batch.rows.config, RowSignatures(cells, coordinates, np.diff(batch.starts)), records)
    )


def cell_signatures(batches: Sequence[Digests]) -> dict[str, Signatures]:
    """Return the signature of every cell in these batches of one file, by column."""
    return {
        name: np.concatenate([signatures(one.cells[name]) for one in batches]) for name in batches[0].cells
    }


def _conformer_records(batch: Batch) -> Records:
    records, is_faulty = np.zeros(len(batch.blocks), RECORD), ~batch.blocks.ok
    records["exact"] = batch.geometry_signatures + batch.blocks.chemistry
    if is_faulty.any():  # A block that could not be parsed is identified by its text.
        texts = batch.rows.lists(batch.traits.items).values.filter(is_faulty).cast(pa.binary())
        records["exact"][is_faulty] = signatures(pc.replace_substring(texts, "\r\n", "\n"))
    records["atoms"] = batch.signature.heavy_atoms >> 32
    records["shape"] = describe_shapes(batch.blocks.molecules)
    return records
