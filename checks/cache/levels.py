"""Recognise rMD17 energies among any numbers: each molecule's energies cluster at a known level."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.dataset import LEVEL_RANGE, RMD17_LEVELS
from schemas.precision import Precision, precision_of

AROUND = 1000
LOWEST, HIGHEST = min(RMD17_LEVELS.values()) - AROUND, max(RMD17_LEVELS.values()) + AROUND

MIN_DISTINCT = 20
"""A cluster needs this many distinct values, so that a stray number or a stored mean is not reported."""
MIN_SHARE_OF_AROUND = 1 / 3
"""The share of the numbers within `AROUND` kcal/mol of a level that must be in its cluster.

Evenly spread numbers put a tenth there. rMD17's own files put half there, because they also hold the energies
of the original MD17.
"""
MIN_SHARE_OF_ALL = 0.05
"""The share of all plausible energies in a file that must be in the clusters.

A dataset of other molecules has a cluster for each formula, and one of those may lie at an rMD17 level.
"""

POOL_VALUES = 1 << 21
"""Numbers are judged in pools of about this size, which has room for all of rMD17."""
PRINTING_ERROR = 0.00051
"""A number moves by no more than this when it is printed with three or more decimals."""


class EnergyFinder:
    """Collects the numbers of one file, in any order, and judges the precision of the energies among them."""

    def __init__(self) -> None:
        self.is_narrow = False
        """Whether some of the energies are stored in a type that is narrower than float64."""
        self._molecules: list[tuple[str, Precision]] = []
        # Each float type has its own pool, so that many float64 values cannot hide a few float32 ones.
        self._pools: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, numbers: NDArray[Any]) -> None:
        if not numbers.size or numbers.itemsize < 4:  # No energy fits into float16.
            return
        low = numbers[numbers < HIGHEST]
        pool = self._pools[numbers.itemsize]
        pool += low[low > LOWEST].astype(np.float64).tobytes()
        if len(pool) >= POOL_VALUES * 8:
            self._judge(numbers.itemsize)

    def molecules(self) -> list[tuple[str, Precision]]:
        """Return the molecules that were found, each with its precision. A name can occur several times."""
        for itemsize in list(self._pools):
            self._judge(itemsize)
        return self._molecules

    def _judge(self, itemsize: int) -> None:
        found = _trajectories_in(np.frombuffer(self._pools.pop(itemsize)))
        self._molecules += [(name, precision_of(_as_computed(energies))) for name, energies in found.items()]
        self.is_narrow |= bool(found) and itemsize < 8


def _trajectories_in(numbers: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Return the energies of each molecule at whose level the numbers form a cluster."""
    if len(numbers) < MIN_DISTINCT:
        return {}
    found = {}
    for name, level in RMD17_LEVELS.items():
        around = numbers[np.abs(numbers - level) <= AROUND]
        near = around[np.abs(around - level) <= LEVEL_RANGE]
        if len(near) >= MIN_SHARE_OF_AROUND * len(around) and len(np.unique(near)) >= MIN_DISTINCT:
            found[name] = near
    return found if sum(map(len, found.values())) >= MIN_SHARE_OF_ALL * len(numbers) else {}


def _as_computed(energies: NDArray[np.float64]) -> NDArray[np.floating[Any]]:
    """Undo what a file's layout does to energies, so that the one rule of precision can judge them.

    Text moves a float32 value slightly. pandas writes -406274.03 for -406274.03125, which is the shortest
    decimal that identifies it, and other programs write a fixed number of decimals.

    A table may also repeat each energy, say for each atom. Repeats are a sign of lost precision only if the
    values lie on a grid, where most neighbours are as close as the closest.
    """
    distinct = np.unique(energies)
    some = distinct[:: len(distinct) // 100 + 1]
    cast = some.astype(np.float32)
    is_shortest = np.array_equal(cast.astype(str).astype(np.float64), some)
    if is_shortest or np.allclose(cast, some, rtol=0, atol=PRINTING_ERROR):
        return energies.astype(np.float32)
    gaps = np.diff(distinct)
    return energies if np.median(gaps) < 1.5 * gaps.min() else distinct
