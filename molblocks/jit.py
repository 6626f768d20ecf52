"""Decorators that compile a function with numba. We call such a function a kernel.

numba keeps machine code on disk, and takes it to be fresh while the kernel's own file is unchanged. But that
code also holds the kernel's callees and constants, which an upgrade may change in another file. numba names
its files after the function, so we add a digest of all those sources to each kernel's name.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import rdkit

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
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # Neither the install nor the user's cache folder can be written: compile on every run.
        return cast(Function, numba.njit(**options)(function))
    if not numba.config.DISABLE_JIT:
        _delete_stale_code(Path(compiled.stats.cache_path), digest)
    return cast(Function, compiled)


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
    return hashlib.sha256(b"\0".join([rdkit.__version__.encode(), *sorted(sources.values())])).hexdigest()[
        :12
    ]


@cache
def _delete_stale_code(cache_folder: Path, digest: str) -> None:
    """Delete the machine code of other sources, which pip leaves behind.

    numba gives each folder of sources a cache folder of its own, so nobody else's files are in it.
    """
    for path in cache_folder.glob("*.nb[ic]"):
        if digest not in path.name:
            with suppress(OSError):  # Another process may have deleted it, or another user may own it.
                path.unlink()
