"""Arithmetic on three-dimensional vectors inside kernels. They are tuples, so that nothing is allocated."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import Floats
from molblocks.jit import borrowing

Vector = tuple[float, float, float]


@borrowing
def between(xyz: NDArray[np.floating], start: Any, end: Any) -> Vector:
    a, b = np.uint64(start), np.uint64(end)
    return xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]


@borrowing
def dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@borrowing
def cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@borrowing
def plus(u: Vector, v: Vector, times: float) -> Vector:
    return u[0] + times * v[0], u[1] + times * v[1], u[2] + times * v[2]


@borrowing
def squared_distance(xyz: NDArray[np.floating], a: Any, b: Any) -> float:
    return dot(between(xyz, a, b), between(xyz, a, b))


@borrowing
def dihedral(xyz: Floats, a: int, b: int, c: int, d: int) -> float:
    """Return the dihedral angle of four atoms in degrees, with IUPAC's sign."""
    first, axis, last = between(xyz, a, b), between(xyz, b, c), between(xyz, c, d)
    sine = np.sqrt(dot(axis, axis)) * dot(first, cross(axis, last))
    return float(np.degrees(np.arctan2(sine, dot(cross(first, axis), cross(axis, last)))))
