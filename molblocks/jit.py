"""Decorators that compile a function with numba. We call such a function a kernel."""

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
    """Compile the function on first use, and keep the machine code on disk."""
    return _compile(function)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, because a call would cost too much in an inner loop."""
    return _compile(function, forceinline=True)


def borrowing(function: Function) -> Function:
    """Like `inlined`, but without reference counting, which is slow. The function must allocate no array."""
    return _compile(function, forceinline=True, _nrt=False)
