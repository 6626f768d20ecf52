"""What every task knows about the run. It is pickled to the workers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from checks.engine.report import Command
from schemas.card import Card
from schemas.sources.rmd17 import Reference
from schemas.sources.source import ListedFile, Location, Source


class WaiverScope(NamedTuple):
    """The findings that one waiver covers. Without a file or a conformer, it covers any."""

    check: str
    code: str
    key: str | None
    file: str | None = None
    conformer: int | None = None

    def and_wider(self) -> Iterator["WaiverScope"]:
        for file, conformer in product((self.file, None), (self.conformer, None)):
            yield WaiverScope(self.check, self.code, self.key, file, conformer)


class Mirror(NamedTuple):
    location: Location | None
    files: tuple[ListedFile, ...] = ()
    problem: str | None = None
    """Why it could not be listed."""


@dataclass(frozen=True)
class Context:
    source: Source
    configs: tuple[str, ...]
    """Those asked for, whether the source has them or not."""
    card: Card
    reference: Reference | None = None
    mirrors: Mapping[str, Mirror] = field(default_factory=dict)
    waivers: Mapping[WaiverScope, str] = field(default_factory=dict)
    """The reason for each."""
    require_complete: bool = False
    strict: bool = False
    options: tuple[str, ...] = ()
    command: Command = "audit"
    has_baseline: bool = False
    has_smiles: bool = False
    keep_all_findings: bool = False

    @property
    def gating(self) -> bool:
        return self.command == "gate"

    @property
    def covers_all_configs(self) -> bool:
        return self.configs == tuple(self.card.shape.configs)
