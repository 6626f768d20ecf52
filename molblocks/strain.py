"""Measure the sites that `molblocks.topology` has found, and compare each with its limits."""

from typing import Any, NamedTuple

import numpy as np

from molblocks.blocks import Floats, Indices, Mask, Molecules
from molblocks.ensembles import NONE
from molblocks.jit import borrowing, kernel
from molblocks.limits import ANGLE, DOUBLE_BOND, LIMITS, RULE_COUNT, TETRAHEDRAL_SUM, TRIGONAL_SUM
from molblocks.topology import CASE, Sites, Topologies
from molblocks.vectors import Vector, between, cross, dot, plus

NEARLY_STRAIGHT = np.sin(np.radians(160)) ** 2
"""A substituent defines no plane if the squared sine of its angle to the double bond is below this."""
_ANGLES_IN_A_SITE = np.where(np.isin(range(RULE_COUNT), (TRIGONAL_SUM, TETRAHEDRAL_SUM)), 3, 1)
_COSINES = np.cos(np.radians(np.clip(LIMITS / _ANGLES_IN_A_SITE[:, None, None], 0, 180)))
SQUARED_COSINES = _COSINES * np.abs(_COSINES)
"""The limits on each angle of a site, as signed squared cosines. For a sum, each angle gets a third.

A site is sound if all its angles are within these. That test needs no root and no arc cosine, and clears most
sites.
"""


class WorstSites(NamedTuple):
    """The site that is closest to a limit or farthest beyond one, for each rule and each block."""

    site: Indices
    """The site's row in its rule's table, or NONE."""
    value: Floats
    """This is in the unit of `molblocks.limits.LIMITS`, or NaN."""
    is_broken: Mask


@borrowing
def _angle(u: Vector, v: Vector) -> float:
    """Return the angle of two vectors in degrees, or NaN if one has no length."""
    cosine = dot(u, v) / np.sqrt(dot(u, u) * dot(v, v))
    return float(np.degrees(np.arccos(np.sign(cosine) if abs(cosine) > 1 else cosine)))


@borrowing
def _keeps_limits(u: Vector, v: Vector, rule: int, case: Any) -> Any:
    square, lengths = dot(u, v) * abs(dot(u, v)), dot(u, u) * dot(v, v)
    highest, lowest = SQUARED_COSINES[rule, case, 0], SQUARED_COSINES[rule, case, 1]
    return (square < highest * lengths) & (square > lowest * lengths)


@borrowing
def _pucker(xyz: Floats, origin: int, sites: Sites, site: Any) -> float:
    """Return the distance of a ring's farthest atom from its mean plane, by Newell's method."""
    size, first = 5 if sites[site, 5] == NONE else 6, origin + sites[site, 0]
    centre = normal = previous = (0.0, 0.0, 0.0)
    for place in range(1, size):
        here = between(xyz, first, origin + sites[site, place])
        centre, normal = plus(centre, here, 1 / size), plus(normal, cross(previous, here), 1.0)
        previous = here
    level, farthest = dot(centre, normal), 0.0
    for place in range(size):
        farthest = max(farthest, abs(dot(between(xyz, first, origin + sites[site, place]), normal) - level))
    return float(farthest / np.sqrt(dot(normal, normal)))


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
def _arms(
    xyz: Floats, origin: int, sites: Sites, site: Any, centre: int, one: int, other: int
) -> tuple[Vector, Vector]:
    """Return the vectors from one of a site's atoms to two others. The three are given by their places."""
    start = origin + sites[site, centre]
    return between(xyz, start, origin + sites[site, one]), between(xyz, start, origin + sites[site, other])


@borrowing
def _is_plainly_sound(rule: int, xyz: Floats, origin: int, sites: Sites, site: Any) -> Any:
    if rule == ANGLE:
        u, v = _arms(xyz, origin, sites, site, 1, 0, 2)
        return _keeps_limits(u, v, rule, np.uint64(sites[site, CASE]))
    if rule in (TRIGONAL_SUM, TETRAHEDRAL_SUM):
        (u, v), (_, w) = _arms(xyz, origin, sites, site, 0, 1, 2), _arms(xyz, origin, sites, site, 0, 1, 3)
        return _keeps_limits(u, v, rule, 0) & _keeps_limits(v, w, rule, 0) & _keeps_limits(u, w, rule, 0)
    return False


@borrowing
def _measure(rule: int, xyz: Floats, origin: int, sites: Sites, site: Any) -> float:
    """Return a site's value, or NaN if its atoms define nothing to measure."""
    if rule == ANGLE:
        u, v = _arms(xyz, origin, sites, site, 1, 0, 2)
        return _angle(u, v)
    if rule in (TRIGONAL_SUM, TETRAHEDRAL_SUM):
        (u, v), (_, w) = _arms(xyz, origin, sites, site, 0, 1, 2), _arms(xyz, origin, sites, site, 0, 1, 3)
        return _angle(u, v) + _angle(v, w) + _angle(u, w)
    if rule == DOUBLE_BOND:
        axis = between(xyz, origin + sites[site, 0], origin + sites[site, 3])
        first = _normal_at(xyz, origin, sites, site, 0, axis)
        return 90 - abs(90 - _angle(first, _normal_at(xyz, origin, sites, site, 1, axis)))
    return _pucker(xyz, origin, sites, site)


@kernel
def worst_sites(molecules: Molecules, topologies: Topologies, even_if_sound: bool) -> WorstSites:
    """Find each block's worst site under each rule. A sound one is given only if wanted `even_if_sound`."""
    shape, xyz, bounds = (RULE_COUNT, len(molecules.ok)), molecules.xyz, topologies.bounds
    worst, values, is_broken = np.full(shape, NONE), np.full(shape, np.nan), np.zeros(shape, np.bool_)
    for rule in range(RULE_COUNT):
        sites = topologies.sites[rule]
        for block in range(len(molecules.ok)):
            model, origin = topologies.model[block], molecules.atom_start[block]
            largest_excess = -np.inf if even_if_sound else 0.0
            first, stop = bounds[model, rule], bounds[model + 1, rule] if molecules.ok[block] else 0
            for site in range(np.uint64(first), np.uint64(stop)):
                if _is_plainly_sound(rule, xyz, origin, sites, site) and not even_if_sound:
                    continue
                value, case = _measure(rule, xyz, origin, sites, site), sites[site, CASE]
                excess = max(LIMITS[rule, case, 0] - value, value - LIMITS[rule, case, 1])
                if excess > largest_excess:
                    largest_excess, worst[rule, block], values[rule, block] = excess, site, value
            is_broken[rule, block] = largest_excess > 0
    return WorstSites(worst, values, is_broken)
