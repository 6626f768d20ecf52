"""Check matrices of embeddings: their shape and values, and whether they look empty or misaligned.

A matrix lies either in memory or in a file that any worker can memory-map.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from rdkit.DataStructs import BitVectToBinaryText, ExplicitBitVect

from gce_eval.arrays import Array, is_fingerprint, starts_of
from gce_eval.messages import WarningLog, bad_embeddings, refuse, warn
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex, Reader

Embeddings = ArrayLike | Sequence[ExplicitBitVect]
BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no bfloat16, so this stands in for it. Its bits are the upper half of a float32."""
LARGEST = np.float32(1e15)  # Above this, sums of squares could overflow float32.
_CHUNK_BYTES = 8 << 20
# A "step" is the distance from one row to the next. In the right order, steps between molecules are larger
# than those within them: real descriptors gave an AUC of 0.91 or more, and misaligned ones 0.42 to 0.56.
_MIN_AUC = 0.75
# The shortfall from that AUC is summed over the boundaries between molecules. About ten misaligned molecules
# reach this limit, and aligned ones hardly ever do by chance.
_MAX_SHORTFALL = 2.5


def chunks(count: int, row_bytes: int, start: int = 0) -> Iterator[slice]:
    """Split `count` rows into slices of a few megabytes each."""
    step = max(1, _CHUNK_BYTES // row_bytes)
    return (slice(start + at, start + min(at + step, count)) for at in range(0, count, step))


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
        return ((self.name, self.read(some)) for some in chunks(self.shape[0], 8 * self.shape[1]))

    def check_finite(self) -> None:
        for some in chunks(self.shape[0], self.shape[1] * self.dtype.itemsize):
            _check_finite(self.name, self.read(some), some.start)


def in_memory(embeddings: Embeddings, molecules: MoleculeIndex, allow: Collection[str]) -> LocatedEmbeddings:
    """Check a flat array that a Python caller passed, as a file would be checked."""
    rows = checked_rows("embeddings", embeddings, int(molecules.counts.sum()))
    with WarningLog(allow).recording():
        diagnose(molecules, located := LocatedEmbeddings({0: rows.__getitem__}, starts_of(molecules.counts)))
    return located


def diagnose(molecules: MoleculeIndex, located: LocatedEmbeddings, *, order_is_certain: bool = False) -> None:
    """Report zero vectors, constant vectors, and rows that seem to belong to other molecules."""
    zero, constant, boundaries, ensembles = [], [], {}, 0
    for shard in sorted(located.readers, key=lambda shard: (molecules.shards == shard).argmax()):
        rows = np.flatnonzero((molecules.shards == shard) & (located.starts >= 0))
        counts = molecules.counts[rows]
        steps, is_zero = _steps_and_zeros(located.readers[shard], located.starts[rows[0]], counts.sum())
        zero.append(rows.repeat(counts)[is_zero & molecules.needed[rows].repeat(counts)])
        opens_parent = np.diff(molecules.parents[rows], prepend=-1) != 0
        rows, heads = rows[opens_parent], starts_of(counts)[opens_parent]
        across, within = steps[heads[1:]], np.sort(np.delete(steps, heads))
        if len(within) and steps.any():
            places = np.searchsorted(within, across, "left") + np.searchsorted(within, across, "right")
            boundaries[shard] = rows[1:], places / (2 * len(within))
        steps[heads] = 0
        several = molecules.needed[rows] & (np.diff(heads, append=len(steps)) > 1)
        constant.append(rows[several & (np.maximum.reduceat(steps, heads) == 0)])
        ensembles += several.sum()
    conformers = molecules.counts[molecules.needed].sum()
    for code, pieces, total, what in (
        ("zero-vectors", zero, conformers, "conformers have a vector of zeros"),
        ("constant-vectors", constant, ensembles, "molecules have the same vector for every conformer"),
    ):
        if len(found := np.concatenate(pieces)):
            message = f"{len(found):,} of {total:,} {what}, first in {molecules.keys[found[0]]}"
            (refuse if len(found) > total / 2 else warn)(code, f"{message}; their scores mean nothing")
    if boundaries:
        _warn_of_lost_order(molecules, boundaries, order_is_certain)


def _steps_and_zeros(read: Reader, start: int, count: int) -> tuple[Array, Array]:
    """Return each row's squared distance from the row before it, and whether it is all zero."""
    steps, is_zero, previous = [], [], read(slice(start, start + 1))
    for some in chunks(count, previous.nbytes, start):
        rows = np.concatenate([previous, read(some)])
        if is_fingerprint(rows):
            steps.append(np.bitwise_count(rows[1:] ^ rows[:-1]).sum(axis=1, dtype=np.float64))
        else:
            change = rows[1:] - rows[:-1]
            steps.append(np.vecdot(change, change))
        is_zero.append(~rows[1:].any(axis=1))
        previous = rows[-1:]
    return np.concatenate(steps), np.concatenate(is_zero)


def _warn_of_lost_order(
    molecules: MoleculeIndex, boundaries: dict[int, tuple[Array, Array]], order_is_certain: bool
) -> None:
    """Warn if the rows stop following the molecules from some point on.

    For each shard, `boundaries` has the molecules and the rank of the step into each. A rank is the share of
    the steps within molecules that are smaller.
    """

    def lost_from(rows: Array, shares: Array) -> str | None:
        # This is the total shortfall from each molecule to the last.
        shortfall = np.cumsum(_MIN_AUC - shares[::-1])[::-1]
        if not (shortfall > _MAX_SHORTFALL).any():
            return None
        at = shortfall.argmax()
        shard = f"shard {molecules.shards[rows[at]]} " if molecules.shards.any() else ""
        row = f"row {rows[at]:,} ({molecules.keys[rows[at]]})"
        return f"{shard}from about {row}, AUC {shares[at:].mean():.2f}"

    lost = {shard: where for shard, found in boundaries.items() if (where := lost_from(*found))}
    # Shards that are too small to judge alone may show a lost order when taken together.
    together = lost_from(*map(np.concatenate, zip(*boundaries.values(), strict=True)))
    if where := "; ".join(lost.values()) or together:
        found = f"neighbouring rows are hardly further apart across molecules than within them: {where}"
        blamed = "The" if order_is_certain else "Either the rows are not in the dataset's order, or the"
        warn("row-order", f"{found}. {blamed} model hardly tells molecules apart")
