"""Check the shape and values of embeddings, in memory or in a file that any worker can memory-map."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from rdkit.DataStructs import BitVectToBinaryText, ExplicitBitVect

from gce_eval.arrays import BFLOAT16, Array, chunks, is_fingerprint
from gce_eval.messages import bad_embeddings

Embeddings = ArrayLike | Sequence[ExplicitBitVect]
LARGEST = np.float32(1e15)  # Above this, sums of squares could overflow float32.


def is_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return len(shape) == 2 and shape[1] > 0 and (dtype.kind in "biuf" or dtype in (BFLOAT16, "V2"))


def check_header(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], rows: int | None) -> None:
    if dtype == "V2":
        remedy = "save it as np.save(path, array.astype(np.float32)), or as .safetensors"
        raise bad_embeddings("shape", f"{name} looks like bfloat16, which NumPy stores untyped; {remedy}")
    if not is_matrix(shape, dtype):
        raise bad_embeddings("shape", f"{name} is {dtype} of shape {shape}, not a 2-D array of numbers")
    if rows not in (None, shape[0]):
        raise bad_embeddings("row-count", f"{name} has {shape[0]:,} rows for {rows:,} conformers")


def check_alike(first_name: str, first: Array, name: str, rows: Array) -> None:
    """Refuse two sets of rows that differ in width, or of which only one holds fingerprints."""

    def kind(some: Array) -> str:
        width = some.shape[1]
        return f"fingerprints of up to {64 * width} bits" if is_fingerprint(some) else f"{width} columns"

    if kind(rows) != kind(first):
        raise bad_embeddings("shape", f"{name} has {kind(rows)}, but {first_name} has {kind(first)}")


def _check_finite(name: str, rows: Array, first_row: int) -> Array:
    if rows.dtype.kind == "f" and not (finite := np.abs(rows) < LARGEST).all():
        row, column = np.argwhere(~finite)[0]
        found = f"{name} holds {rows[row, column]:g} in row {first_row + row}, column {column}"
        raise bad_embeddings("not-finite", f"{found}; values must be finite and within ±{LARGEST:g}")
    return rows


def as_vectors(rows: Array) -> Array:
    """Return float32 for float32 and bfloat16 rows, and float64 for any other numbers."""
    if rows.dtype == BFLOAT16:
        return (rows["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    single = rows.dtype.kind == "f" and rows.dtype.itemsize == 4
    return np.ascontiguousarray(rows, np.float32 if single else np.float64)


def holds_fingerprints(value: Any) -> bool:
    sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return sequence and len(value) > 0 and isinstance(value[0], ExplicitBitVect)


def checked_rows(name: str, value: Any, rows: int | None, first_row: int = 0) -> Array:
    """Check an array or a list of RDKit bit vectors, and return it as vectors or packed fingerprints."""
    if holds_fingerprints(value):
        bits = len(value[0])
        check_header(name, (len(value), bits), np.dtype(bool), rows)
        for row, item in enumerate(value):
            if not isinstance(item, ExplicitBitVect) or len(item) != bits:
                raise bad_embeddings("shape", f"{name}: row {row} is not a fingerprint of {bits} bits")
        width = 8 * -(-bits // 64)
        packed = b"".join(BitVectToBinaryText(item).ljust(width, b"\0") for item in value)
        return np.frombuffer(packed, np.uint64).reshape(len(value), -1)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise bad_embeddings("shape", f"{name} has rows of different lengths") from error
    check_header(name, array.shape, array.dtype, rows)
    return _check_finite(name, as_vectors(array), first_row)


@dataclass(frozen=True)
class Matrix:
    """A matrix inside a file. Each read maps the file afresh, so that no process holds on to its pages."""

    name: str
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False
    fingerprint: bool = False

    @classmethod
    def gathered(cls, name: str, pieces: Iterable[tuple[str, Array, Array]], path: Path) -> "Matrix":
        """Assemble a matrix at `path`. Each piece is its source's name, its rows' positions and its rows."""
        first, count = None, 0
        with path.open("wb") as file:
            for source, places, rows in pieces:
                first = first or (source, rows[:0].copy())
                check_alike(*first, source, rows)
                borders = np.flatnonzero(np.diff(places, prepend=-2) != 1)
                for start, run in zip(borders, np.split(rows, borders[1:]), strict=False):
                    file.seek(int(places[start]) * rows.shape[1] * first[1].itemsize)
                    file.write(run.astype(first[1].dtype, copy=False).data)
                count = max(count, int(places.max()) + 1) if len(places) else count
        assert first is not None  # At least one molecule is always selected.
        return cls(name, path, 0, (count, first[1].shape[1]), first[1].dtype, False, is_fingerprint(first[1]))

    def read(self, index: slice | Array) -> Array:
        order: Literal["C", "F"] = "F" if self.fortran_order else "C"
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)
        rows = np.array(mapped[index])
        return rows if self.fingerprint else as_vectors(rows)

    def batches(self) -> Iterator[tuple[str, Array]]:
        for some in chunks(self.shape[0], 8 * self.shape[1], megabytes=8):
            yield self.name, self.read(some)

    def check_finite(self) -> None:
        for some in chunks(self.shape[0], self.shape[1] * self.dtype.itemsize):
            _check_finite(self.name, self.read(some), some.start)
