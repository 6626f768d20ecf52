"""Signatures of rows and conformers, by which a gate compares two revisions without reading them again.

A signature is a 64-bit hash. Unlike the digests of `schemas.digests`, it is never stored for users.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from checks.engine.batch import Batch
from checks.engine.spill import SpilledBytes, SpilledTables, packed
from molblocks.blocks import Signatures
from molblocks.shapes import NUMBERS, describe_shapes
from schemas.shape import Shape
from schemas.validation.columns import Integers

Records = NDArray[Any]
RECORD = np.dtype(
    [
        ("exact", np.uint64),
        ("atoms", np.uint32),
        ("shape", np.float32, NUMBERS),
        ("bonds", np.uint16),
        ("aligned", np.uint32),
    ]
)
"""The record of one conformer.

`exact` is a signature of its atoms, bonds and coordinates, `atoms` is one of its heavy atoms alone, and
`shape` has numbers that do not change when it is turned or shifted. `bonds` is the number of its bonds, and
`aligned` is a signature of its items in the kind's other lists, such as its `torsion_deg`.
"""
CELL = "cell:"
"""This precedes a stored column's name, to name the signatures of its cells."""


class BatchSignatures(NamedTuple):
    rows: bytes
    """A packed table with each row's `length`, its `structure` and the signatures of its cells."""
    conformers: bytes


def signatures(values: pa.Array | pa.ChunkedArray) -> Signatures:
    """Return a signature for each value of a string or binary array. That of a null is 0."""
    texts = values.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(
        (0 if text is None else xxh3_64_intdigest(text) for text in texts), np.uint64, len(texts)
    )


def signatures_of(batch: Batch, *, with_cells: bool) -> BatchSignatures:
    """Hashing the cells is most of the cost, and is needless for a file that both revisions have."""
    columns: dict[str, NDArray[Any]] = {"length": np.diff(batch.starts)}
    if with_cells:
        for name in batch.rows.digests[0].cells:
            columns[CELL + name] = signatures(
                pa.chunked_array([one.cells[name] for one in batch.rows.digests])
            )
    if not batch.traits.mol_blocks:
        return BatchSignatures(packed(pa.table(columns)), b"")
    records, is_faulty = np.zeros(len(batch.blocks), RECORD), ~batch.blocks.ok
    records["exact"] = batch.geometry_signatures + batch.blocks.chemistry
    if is_faulty.any():  # A block that could not be parsed is identified by its text.
        texts = batch.blocks.texts.filter(is_faulty).cast(pa.binary())
        records["exact"][is_faulty] = signatures(pc.replace_substring(texts, "\r\n", "\n"))
    records["atoms"] = batch.signature.heavy_atoms >> 32
    records["shape"] = describe_shapes(batch.blocks.molecules)
    records["bonds"] = np.diff(batch.blocks.molecules.bond_start)
    for name in _aligned_numbers(batch.context.card.shape, batch.rows.config):
        items = batch.rows.lists(name)
        is_aligned = items.lengths == np.diff(batch.starts)
        values = np.asarray(items.values.cast(pa.float32(), safe=False)).view(np.uint32)
        records["aligned"][is_aligned[batch.owners]] += values[is_aligned[items.owners]]
    return BatchSignatures(packed(pa.table(columns | {"structure": batch.row_signatures})), records.tobytes())


def _aligned_numbers(shape: Shape, config: str) -> list[str]:
    """Return the kind's own lists of numbers that have an item for each conformer."""
    model = shape.kind_of(config).model
    return [name for name in model.aligned_columns() if name != model.traits().items]


class ConfigSignatures:
    """The signatures of all rows of a config, in order. They wait on disk, since `rotation` has 520 MB."""

    def __init__(self) -> None:
        self._rows, self._conformers = SpilledTables(), SpilledBytes()

    def append(self, batch: BatchSignatures) -> None:
        self._rows.append(batch.rows)
        self._conformers.append(batch.conformers)

    def column(self, name: str) -> Signatures:
        """Return `length`, `structure` or a column of cells for all rows. A row that lacks it gets 0."""
        pieces = [
            table[name].to_numpy().astype(np.uint64)
            if name in table.column_names
            else np.zeros(len(table), np.uint64)
            for table in self._rows
        ]
        return np.concatenate([np.zeros(0, np.uint64), *pieces])

    @property
    def conformer_count(self) -> int:
        return len(self._conformers.records(RECORD))

    def conformers(self, indices: slice | Integers) -> Records:
        """Return the records at these places in the flat order."""
        return np.array(self._conformers.records(RECORD)[indices])
