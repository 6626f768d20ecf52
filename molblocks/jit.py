"""Decorators that compile a function with numba. We call such a function a kernel.

numba keeps machine code on disk, and takes it to be fresh while the kernel's own file is unchanged. But that
code also holds the kernel's callees and constants, which an upgrade may change in another file. numba names
its files after the function, so we add a digest of all those sources to each kernel's name.
"""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import rdkit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGES_HOME = Path(__file__).parents[1]
OWN_IMPORT = re.compile(rb"^(?:from|import) ((?:molblocks|schemas|checks|gce_eval)\b[\w.]*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile the function on first use, and keep the machine code on disk."""
    return _compile(function, _nrt=True)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, because a call would cost too much in an inner loop."""
    return _compile(function, forceinline=True)


def borrowing(function: Function) -> Function:
    """Like `inlined`, but without reference counting, which is slow. The function must allocate no array."""
    return _compile(function, forceinline=True, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    # Only kernels call a private helper. The code that would let Python call it is slow to compile.
    is_private_helper = "forceinline" in options and function.__name__.startswith("_")
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options["no_cpython_wrapper"] = is_private_helper
    digest = _digest_of_sources(Path(inspect.getfile(function)).parent)
    function.__qualname__ += f"_{digest}"
    compiled = numba.njit(**options)(function)
    # numba raises a RuntimeError if no cache folder can be written. The kernel is then compiled on every run.
    with suppress(RuntimeError):
        compiled._cache = _DispensableCache(function)  # `cache=True` does this with numba's own class.
        _delete_stale_code(Path(compiled._cache.cache_path), digest)
    return cast(Function, compiled)


def is_compiled(function: Any) -> bool:
    """Say whether the kernel has machine code, in memory or on disk, so that a call need not wait for it."""
    if numba.config.DISABLE_JIT or function.signatures:
        return True
    return bool(function.stats.cache_path and _files_of(function.py_func, function.stats.cache_path))


def _files_of(function: Callable[..., Any], cache_folder: str) -> list[Path]:
    module = Path(inspect.getfile(function)).stem
    return list(Path(cache_folder).glob(f"{module}.{function.__qualname__}-*.nb[ic]"))


class _DispensableCache(FunctionCache):  # type: ignore[misc]
    """A disk cache of machine code that falls back to compiling if a file is damaged or the disk is full."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # noqa: BLE001 (Unpickling damaged bytes can raise anything.)
            _delete(_files_of(self.function, self.cache_path))
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # noqa: BLE001 (Saving first unpickles the index, which may be beyond our repair.)
            # The index is written first, and must not point to code that is missing or of another signature.
            _delete(_files_of(self.function, self.cache_path))


@cache
def _digest_of_sources(folder: Path) -> str:
    """Hash the modules in a folder of kernels, and all those of ours that they import, however indirectly.

    RDKit's version counts too, because its atomic radii are compiled in as constants.
    """
    sources: dict[Path, bytes] = {}
    pending = list(folder.glob("*.py"))
    while pending:
        path = pending.pop()
        if path in sources or not path.is_file():
            continue
        sources[path] = path.read_bytes()
        for module in OWN_IMPORT.findall(sources[path]):
            imported = PACKAGES_HOME.joinpath(*module.decode().split("."))
            pending += [imported.with_suffix(".py"), *imported.glob("*.py")]
    everything = b"\0".join([rdkit.__version__.encode(), *sorted(sources.values())])
    return hashlib.sha256(everything).hexdigest()[:12]


@cache
def _delete_stale_code(cache_folder: Path, digest: str) -> None:
    """Delete the machine code of other sources, which pip leaves behind.

    numba gives each folder of sources a cache folder of its own, so nobody else's files are in it.
    """
    _delete(path for path in cache_folder.glob("*.nb[ic]") if digest not in path.name)


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Another process may have deleted it, or another user may own it.
            path.unlink()
