"""Read the named entries of an .npy, .npz, .safetensors or .pkl file through one interface."""

import errno
import math
import os
import pickle
import re
import shutil
import struct
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from rdkit.DataStructs import ExplicitBitVect
from safetensors import safe_open

from gce_eval.arrays import BFLOAT16, Array, chunks
from gce_eval.embeddings.matrices import Matrix, check_header, checked_rows, holds_fingerprints, is_matrix
from gce_eval.messages import bad_embeddings
from schemas.errors import InvalidData
from threedcs_common.errors import CannotRun, listed
from threedcs_common.file_heads import HEAD_BYTES, ArrayHeader, placeholder, read_npy_header

SUFFIXES = (".npz", ".npy", ".safetensors", ".pkl")
_NPZ_DEFAULTS = ("arr_0", "embeddings", "gemnet", "mol_feature")
DICT_DEFAULTS = ("e3fp", "embeddings", "arr_0")
KEY_NAMES, NUMBER_NAMES = ("key", "mol_type", "keys"), ("conformer", "frame_idx")
"""The names of the entries or columns that say which conformer each row of keyed embeddings belongs to."""
FINGERPRINTS = "fingerprints"
UNNAMED = ""
"""The key of the only entry in a file that has no names, such as an .npy file."""
_TENSOR_TYPES = {"BF16": BFLOAT16, "BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_FROM_TORCH = "saved by PyTorch; convert it with np.save('a.npy', tensor.detach().float().cpu().numpy())"
# torch.save writes a zip archive. Before PyTorch 1.6, it wrote a file that starts with this pickled number.
_TORCH_HEADS = (b"PK\x03\x04", pickle.dumps(0x1950A86A20F9469CFC6C, 2))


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

    def choose(self, wanted: str | None, dict_defaults: Sequence[str]) -> str:
        """Return the key of the entry to score: the wanted one, or else a default, or else the only one."""
        if list(self.keys) == [UNNAMED]:
            return UNNAMED
        if wanted is not None:
            return self.require(wanted)
        pickled = isinstance(self._content, dict)
        if usual := [key for key in (dict_defaults if pickled else _NPZ_DEFAULTS) if key in self.keys]:
            return usual[0]
        candidates = [key for key in self.keys if self._may_be_embeddings(key)]
        if len(candidates) != 1:
            found = "several entries that could be the embeddings" if candidates else "no 2-D numeric array"
            advice = "; choose one with --embedding-key" if candidates else ""
            raise CannotRun(f"{self.path} has {found} (its keys: {listed(self.keys)}){advice}")
        return candidates[0]

    def _may_be_embeddings(self, key: str) -> bool:
        if isinstance(self._content, dict):
            return key.lower() not in (*KEY_NAMES, *NUMBER_NAMES)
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
                raise bad_embeddings("shape", f"{self._name(key)} has shape {shape}, not one value a row")
            if dtype.hasobject:
                return pa.chunked_array([_unpickle(stream, self._name(key)).tolist()])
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
        # A safetensors file can start with `<` as an HTML page does, but its ninth byte is always `{`.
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
        raise CannotRun(f"{path} is {_FROM_TORCH}")
    if suffix not in SUFFIXES:
        raise CannotRun(f"{path} is not a file of a known kind: {listed(SUFFIXES)} or keyed .parquet")
    with naming_damage(path):
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield EmbeddingFile(path, archive)
        elif suffix == ".pkl":
            with path.open("rb") as file:
                value = _unpickle(file, str(path))
            entries = value if isinstance(value, dict) else {UNNAMED: value}
            yield EmbeddingFile(path, {str(key): entry for key, entry in entries.items()})
        else:
            yield EmbeddingFile(path)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def files_in(folder: Path) -> list[Path]:
    """List a folder's embedding files, or the one file. Parquet beside other kinds is taken for a result."""
    if not folder.is_dir():
        return [folder]
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return [path for path in visible if path.suffix.lower() in SUFFIXES] or list(filter(is_parquet, visible))


class _Dtype:
    """A stand-in for NumPy's dtype that restores only the byte order.

    The real class also restores flags, with which a pickle could make NumPy treat its data as pointers.
    """

    def __init__(self, name: str, *_: Any) -> None:
        self.real = np.dtype(name)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    """An array that is restored with a `_Dtype`, and only if its items fill its shape."""

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran_order, data = state
        if dtype.real.hasobject and len(data) != math.prod(shape):
            raise ValueError("an array's shape does not fit its items")
        super().__setstate__((1, shape, dtype.real, fortran_order, data))


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any = (), order: Any = "C") -> Any:
    return np.frombuffer(data, dtype.real).reshape(shape, order=order).view(_Array)


_ADMITTED: dict[str, Any] = {
    "rdkit.DataStructs.cDataStructs.ExplicitBitVect": ExplicitBitVect,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # This is never called, but only passed to `_reconstruct`.
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0, np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # Protocol 2 stores bytes in this way.
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core.", "numpy.core.").replace("__builtin__", "builtins")
        known_as = f"{module}.{name}"
        if module.partition(".")[0] == "torch":
            raise pickle.UnpicklingError(f"it holds a tensor {_FROM_TORCH}")
        if known_as not in _ADMITTED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only NumPy arrays, RDKit ExplicitBitVect and plain "
                "containers are admitted; save the embeddings with numpy.save"
            )
        return _ADMITTED[known_as]


def _unpickle(stream: IO[bytes], name: str) -> Any:
    """Read a pickle of embeddings without running the code that it may name."""
    start = stream.tell()
    if stream.read(32).startswith(_TORCH_HEADS):
        raise bad_embeddings("unreadable", f"{name} is no plain pickle, and was probably {_FROM_TORCH}")
    stream.seek(start)
    try:
        return _Unpickler(stream).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise bad_embeddings("unreadable", f"{name} cannot be unpickled: {error}") from error
