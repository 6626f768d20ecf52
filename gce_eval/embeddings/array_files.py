"""Read the named entries of an .npy, .npz, .safetensors or .pkl file through one interface."""

import errno
import math
import os
import re
import shutil
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from safetensors import safe_open

from gce_eval.arrays import Array
from gce_eval.embeddings import pickles
from gce_eval.embeddings.matrices import (
    BFLOAT16,
    Matrix,
    check_header,
    checked_rows,
    chunks,
    holds_fingerprints,
    is_matrix,
)
from gce_eval.errors import bad_embeddings
from schemas.errors import CannotRun, InvalidData, listed
from schemas.support.file_heads import HEAD_BYTES, ArrayHeader, placeholder, read_npy_header

SUFFIXES = (".npz", ".npy", ".safetensors", ".pkl")
NPZ_DEFAULTS = ("arr_0", "embeddings", "gemnet", "mol_feature")
DICT_DEFAULTS = ("e3fp", "embeddings", "arr_0")
FINGERPRINTS = "fingerprints"
UNNAMED = ""
"""The key of the only entry in a file that has no names, such as an .npy file."""
_TENSOR_TYPES = {"BF16": BFLOAT16, "BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


class EmbeddingFile:
    """An open file of embeddings. Get one from `open_embeddings`, which names any damage."""

    def __init__(self, path: Path, content: zipfile.ZipFile | dict[str, Any] | None = None) -> None:
        self.path, self._content = path, content
        self.keys: dict[str, Any] = {UNNAMED: None} if content is None else {}
        if isinstance(content, zipfile.ZipFile):
            self.keys = {name[:-4]: None for name in content.namelist() if name.endswith(".npy")}
        elif content is not None:
            self.keys = content
        elif path.suffix.lower() == ".safetensors":
            self.keys = _tensors_in(path)

    def _name(self, key: str) -> str:
        return f"{self.path}[{key}]" if key else str(self.path)

    @contextmanager
    def _array(self, key: str) -> Iterator[tuple[ArrayHeader, IO[bytes]]]:
        """Yield an array's header, and a stream that is positioned at its first value."""
        if isinstance(self._content, zipfile.ZipFile):
            stream, end = self._content.open(f"{key}.npy"), self._content.getinfo(f"{key}.npy").file_size
        else:
            stream, end = self.path.open("rb"), self.path.stat().st_size
        with stream:
            if self.keys[key]:
                shape, dtype, start, end = self.keys[key]
                if dtype not in _TENSOR_TYPES:
                    raise bad_embeddings("shape", f"{self._name(key)} is {dtype}; save it as F32")
                header = ArrayHeader(shape, False, _TENSOR_TYPES[dtype])
                stream.seek(start)
            else:
                header = read_npy_header(stream)
            needed, present = math.prod(header.shape) * header.dtype.itemsize, end - stream.tell()
            if not header.dtype.hasobject and needed != present:
                raise ValueError(f"shape {header.shape} takes {needed:,} bytes, but it holds {present:,}")
            yield header, stream

    def describe(self, key: str) -> tuple[tuple[int, ...], Any]:
        """Return an entry's shape and dtype without loading it. Bit vectors have the dtype FINGERPRINTS."""
        if not isinstance(self._content, dict):
            with self._array(key) as (header, _):
                return header.shape, header.dtype
        value = self._content[key]
        if holds_fingerprints(value):
            return (len(value), len(value[0])), FINGERPRINTS
        array = np.asarray(value)
        return array.shape, array.dtype

    def is_integer_column(self, key: str) -> bool:
        with suppress(ValueError, InvalidData):  # An entry that is no regular array is no column either.
            shape, dtype = self.describe(key)
            return len(shape) == 1 and getattr(dtype, "kind", None) in ("i", "u")
        return False

    def choose(self, wanted: str | None, npz_defaults: Sequence[str], dict_defaults: Sequence[str]) -> str:
        """Return the key of the entry to score: the wanted one, or else a default, or else the only one."""
        if list(self.keys) == [UNNAMED]:
            return UNNAMED
        if wanted is not None:
            return self.require(wanted)
        pickled = isinstance(self._content, dict)
        if usual := [key for key in (dict_defaults if pickled else npz_defaults) if key in self.keys]:
            return usual[0]
        candidates = [key for key in self.keys if self._may_be_embeddings(key)]
        if len(candidates) != 1:
            found = "several entries that could be the embeddings" if candidates else "no 2-D numeric array"
            advice = "; choose one with --embedding-key" if candidates else ""
            raise CannotRun(f"{self.path} has {found} (its keys: {listed(self.keys)}){advice}")
        return candidates[0]

    def _may_be_embeddings(self, key: str) -> bool:
        if isinstance(self._content, dict):
            return key.lower() not in ("keys", "conformer", "frame_idx")
        return is_matrix(*self.describe(key))

    def require(self, key: str) -> str:
        if key not in self.keys:
            raise CannotRun(f"{self.path} has no entry {key} (its keys: {listed(self.keys)})")
        return key

    def rows(self, key: str, count: int | None) -> Array:
        """Load a small entry into memory, and check that it has `count` valid rows."""
        if isinstance(self._content, dict):
            return checked_rows(self._name(key), self._content[key], count)
        with self._array(key) as ((shape, fortran_order, dtype), stream):
            check_header(self._name(key), shape, dtype, count)
            array = np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype)
            array = array.reshape(shape, order="F" if fortran_order else "C")
        return checked_rows(self._name(key), array, count)

    def column(self, key: str) -> pa.ChunkedArray:
        """Load a one-dimensional entry of text or numbers."""
        if isinstance(self._content, dict):
            return pa.chunked_array([list(self._content[key])])
        with self._array(key) as ((shape, _, dtype), stream):
            if len(shape) != 1 or not shape[0]:
                raise bad_embeddings(
                    "shape", f"{self._name(key)} has shape {shape}, not a value for each row"
                )
            if dtype.hasobject:
                return pa.chunked_array([pickles.load(stream, self._name(key)).tolist()])
            sizes = ((some.stop - some.start) * dtype.itemsize for some in chunks(shape[0], dtype.itemsize))
            return pa.chunked_array([np.frombuffer(stream.read(size), dtype).tolist() for size in sizes])

    def matrix(self, key: str, count: int | None, scratch: Path, *, allow_nan: bool = False) -> Matrix:
        """Check an entry of any size. If it cannot be memory-mapped in place, it is copied to `scratch`."""
        if isinstance(self._content, dict):
            rows = self.rows(key, count)
            return Matrix.gathered(self._name(key), [(key, np.arange(len(rows)), rows)], scratch)
        with self._array(key) as ((shape, fortran_order, dtype), stream):
            check_header(self._name(key), shape, dtype, count)
            path, offset = self.path.resolve(), stream.tell()
            if self._content is not None:
                member = self._content.getinfo(f"{key}.npy")
                in_place = member.compress_type == zipfile.ZIP_STORED
                path, offset = (path, offset + self._start_of(member)) if in_place else (scratch, 0)
                with open(os.devnull if in_place else scratch, "wb") as copy:
                    shutil.copyfileobj(stream, copy, 1 << 20)  # Reading to the end checks the CRC.
        matrix = Matrix(self._name(key), path, offset, shape, dtype, fortran_order)
        if not allow_nan:
            matrix.check_finite()
        return matrix

    def _start_of(self, member: zipfile.ZipInfo) -> int:
        """Return the offset of a zip member's data, which `zipfile` does not expose.

        The data follows a 30-byte header, whose last two fields are the lengths of what lies between.
        """
        with self.path.open("rb") as file:
            file.seek(member.header_offset + 26)
            return member.header_offset + 30 + int(sum(struct.unpack("<HH", file.read(4))))


def _tensors_in(path: Path) -> dict[str, tuple[tuple[int, ...], str, int, int]]:
    """Return each tensor's shape, type and range of bytes, so that it can be mapped instead of loaded."""
    tensors, end = {}, path.stat().st_size
    # Opening the file checks that the tensors fill its end without gaps, so their sizes give their offsets.
    with safe_open(path, "numpy") as file:
        for name in reversed(file.offset_keys()):
            shape, dtype = tuple(file.get_slice(name).get_shape()), file.get_slice(name).get_dtype()
            bits = int(digits[0]) if (digits := re.search(r"\d+", dtype)) else 8
            start = end - math.prod(shape) * bits // 8
            tensors[name], end = (shape, dtype, start, end), start
    return tensors


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn any error from parsing this file into one that names the file and the likely cause."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        # A safetensors file opens with a length, whose first byte may be the `<` of an HTML page.
        if (damage := placeholder(head)) and head[8:9] != b"{":
            raise bad_embeddings("unreadable", f"{path}: {damage.detail}")
    try:
        yield
    except (InvalidData, CannotRun, MemoryError):
        raise
    except Exception as error:  # On damaged bytes, zipfile and NumPy's header parser raise nearly anything.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise bad_embeddings("unreadable", f"{path} is damaged, or no {path.suffix} file: {error}") from error


@contextmanager
def open_embeddings(path: Path) -> Iterator[EmbeddingFile]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise CannotRun(f"there is no embedding file at {path}")
    if suffix in (".pt", ".pth"):
        raise CannotRun(f"{path} is {pickles.FROM_TORCH}")
    if suffix not in SUFFIXES:
        raise CannotRun(f"{path} is not a file of a known kind: {listed(SUFFIXES)} or keyed .parquet")
    with naming_damage(path):
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield EmbeddingFile(path, archive)
        elif suffix == ".pkl":
            with path.open("rb") as file:
                value = pickles.load(file, str(path))
            entries = value if isinstance(value, dict) else {UNNAMED: value}
            yield EmbeddingFile(path, {str(key): entry for key, entry in entries.items()})
        else:
            yield EmbeddingFile(path)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def files_in(folder: Path) -> list[Path]:
    """List a folder's embedding files. A parquet file beside other kinds is taken for a result."""
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [path for path in visible if path.suffix.lower() in SUFFIXES] or list(filter(is_parquet, visible))
