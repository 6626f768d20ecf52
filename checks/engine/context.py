"""What every task knows about the run. It is pickled to the workers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from checks.engine.report import Command, Level
from schemas.card import Card
from schemas.loading.rows import Place
from schemas.sources.rmd17 import Reference
from schemas.sources.source import ListedFile, Location, Source


class WaiverScope(NamedTuple):
    """The findings that one waiver covers. Without a file, a conformer or a digest, it covers any."""

    check: str
    code: str
    key: str | None
    file: str | None = None
    conformer: int | None = None
    digest: str | None = None

    def and_wider(self) -> Iterator["WaiverScope"]:
        for narrowing in product((self.file, None), (self.conformer, None), (self.digest, None)):
            yield WaiverScope(self.check, self.code, self.key, *narrowing)


class Fault(NamedTuple):
    """What identifies a finding, so that a waiver for it can be looked up."""

    check: str
    code: str
    place: Place
    conformer: int | None = None
    extent: str | None = None
    """How bad the fault is, where its row alone does not say. A waiver ends when this changes."""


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
    digested_levels: tuple[Level, ...] = ()
    """The findings of these levels get their digests, which may cost a second reading of their rows."""
    content_wanted: frozenset[str] = frozenset()
    """The configs whose content digest is computed while their rows are checked."""

    @cached_property
    def keys_waived_by_digest(self) -> frozenset[tuple[str, str, str | None]]:
        """The check, code and key of each waiver that has a digest."""
        return frozenset((scope.check, scope.code, scope.key) for scope in self.waivers if scope.digest)

    @property
    def gating(self) -> bool:
        return self.command == "gate"

    @property
    def covers_all_configs(self) -> bool:
        return self.configs == tuple(self.card.shape.configs)
