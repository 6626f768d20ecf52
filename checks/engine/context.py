"""The inputs and settings of a run, which are pickled and sent to every worker."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from checks.engine.report import Command, Level
from schemas.card import Card
from schemas.loading.rows import Place
from schemas.sources.rmd17.reference import Reference
from schemas.sources.source import ListedFile, Location, Source


class WaiverScope(NamedTuple):
    """The findings that one waiver covers. A `file`, `conformer` or `digest` of None matches any."""

    check: str
    code: str
    key: str | None
    file: str | None = None
    conformer: int | None = None
    digest: str | None = None

    def and_wider(self) -> Iterator["WaiverScope"]:
        for narrowing in product((self.file, None), (self.conformer, None), (self.digest, None)):
            yield WaiverScope(self.check, self.code, self.key, *narrowing)


class FindingKey(NamedTuple):
    """The fields that identify a finding, by which a waiver for it is looked up."""

    check: str
    code: str
    place: Place
    conformer: int | None = None
    extent: str | None = None
    """The size of the fault, if its row alone does not determine that. A waiver ends when this changes."""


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
    reference: Reference | None = None
    mirrors: Mapping[str, Mirror] = field(default_factory=dict)
    waivers: Mapping[WaiverScope, str] = field(default_factory=dict)
    """The waivers, each with its reason."""
    called_for: frozenset[str] = frozenset()
    """The configs whose absence leaves the run incomplete."""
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
    known_sha256: Mapping[str, str] = field(default_factory=dict)
    """The digests of the files that this run has hashed already, by name."""
    shared_files: frozenset[str] = frozenset()
    """The names of the files that the other revision of a gate has too, byte for byte."""

    @cached_property
    def keys_waived_by_digest(self) -> frozenset[tuple[str, str, str | None]]:
        """The check, code and key of each waiver that has a digest."""
        return frozenset((scope.check, scope.code, scope.key) for scope in self.waivers if scope.digest)

    @cached_property
    def waived_files(self) -> frozenset[str]:
        """The names of the files that some waiver is limited to."""
        return frozenset(scope.file for scope in self.waivers if scope.file)

    @property
    def gating(self) -> bool:
        return self.command == "gate"

    @property
    def covers_all_configs(self) -> bool:
        return self.configs == tuple(self.card.shape.configs)
