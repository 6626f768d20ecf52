"""Read a pickle of embeddings without running the code that it may name."""

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from rdkit.DataStructs import ExplicitBitVect

from gce_eval.errors import bad_embeddings

_ADMITTED: dict[str, Any] = {
    "rdkit.DataStructs.cDataStructs.ExplicitBitVect": ExplicitBitVect,
    "numpy.dtype": np.dtype,
    # NumPy's pickles only name the class and then fill an empty array; calling it could forge pointers.
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # how protocol 2 spells bytes
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, tuple, set, frozenset)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace(
            "__builtin__", "builtins"
        )
        if known_as not in _ADMITTED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only NumPy arrays, RDKit ExplicitBitVect and plain "
                "containers are admitted; save the embeddings with numpy.save"
            )
        return _ADMITTED[known_as]


def load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise bad_embeddings("unreadable", f"{path} cannot be unpickled: {error}") from error
