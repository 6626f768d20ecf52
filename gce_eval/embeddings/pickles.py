"""Read a pickle of embeddings without running the code that it may name."""

import math
import pickle
from collections import OrderedDict, defaultdict
from typing import IO, Any

import numpy as np
from rdkit.DataStructs import ExplicitBitVect

from gce_eval.errors import bad_embeddings

FROM_TORCH = (
    "saved by PyTorch; convert it with np.save('embeddings.npy', tensor.detach().float().cpu().numpy())"
)
# torch.save writes a zip archive. Before PyTorch 1.6, it wrote a file that starts with this pickled number.
_TORCH_HEADS = (b"PK\x03\x04", pickle.dumps(0x1950A86A20F9469CFC6C, 2))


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
            raise pickle.UnpicklingError(f"it holds a tensor {FROM_TORCH}")
        if known_as not in _ADMITTED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only NumPy arrays, RDKit ExplicitBitVect and plain "
                "containers are admitted; save the embeddings with numpy.save"
            )
        return _ADMITTED[known_as]


def load(stream: IO[bytes], name: str) -> Any:
    start = stream.tell()
    if stream.read(32).startswith(_TORCH_HEADS):
        raise bad_embeddings("unreadable", f"{name} is no plain pickle, and was probably {FROM_TORCH}")
    stream.seek(start)
    try:
        return _Unpickler(stream).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise bad_embeddings("unreadable", f"{name} cannot be unpickled: {error}") from error
