"""Decide from their values whether energies have float64 precision or were cast to float32."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from schemas.dataset import LAST_FLOAT32_REVISION

MAX_FLOAT32_SHARE = 0.01
MIN_DISTINCT_SHARE = 0.5
REMEDY = (
    f"revision {LAST_FLOAT32_REVISION[:7]} and earlier hold float32 casts, and so does data that passed "
    "through with_format('numpy'); get the current revision (`3dcs-check cache` finds stale copies)"
)


@dataclass(frozen=True)
class Precision:
    """Counts that show the precision of one molecule's finite energies."""

    count: int
    non_zero: int
    exact_float32: int
    """The number of non-zero values that a round trip through float32 leaves unchanged."""
    distinct: int

    @property
    def loss(self) -> Literal["float32-values", "few-distinct"] | None:
        """The code for how precision was lost, if it was.

        Too few distinct values show a cast that a later change of unit has hidden.
        """
        if self.exact_float32 > MAX_FLOAT32_SHARE * self.non_zero:
            return "float32-values"
        return "few-distinct" if self.distinct < MIN_DISTINCT_SHARE * self.count else None

    @property
    def is_reduced(self) -> bool:
        return self.loss is not None

    def __str__(self) -> str:
        return (
            f"{self.exact_float32:,} of {self.non_zero:,} non-zero energies survive a float32 round trip, "
            f"and {self.distinct:,} of {self.count:,} are distinct"
        )


def precision_of(energies: ArrayLike) -> Precision:
    values = np.asarray(energies, np.float64)
    values = values[np.isfinite(values)]
    non_zero = values[values != 0]
    with np.errstate(over="ignore"):
        exact = np.count_nonzero(non_zero.astype(np.float32) == non_zero)
    return Precision(len(values), len(non_zero), int(exact), len(np.unique(values)))
