"""Keep Arrow tables in a temporary file, so that a run's memory does not grow with its data."""

import tempfile

import pyarrow as pa


def packed(table: pa.Table, compression: str | None = None) -> bytes:
    """Return the table in the form in which it travels between processes and waits on disk."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


class SpilledTables:
    """A list of tables that lives on disk. The file has no name, and goes when the list does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._starts = [0]

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> pa.Table:
        self._file.seek(self._starts[number])
        return pa.ipc.open_stream(self._file.read(self._starts[number + 1] - self._starts[number])).read_all()

    def append(self, packed_table: bytes) -> None:
        self._file.seek(self._starts[-1])
        self._starts.append(self._starts[-1] + self._file.write(packed_table))
