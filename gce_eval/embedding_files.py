"""The entries of one .npy, .npz or .pkl file."""

import errno
import math
import os
import shutil
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from gce_eval import pickles
from gce_eval.errors import bad_embeddings
from gce_eval.estimators import Array
from gce_eval.matrices import Matrix, check_header, checked_rows, holds_fingerprints, is_matrix
from schemas.errors import CannotRun, InvalidData, listed
from schemas.support.file_heads import HEAD_BYTES, ArrayHeader, placeholder, read_npy_header

SUFFIXES = (".npz", ".npy", ".pkl")
NPZ_DEFAULTS = ("arr_0", "embeddings", "gemnet", "mol_feature")
DICT_DEFAULTS = ("e3fp", "embeddings", "arr_0")
FINGERPRINTS = "fingerprints"
BARE = ""  # the name of the entry of a file that names none


def _read_header(stream: IO[bytes], size: int) -> ArrayHeader:
    header = read_npy_header(stream)
    needed, present = math.prod(header.shape) * header.dtype.itemsize, size - stream.tell()
    if not header.dtype.hasobject and needed != present:
        raise ValueError(f"shape {header.shape} takes {needed:,} bytes, but it holds {present:,}")
    return header


class EmbeddingFile:
    """Use through `open_embeddings`, which words the errors of a damaged file."""

    def __init__(self, path: Path, content: zipfile.ZipFile | dict[str, Any] | None) -> None:
        self.path, self._content = path, content
        if isinstance(content, zipfile.ZipFile):
            self.keys = {name[:-4]: None for name in content.namelist() if name.endswith(".npy")}
        else:
            self.keys = dict.fromkeys([BARE] if content is None else content)

    def _name(self, key: str) -> str:
        return f"{self.path}[{key}]" if key else str(self.path)

    @contextmanager
    def _array(self, key: str) -> Iterator[tuple[ArrayHeader, IO[bytes]]]:
        """An array's header, and a stream that stands at its first value."""
        if isinstance(self._content, zipfile.ZipFile):
            stream, size = self._content.open(f"{key}.npy"), self._content.getinfo(f"{key}.npy").file_size
        else:
            stream, size = self.path.open("rb"), self.path.stat().st_size
        with stream:
            yield _read_header(stream, size), stream

    def describe(self, key: str) -> tuple[tuple[int, ...], Any]:
        """Shape and dtype, without inflating the array; or (rows, bits) and FINGERPRINTS."""
        if not isinstance(self._content, dict):
            with self._array(key) as (header, _):
                return header.shape, header.dtype
        value = self._content[key]
        if holds_fingerprints(value):
            return (len(value), len(value[0])), FINGERPRINTS
        array = np.asarray(value)
        return array.shape, array.dtype

    def choose(
        self, wanted: str | None, npz_defaults: Sequence[str], dict_defaults: Sequence[str] = ()
    ) -> str:
        """The entry to score: the wanted one, else a default, else the only candidate."""
        if list(self.keys) == [BARE]:
            return BARE
        if wanted is not None:
            return self.require(wanted)
        pickled = isinstance(self._content, dict)
        if usual := [key for key in (dict_defaults if pickled else npz_defaults) if key in self.keys]:
            return usual[0]
        candidates = [key for key in self.keys if pickled or is_matrix(*self.describe(key))]
        if len(candidates) != 1:
            found = "several entries that could be the embeddings" if candidates else "no 2-D numeric array"
            advice = "; choose one with --embedding-key" if candidates else ""
            raise CannotRun(f"{self.path} has {found} (its keys: {listed(self.keys)}){advice}")
        return candidates[0]

    def require(self, key: str) -> str:
        if key not in self.keys:
            raise CannotRun(
                f"{self.path} has no entry {key} (its keys: {listed(list(filter(None, self.keys)))})"
            )
        return key

    def rows(self, key: str, count: int) -> Array:
        """A small entry, checked and in memory."""
        if isinstance(self._content, dict):
            return checked_rows(self._name(key), self._content[key], count)
        with self._array(key) as ((shape, fortran_order, dtype), stream):
            check_header(self._name(key), shape, dtype, count)
            array = np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if fortran_order else "C")
        return checked_rows(self._name(key), array, count)

    def matrix(self, key: str, count: int, scratch: Path) -> Matrix:
        """An entry of any size, checked. What cannot be mapped in place is first written to `scratch`."""
        if isinstance(self._content, dict):
            return Matrix.written(self._name(key), self.rows(key, count), scratch)
        with self._array(key) as ((shape, fortran_order, dtype), stream):
            check_header(self._name(key), shape, dtype, count)
            path, offset = self.path.resolve(), stream.tell()
            if self._content is not None:
                member = self._content.getinfo(f"{key}.npy")
                in_place = member.compress_type == zipfile.ZIP_STORED
                path, offset = (path, offset + self._start_of(member)) if in_place else (scratch, 0)
                with open(os.devnull if in_place else scratch, "wb") as copy:
                    shutil.copyfileobj(stream, copy, 1 << 20)  # reading to the end checks the CRC
        matrix = Matrix(self._name(key), path, offset, shape, dtype, fortran_order)
        matrix.check_finite()
        return matrix

    def _start_of(self, member: zipfile.ZipInfo) -> int:
        """A member's bytes follow its 30-byte local header, its name and its extra field."""
        with self.path.open("rb") as file:
            file.seek(member.header_offset + 26)
            return member.header_offset + 30 + int(sum(struct.unpack("<HH", file.read(4))))


@contextmanager
def open_embeddings(path: Path) -> Iterator[EmbeddingFile]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise CannotRun(f"there is no embedding file at {path}")
    if suffix not in SUFFIXES:
        raise CannotRun(f"{path} is not an .npz, .npy or .pkl file")
    with path.open("rb") as file:
        if damage := placeholder(file.read(HEAD_BYTES)):
            raise bad_embeddings("unreadable", f"{path}: {damage.detail}")
    try:
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield EmbeddingFile(path, archive)
        elif suffix == ".npy":
            yield EmbeddingFile(path, None)
        else:
            value = pickles.load(path)
            yield EmbeddingFile(
                path, {str(k): v for k, v in value.items()} if isinstance(value, dict) else {BARE: value}
            )
    except (InvalidData, CannotRun, MemoryError):
        raise
    except Exception as error:  # on damaged bytes, zipfile and NumPy's header parser raise nearly anything
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise bad_embeddings("unreadable", f"{path} is damaged, or no {suffix} file: {error}") from error


def files_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))


def flat_matrix(path: Path, key: str | None, count: int, scratch: Path) -> Matrix:
    """A row per conformer in dataset order, from one file or a folder that holds just one."""
    if path.is_dir():
        files = files_in(path)
        if len(files) != 1:
            raise CannotRun(
                f"{path} should hold one embedding file, but has {listed([p.name for p in files])}"
            )
        path = files[0]
    with open_embeddings(path) as file:
        return file.matrix(file.choose(key, NPZ_DEFAULTS, DICT_DEFAULTS), count, scratch / "flat")
