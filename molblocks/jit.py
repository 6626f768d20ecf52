"""The one way to compile a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # Neither the install nor the user's cache folder can be written: compile on every run.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return _compile(function)


def inlined(function: Function) -> Function:
    """A kernel's helper that is too hot to pay for a call."""
    return _compile(function, forceinline=True)


def borrowing(function: Function) -> Function:
    """An inlined kernel that allocates nothing, and so need not count references to its arrays."""
    return _compile(function, forceinline=True, _nrt=False)
