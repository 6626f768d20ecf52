"""Measure the angles, rings and double bonds that `molblocks.topology` has found."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import Floats, Molecules
from molblocks.ensembles import NONE
from molblocks.jit import borrowing, kernel
from molblocks.topology import ANGLE, AROMATIC_RING, DOUBLE_BOND, SATURATED_RING, Sites, Topologies
from molblocks.vectors import Vector, between, cross, dot, plus

NEARLY_STRAIGHT = np.sin(np.radians(160)) ** 2
"""A substituent that is this close to a double bond's line, by its squared sine, defines no plane."""


@borrowing
def _signed_squared_cosine(u: Vector, v: Vector) -> float:
    """Return a number that falls as the vectors' angle grows, and needs no root."""
    return dot(u, v) * abs(dot(u, v)) / (dot(u, u) * dot(v, v))


@borrowing
def _squared_pucker(xyz: Floats, origin: int, sites: Sites, site: Any) -> float:
    """Return the squared distance of a ring's farthest atom from its mean plane, by Newell's method."""
    size, first = 5 if sites[site, 5] == NONE else 6, origin + sites[site, 0]
    centre = normal = previous = (0.0, 0.0, 0.0)
    for place in range(1, size):
        here = between(xyz, first, origin + sites[site, place])
        centre, normal = plus(centre, here, 1 / size), plus(normal, cross(previous, here), 1.0)
        previous = here
    level, farthest = dot(centre, normal), 0.0
    for place in range(size):
        farthest = max(farthest, abs(dot(between(xyz, first, origin + sites[site, place]), normal) - level))
    return farthest * farthest / dot(normal, normal)


@borrowing
def _normal_at(xyz: Floats, origin: int, sites: Sites, site: Any, end: int, axis: Vector) -> Vector:
    """Return the normal of the plane at one end of a double bond, averaged over its substituents."""
    normal = (0.0, 0.0, 0.0)
    for place, side in ((1, 1.0), (2, -1.0)):
        substituent = sites[site, 3 * end + place]
        if substituent != NONE:
            arm = between(xyz, origin + sites[site, 3 * end], origin + substituent)
            own = cross(axis, arm)
            if dot(own, own) > NEARLY_STRAIGHT * dot(axis, axis) * dot(arm, arm):
                normal = plus(normal, own, side / np.sqrt(dot(own, own)))
    return normal


@borrowing
def _badness(kind: int, xyz: Floats, origin: int, sites: Sites, site: Any) -> float:
    """Return a number that grows as a site gets worse, or NaN if its atoms define nothing to measure."""
    if kind == ANGLE:
        vertex = origin + sites[site, 1]
        return _signed_squared_cosine(
            between(xyz, vertex, origin + sites[site, 0]), between(xyz, vertex, origin + sites[site, 2])
        )
    if kind == DOUBLE_BOND:
        axis = between(xyz, origin + sites[site, 0], origin + sites[site, 3])
        first, second = (
            _normal_at(xyz, origin, sites, site, 0, axis),
            _normal_at(xyz, origin, sites, site, 1, axis),
        )
        return -abs(_signed_squared_cosine(first, second))
    return _squared_pucker(xyz, origin, sites, site) * (1 if kind == AROMATIC_RING else -1)


@kernel
def _worst_sites(molecules: Molecules, topologies: Topologies, kind: int) -> tuple[Floats, NDArray[np.int64]]:
    badness, worst = np.full(len(molecules.ok), np.nan), np.full(len(molecules.ok), NONE)
    xyz, sites, bounds = molecules.xyz, topologies.sites[kind], topologies.bounds
    for block in range(len(worst)):
        model, origin, highest, at = topologies.model[block], molecules.atom_start[block], -np.inf, NONE
        for site in range(bounds[model, kind], bounds[model + 1, kind] if molecules.ok[block] else 0):
            value = _badness(kind, xyz, origin, sites, np.uint64(site))
            highest, at = (value, site) if value > highest else (highest, at)
        if at != NONE:
            badness[block], worst[block] = highest, at
    return badness, worst


def worst_sites(molecules: Molecules, topologies: Topologies, kind: int) -> tuple[Floats, NDArray[np.int64]]:
    """Return each block's worst value for this kind of site, or NaN, and the row of that site.

    The value is the smallest angle or the largest twist, in degrees. For a ring it is the distance in Å of
    the farthest atom from the plane, in the most bent aromatic ring or in the flattest saturated one.
    """
    badness, worst = _worst_sites(molecules, topologies, kind)
    root = np.sqrt(np.abs(badness))
    if kind in (AROMATIC_RING, SATURATED_RING):
        return root, worst
    return np.degrees(np.arccos(np.clip(np.copysign(root, badness) if kind == ANGLE else root, -1, 1))), worst
