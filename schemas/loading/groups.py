"""Decode a file's row groups in batches of bounded size."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

import pyarrow as pa

from schemas.loading.expansion import MB, columns_to_keep_encoded, refuse_beyond_limit
from schemas.sources.files import DataFile, open_arrow, open_parquet

BATCH_BYTES = 16 * MB
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 16, 65_536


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
