"""Read the first bytes of a file, to recognise a failed download or to learn the shape of an array."""

from typing import IO, Any, NamedTuple

import numpy as np

HEAD_BYTES = 256


class Damage(NamedTuple):
    code: str
    detail: str


def placeholder(head: bytes) -> Damage | None:
    """Describe the file if it is something that a failed download or clone leaves in place of the data."""
    if not head:
        return Damage("empty", "it is empty (0 bytes)")
    if head.startswith(b"version https://git-lfs"):
        return Damage("lfs-pointer", "it is a Git LFS pointer, not the data; run `git lfs pull`")
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return Damage("html", "it is an HTML page, probably a saved error or login page; download it again")
    return None


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def read_npy_header(stream: IO[bytes]) -> ArrayHeader:
    """Read the header of an `.npy` file, and leave the stream at the first value."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    return ArrayHeader(*read(stream))
