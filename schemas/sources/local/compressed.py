"""Read a file that may be compressed, as the ending of its name says."""

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import fsspec

Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor
STREAM_BY_STREAM: dict[str, Callable[[], Decompressor]] = {
    ".bz2": bz2.BZ2Decompressor,
    ".xz": lzma.LZMADecompressor,
}
"""Python's readers of these formats stop in silence at a later stream that is damaged or padded."""
PIECE_BYTES = 1 << 20


def decompressed(path: Path, size: int) -> Iterator[bytes]:
    """Yield all of the file's content in pieces of up to `size` bytes, or raise where it breaks."""
    new_decompressor = STREAM_BY_STREAM.get(path.suffix.lower())
    with fsspec.filesystem("file").open(str(path), compression=None if new_decompressor else "infer") as file:
        pieces = iter(partial(file.read1, size), b"")
        yield from _every_stream(pieces, new_decompressor, size) if new_decompressor else pieces


def open_every_stream(file: IO[bytes], suffix: str) -> IO[bytes]:
    """Open the content of a bzip2 or xz file, so that reading gives all of it or raises where it breaks."""
    pieces = iter(partial(file.read, PIECE_BYTES), b"")
    return io.BufferedReader(_JoinedPieces(_every_stream(pieces, STREAM_BY_STREAM[suffix], PIECE_BYTES)))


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


def _every_stream(pieces: Iterator[bytes], new: Callable[[], Decompressor], size: int) -> Iterator[bytes]:
    decompressor = new()
    for data in pieces:
        while data or not (decompressor.needs_input or decompressor.eof):
            if decompressor.eof:
                if not (data := data.lstrip(b"\0")):  # Zero bytes may pad a stream.
                    break
                decompressor = new()
            yield decompressor.decompress(data, size)
            data = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise EOFError("it is truncated")
