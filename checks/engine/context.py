"""What a check may know of its run. It is pickled and sent to every worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from checks.engine.results import Command
from schemas.card import Card
from schemas.sources.rmd17.reference import Reference
from schemas.sources.source import ListedFile, Location, Source


class Mirror(NamedTuple):
    location: Location | None
    files: tuple[ListedFile, ...] = ()
    problem: str | None = None
    """The reason why the mirror's files could not be listed, if they could not."""


@dataclass(frozen=True)
class Context:
    source: Source
    configs: tuple[str, ...]
    """The configs that were asked for, whether the source has them or not."""
    card: Card
    command: Command = "audit"
    reference: Reference | None = None
    mirrors: Mapping[str, Mirror] = field(default_factory=dict)
    called_for: frozenset[str] = frozenset()
    """The configs whose absence leaves the run incomplete."""
    require_complete: bool = False
    strict: bool = False
    has_baseline: bool = False

    @property
    def gating(self) -> bool:
        return self.command == "gate"

    @property
    def covers_all_configs(self) -> bool:
        return self.configs == tuple(self.card.shape.configs)
