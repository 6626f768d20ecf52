"""Read a file that may be compressed, as the ending of its name says."""

import bz2
import gzip
import io
import lzma
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor
PIECE_BYTES = 1 << 20


def _open_every_stream(new: Callable[[], Decompressor], file: IO[bytes]) -> IO[bytes]:
    """Open a bzip2 or xz file. Python's readers would stop silently at a damaged or padded later stream."""
    return io.BufferedReader(_JoinedPieces(_every_stream(file, new)))


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": partial(_open_every_stream, bz2.BZ2Decompressor),
    ".xz": partial(_open_every_stream, lzma.LZMADecompressor),
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
}


def decompressed(file: IO[bytes], name: str) -> Any:
    """Return a stream that gives all of the file's content, or raises where it breaks."""
    decompress = DECOMPRESSORS.get(os.path.splitext(name.lower())[1])
    return decompress(file) if decompress else file


class _JoinedPieces(io.RawIOBase):
    """A file that reads as these pieces, one after another."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)  # An empty piece would read as the end of the file.
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(data))
        buffer[:size] = data[:size]
        self._unread = data[size:]
        return size


def _every_stream(file: IO[bytes], new: Callable[[], Decompressor]) -> Iterator[bytes]:
    decompressor = new()
    while data := file.read(PIECE_BYTES):
        while data or not (decompressor.needs_input or decompressor.eof):
            if decompressor.eof:
                if not (data := data.lstrip(b"\0")):  # Zero bytes may pad a stream.
                    break
                decompressor = new()
            yield decompressor.decompress(data, PIECE_BYTES)
            data = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise EOFError("it is truncated")
