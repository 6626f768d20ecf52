"""Keep data in a temporary file, so that a run's memory does not grow with the size of the release."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from threedcs_common.output import writing_scratch


def packed(table: pa.Table, compression: str | None = None) -> bytes:
    """Return the table in the form in which it travels between processes and waits on disk."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpacked(packed_table: bytes) -> pa.Table:
    return pa.ipc.open_stream(packed_table, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class SpilledBytes:
    """A list of byte strings that lives on disk. Its file has no name, and disappears with the list."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._starts = [0]

    def __del__(self) -> None:
        with suppress(OSError):  # Closing tries again to write what a full disk has refused.
            self._file.close()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def append(self, item: bytes) -> None:
        with writing_scratch():
            self._file.seek(self._starts[-1])
            self._file.write(item)
            self._file.flush()
        self._starts.append(self._starts[-1] + len(item))

    def read(self, number: int) -> bytes:
        self._file.seek(self._starts[number])
        return self._file.read(self._starts[number + 1] - self._starts[number])

    def records(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Map all items as one array. Map it again for each use, so that its pages do not stay in memory."""
        size = self._starts[-1] // dtype.itemsize
        return np.memmap(self._file, dtype, "r", shape=size) if size else np.zeros(0, dtype)


class SpilledTables(SpilledBytes):
    """A list of tables that lives on disk. They are appended in the form that `packed` gives."""

    def __getitem__(self, number: int) -> pa.Table:
        return unpacked(self.read(number))

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.__getitem__, range(len(self)))
