"""Embeddings as checked rows, in memory or in a file that any worker can map."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rdkit.DataStructs import BitVectToBinaryText, ExplicitBitVect

from gce_eval.distances import is_fingerprint
from gce_eval.errors import bad_embeddings
from gce_eval.estimators import Array

Embeddings = ArrayLike | Sequence[ExplicitBitVect]
_CHUNK_BYTES = 64 << 20
_LARGEST = np.float32(1e15)  # sums of squares must not overflow float32


def is_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return len(shape) == 2 and shape[1] > 0 and dtype.kind in "biuf"


def check_header(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], rows: int) -> None:
    if not is_matrix(shape, dtype):
        raise bad_embeddings("shape", f"{name} is {dtype} of shape {shape}, not a 2-D array of numbers")
    if shape[0] != rows:
        raise bad_embeddings("row-count", f"{name} has {shape[0]:,} rows for {rows:,} conformers")


def _check_finite(name: str, rows: Array, first_row: int = 0) -> None:
    if rows.dtype.kind == "f" and not (finite := np.abs(rows) < _LARGEST).all():
        row, column = np.argwhere(~finite)[0]
        found = f"{name} holds {rows[row, column]:g} in row {first_row + row}, column {column}"
        raise bad_embeddings("not-finite", f"{found}; values must be finite and within ±{_LARGEST:g}")


def _as_vectors(rows: Array) -> Array:
    single = rows.dtype.kind == "f" and rows.dtype.itemsize == 4
    return np.ascontiguousarray(rows, np.float32 if single else np.float64)


def holds_fingerprints(value: Any) -> bool:
    sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return sequence and len(value) > 0 and isinstance(value[0], ExplicitBitVect)


def checked_rows(name: str, value: Any, rows: int) -> Array:
    """Vectors or packed fingerprints, from an array or a list of RDKit bit vectors."""
    if holds_fingerprints(value):
        bits = len(value[0])
        check_header(name, (len(value), bits), np.dtype(bool), rows)
        for row, item in enumerate(value):
            if not isinstance(item, ExplicitBitVect) or len(item) != bits:
                raise bad_embeddings(
                    "shape", f"{name}: row {row} is not a fingerprint of {bits} bits, as row 0 is"
                )
        width = 8 * -(-bits // 64)
        packed = b"".join(BitVectToBinaryText(item).ljust(width, b"\0") for item in value)
        return np.frombuffer(packed, np.uint64).reshape(rows, -1)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise bad_embeddings("shape", f"{name} has rows of different lengths") from error
    check_header(name, array.shape, array.dtype, rows)
    _check_finite(name, array)
    return _as_vectors(array)


@dataclass(frozen=True)
class Matrix:
    """Where rows lie in a file. Each read maps the file afresh, so no process holds on to its pages."""

    name: str
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False
    fingerprint: bool = False

    @classmethod
    def written(cls, name: str, rows: Array, path: Path) -> "Matrix":
        path.write_bytes(rows.data)
        return cls(name, path, 0, rows.shape, rows.dtype, fingerprint=is_fingerprint(rows))

    def _mapped(self) -> Array:
        return np.memmap(
            self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C"
        )

    def read(self, index: slice | Array) -> Array:
        rows = np.array(self._mapped()[index])
        return rows if self.fingerprint else _as_vectors(rows)

    def check_finite(self) -> None:
        step = max(1, _CHUNK_BYTES // (self.shape[1] * self.dtype.itemsize))
        for start in range(0, self.shape[0], step):
            _check_finite(self.name, self._mapped()[start : start + step], start)
