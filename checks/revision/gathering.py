"""What a comparison of two revisions needs of the MolBlocks, gathered while each is audited."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder, Totals
from checks.fingerprints import Signatures, fold, signatures
from molblocks.shapes import NUMBERS, describe_shapes
from schemas.validation.columns import Integers

Records = NDArray[Any]
RECORD = np.dtype([("exact", np.uint64), ("atoms", np.uint32), ("shape", np.float32, NUMBERS)])
"""Of one conformer: a signature of its atoms, bonds and coordinates; one of its heavy atoms; its shape."""
CHUNK = 1 << 16


class RowSignatures(NamedTuple):
    """Per row."""

    items: Signatures
    """Of its MolBlocks' text, or its energies."""
    coordinates: Signatures
    lengths: Integers


class ConformerStore:
    """A record for each conformer of a config, in flat order. They wait on disk: 360 MB for `rotation`."""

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
        """Mapped afresh each time, so that no page stays in memory."""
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
    """What a task fills, by config. Adding tasks up moves it into the other two."""
    rows: dict[str, list[RowSignatures]] = field(default_factory=dict)
    conformers: dict[str, ConformerStore] = field(default_factory=dict)

    def add(self, other: Self) -> None:
        for config, rows, records in other.batches:
            self.rows.setdefault(config, []).append(rows)
            if config not in self.conformers:
                self.conformers[config] = ConformerStore()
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
    rows, column = batch.rows, batch.traits.items
    items = signatures(rows.lists(column).values, any_line_end=True)
    geometries, records = items, np.zeros(0, RECORD)
    if batch.traits.mol_blocks:
        geometries, records = batch.geometry_signatures, np.zeros(len(items), RECORD)
        records["exact"] = np.where(batch.blocks.ok, geometries + batch.blocks.chemistry, items)
        records["atoms"] = batch.signature.heavy_atoms >> 32
        records["shape"] = describe_shapes(batch.blocks.molecules)
    prints = RowSignatures(
        fold(items, batch.starts) * rows.present(column),
        fold(geometries, batch.starts),
        np.diff(batch.starts),
    )
    out.totals.batches.append((rows.config, prints, records))
