"""Decode a file's row groups in batches of bounded size.

Rows may be small in a file but huge once decoded. Dictionary encoding stores a repeated value only once, so a
few kilobytes can stand for gigabytes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from schemas.sources.files import DataFile, open_arrow, open_parquet
from schemas.validation.types import LIST_TYPES

MB = 1 << 20
BATCH_BYTES, MAX_BATCH_BYTES = 16 * MB, 384 * MB
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 16, 65_536
HARMLESS_BYTES = 64 * MB
HARMLESS_FACTOR = 8
"""A column may decode to this multiple of its stored size. Real MolBlocks vary in length by less."""
MAX_VALUES = 40_000_000
"""The most values in one column of a row group, which is four times all conformers of `rotation`.

A limit is needed because a run of equal values takes almost no space in the file.
"""


class Oversized(Exception):
    pass


def refuse_beyond_limit(size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise Oversized(
            f"rows from here decode to {size // MB:,} MB, over the limit of {MAX_BATCH_BYTES // MB} MB"
        )


def columns_to_keep_encoded(
    opened: Callable[..., pq.ParquetFile], index: int, names: Sequence[str] | None
) -> list[str]:
    """Return the columns of a row group whose dictionary encoding could decode to an unsafe size.

    The estimate assumes that every value is the longest one in the dictionary. `opened` returns the file, and
    reads the columns that are passed to it as dictionaries.
    """
    group, risky = opened().metadata.row_group(index), []
    for column in map(group.column, range(group.num_columns)):
        name, size = column.path_in_schema, column.total_uncompressed_size
        if names is not None and not any(f"{name}.".startswith(f"{wanted}.") for wanted in names):
            continue
        if column.num_values > MAX_VALUES:
            raise Oversized(
                f"a row group has {column.num_values:,} values of {name}; the limit is {MAX_VALUES:,}"
            )
        harmless = max(HARMLESS_BYTES, HARMLESS_FACTOR * size)
        if column.physical_type != "BYTE_ARRAY" or not column.has_dictionary_page:
            continue
        if column.num_values * size > harmless:
            first_row = next(opened(name).iter_batches(1, [index], [name], use_threads=False), None)
            if first_row and column.num_values * _longest_value(first_row.column(0)) > harmless:
                risky.append(name)
    return risky


def array_bytes(array: pa.Array) -> int:
    """Return the size of an array in bytes. A view counts as the values that it shows.

    This replaces `nbytes`, which older versions of pyarrow do not have for views.
    """
    if "_view" not in str(array.type):
        return int(array.nbytes)
    if pa.types.is_dictionary(array.type):
        return array_bytes(array.indices) + array_bytes(array.dictionary)
    if pa.types.is_struct(array.type):
        return sum(map(array_bytes, array.flatten()))
    if isinstance(array.type, LIST_TYPES):
        return 4 * len(array) + array_bytes(array.flatten())
    if array.type not in (pa.string_view(), pa.binary_view()) or not len(array):
        return int(array.get_total_buffer_size())
    # Each view is 16 bytes, and starts with the length of its value.
    lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
    return 4 * len(array) + int(lengths.sum(dtype=np.int64, where=np.asarray(array.is_valid())))


def _longest_value(array: pa.Array) -> int:
    if isinstance(array.type, LIST_TYPES):
        return _longest_value(array.values)
    return int(_value_bytes(array.dictionary).max(initial=0)) if pa.types.is_dictionary(array.type) else 0


def _value_bytes(array: pa.Array) -> NDArray[np.int64]:
    is_text = array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if not is_text:
        return np.full(len(array), array_bytes(array) // max(len(array), 1))
    return np.asarray(pc.binary_length(array).fill_null(0), np.int64)


def _is_encoded(kind: pa.DataType) -> bool:
    return _is_encoded(kind.value_type) if isinstance(kind, LIST_TYPES) else pa.types.is_dictionary(kind)


def _row_bytes(array: pa.Array) -> NDArray[np.int64]:
    if isinstance(array.type, LIST_TYPES):
        ends = np.cumsum(np.asarray(pc.list_value_length(array).fill_null(0)), dtype=np.int64)
        totals = np.concatenate([[0], np.cumsum(_row_bytes(array.flatten()))])
        return np.diff(totals[ends], prepend=0)
    return np.asarray(pa.array(_value_bytes(array.dictionary)).take(array.indices).fill_null(0))


def decoded_bytes(batch: pa.RecordBatch) -> int:
    return sum(
        int(_row_bytes(one).sum()) if _is_encoded(one.type) else array_bytes(one) for one in batch.columns
    )


def in_slices(batch: pa.RecordBatch, target: int) -> Iterator[pa.RecordBatch]:
    """Cut a batch into slices that each decode to about `target` bytes.

    A slice has at least one row. If that row alone is over the limit, this raises `Oversized`.
    """
    for piece in _slices(batch, target):
        refuse_beyond_limit(decoded_bytes(piece))
        yield piece


def _slices(batch: pa.RecordBatch, target: int) -> Iterator[pa.RecordBatch]:
    encoded = [column for column in batch.columns if _is_encoded(column.type)]
    if not encoded or not batch.num_rows:
        yield batch
        return
    ends, start = np.cumsum(sum(map(_row_bytes, encoded))), 0
    while start < batch.num_rows:
        stop = max(start + 1, int(np.searchsorted(ends, (start and ends[start - 1]) + target, side="right")))
        yield batch.slice(start, stop - start)
        start = stop


class GroupReader:
    """Reads the row groups of one file, which must be asked for in rising order.

    `is_small` promises that only index columns are read, which allows much longer batches.
    """

    def __init__(self, file: DataFile, columns: list[str] | None = None, *, is_small: bool = False) -> None:
        self.file, self.columns, self.is_small = file, columns, is_small
        self._parquet = lru_cache(maxsize=8)(partial(open_parquet, file.path))
        self._arrow: Iterator[tuple[int, pa.RecordBatch]] | None = None

    def batches(self, index: int) -> Iterable[pa.RecordBatch]:
        """Return the batches of one row group.

        A column that could be huge stays dictionary-encoded, so decode each batch through `in_slices`.
        """
        group, rows = self.file.groups[index], MAX_BATCH_ROWS
        if not self.is_small:
            # The batches get equal sizes, which avoids a tiny one at the end.
            even = math.ceil(group.rows / max(1, math.ceil(group.worst_bytes / BATCH_BYTES)))
            rows = min(max(even, MIN_BATCH_ROWS if group.worst_bytes > group.stored_bytes else 1), rows)
        if self.file.is_parquet:
            if not self.is_small:
                refuse_beyond_limit(group.stored_bytes // group.rows)
            encoded = columns_to_keep_encoded(self._parquet, index, self.columns)
            batches: Iterable[pa.RecordBatch] = self._parquet(*encoded).iter_batches(
                rows, [index], self.columns, use_threads=False
            )
            return batches
        self._arrow = self._arrow or enumerate(open_arrow(self.file.path)[1])
        batch = next((batch for number, batch in self._arrow if number == index), None)
        if batch is None:
            raise ValueError("the file has changed since it was opened")
        batch = batch if self.columns is None else batch.select(self.columns)
        # The compiled kernels trust the offsets in these mapped bytes, so damage must be caught here.
        batch.validate(full=True)
        return [batch.slice(start, rows) for start in range(0, batch.num_rows, rows)]
