"""The definitions of the metrics, in NumPy. The loops that must be compiled are in `kernels`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Metric(Generic[Subject]):
    """The one declaration of a metric. Scoring, output files and comparisons all follow from it."""

    name: str
    better: Literal["higher", "lower"] | None
    """Which values are better, or None for a figure that describes a model without ranking it."""
    compute: Callable[[Subject], Any]
    bounds: tuple[float, float] = (0, 1)
    is_diagnostic: bool = False
    """Whether a shortcut, such as noise, can win it. Tables then set it apart and never star a difference."""
