"""The description of a check, from which `explain`, the reports and the manual's table are made."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from checks.engine.results import Level
from schemas.card_shape import CONFIG_NAME

WIDESPREAD = "widespread"
RELEASE_SUBJECTS = ("files", "revision")
"""The first part of the id of a check that belongs to no single config."""


class DeclarationError(TypeError):
    """A check is declared wrongly. This is a bug in its code, and never a fault of the data."""


class WhyNotRun(NamedTuple):
    reason: str
    lacks_input: bool


def skipped(reason: str) -> WhyNotRun:
    """Describe a check that was left out or has nothing to compare with. The verdict can still be `pass`."""
    return WhyNotRun(reason, lacks_input=False)


def lacking(reason: str) -> WhyNotRun:
    """Describe a check that needs an input which it was not given. Its status will be `not_run`."""
    return WhyNotRun(reason, lacks_input=True)


@dataclass(eq=False)
class Claim:
    id: str
    claim: str
    unit: str
    """The plural noun for the things that the check examines, such as `rows`."""
    errors: Mapping[str, str] = field(default_factory=dict)
    """The likely cause of each error code. An error is a breach of something that the dataset card states."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """The likely cause of each warning code. A warning is a breach of something that we only infer."""

    widespread: tuple[str, ...] = ()
    """The warnings that become an error when most rows have them, because no valid release would."""
    worst: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """For a code whose largest `value` is not its worst, a NumPy function that is largest at the worst."""
    columns: tuple[str, ...] = ()
    """The columns that all its findings are about, beyond those that every row of its kind has."""

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"{CONFIG_NAME.pattern}\.[a-z0-9_]+", self.id):
            raise DeclarationError(
                f"{self.id!r} is not CONFIG.name, in lower case, such as rotation.no_iodine"
            )
        if (self.claim and not self.causes) or set(self.errors) & set(self.warnings):
            raise DeclarationError(f"{self.id} needs at least one code, and each code one level")
        if self.widespread:
            self.errors = {
                **self.errors,
                WIDESPREAD: "Most rows of a config or a file have this warning, so the pipeline is at fault.",
            }

    @property
    def subject(self) -> str:
        return self.id.partition(".")[0]

    @property
    def config(self) -> str | None:
        return None if self.subject in RELEASE_SUBJECTS else self.subject

    @property
    def name(self) -> str:
        return self.id.partition(".")[2]

    @property
    def level(self) -> Level:
        return "error" if self.errors.keys() - {WIDESPREAD} else "warning"

    @property
    def causes(self) -> dict[str, str]:
        return {**self.errors, **self.warnings}

    def severity(self, code: str, value: Any) -> Any:
        """Return what ranks the findings of a code, for a value or for an array of values."""
        return self.worst[code](value) if code in self.worst else value

    def level_of(self, code: str) -> Level:
        if code not in self.errors and code not in self.warnings:
            raise DeclarationError(f"{self.id} does not declare the code {code!r}")
        return "error" if code in self.errors else "warning"
