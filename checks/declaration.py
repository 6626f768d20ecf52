"""How a check is declared. `explain`, the pytest ids and the manual's table all come from here."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from checks.report import Level
from schemas.configs import CONFIGS

if TYPE_CHECKING:
    from checks.context import Context
    from checks.tally import Tally

Step = Callable[[Any, "Tally"], None]
StepT = TypeVar("StepT", bound=Step)

SUBJECTS = ("files", "revision", *CONFIGS)


class Stage(Enum):
    """What a step is given, beside its tally."""

    FILE = auto()
    """A `HashedFile`, for each file."""
    BATCH = auto()
    """A `Batch` of rows with its MolBlocks, for each batch of each part."""
    DAMAGE = auto()
    """The `Lost` rows of a part that could not be decoded."""
    ROWS = auto()
    """`Columns`: the rows of a part, less their MolBlocks, under the rules for single rows."""
    CONFIG = auto()
    """`Columns`: the narrow columns of a whole config, under the rules across rows."""
    RELEASE = auto()
    """The `Context`, once."""
    FINISH = auto()
    """The `Context`, once, when the tally holds the sums of all tasks."""
    REVISION = auto()
    """The `Comparison` with the baseline, under `gate`."""


class Omission(NamedTuple):
    """Why a check does not run: nothing to compare with (`skipped`), or an input is lacking (`not_run`)."""

    lacks_input: bool
    reason: str


class DeclarationError(TypeError):
    """A check is declared wrongly: a bug here, never a fault of the data."""


@dataclass(frozen=True)
class Check:
    id: str
    claim: str
    unit: str
    errors: Mapping[str, str]
    """The likely cause behind each code that breaches the card."""
    warnings: Mapping[str, str]
    """Likewise for what we only infer."""
    unless: Callable[["Context"], Omission | None] | None = None
    gathers: bool = False
    """Its tasks only add up; it is judged when they are all done."""
    steps: dict[Stage, Step] = field(default_factory=dict)

    @property
    def config(self) -> str | None:
        subject = self.id.partition(".")[0]
        return subject if subject in CONFIGS else None

    @property
    def level(self) -> Level:
        return "error" if self.errors else "warning"

    @property
    def causes(self) -> dict[str, str]:
        return {**self.errors, **self.warnings}

    def level_of(self, code: str) -> Level:
        if code in self.errors:
            return "error"
        if code in self.warnings:
            return "warning"
        raise DeclarationError(f"{self.id} does not declare the code {code!r}")


DECLARED: dict[str, Check] = {}


def check(
    check_id: str,
    stage: Stage,
    *,
    unit: str,
    claim: str,
    errors: Mapping[str, str] | None = None,
    warnings: Mapping[str, str] | None = None,
    unless: Callable[["Context"], Omission | None] | None = None,
    gathers: bool = False,
) -> Callable[[StepT], StepT]:
    """Declare a check whose first step is the decorated function."""
    errors, warnings = errors or {}, warnings or {}
    if not re.fullmatch(rf"({'|'.join(SUBJECTS)})\.[a-z0-9_]+", check_id) or check_id in DECLARED:
        raise DeclarationError(f"{check_id!r} is taken, or is not SUBJECT.name")
    if not (errors or warnings) or set(errors) & set(warnings):
        raise DeclarationError(f"{check_id} needs at least one code, and each code one level")
    DECLARED[check_id] = Check(check_id, claim, unit, errors, warnings, unless, gathers)
    return step([check_id], stage)


def step(check_ids: Iterable[str], stage: Stage) -> Callable[[StepT], StepT]:
    """Give declared checks a further step."""

    def register(function: StepT) -> StepT:
        for check_id in check_ids:
            if check_id not in DECLARED or stage in DECLARED[check_id].steps:
                raise DeclarationError(f"{check_id} is undeclared, or has a {stage.name} step already")
            DECLARED[check_id].steps[stage] = function
        return function

    return register
