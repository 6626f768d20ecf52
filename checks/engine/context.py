"""The inputs and settings of a run, which are pickled and sent to every worker."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from checks.engine.results import Command, Level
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


class Kept(NamedTuple):
    """What a run keeps beyond the counts and the first findings of each check."""

    all_findings: bool = False
    digested_levels: tuple[Level, ...] = ()
    """The findings of these levels get their digests, which may cost a second reading of their rows."""
    blames: bool = False
    """Whether to note the finding behind each unexamined unit, so that it can still be waived later."""
    content: frozenset[str] = frozenset()
    """The configs whose rows are hashed for their content digest while they are checked."""
    signatures: frozenset[str] = frozenset()
    """The configs whose rows get the signatures by which a gate compares two revisions."""
    shared_files: frozenset[str] = frozenset()
    """The files that the other revision has too, byte for byte. Their parts' results serve both audits."""


NOTHING_MORE = Kept()


@dataclass(frozen=True)
class Context:
    source: Source
    configs: tuple[str, ...]
    """The configs that were asked for, whether the source has them or not."""
    card: Card
    command: Command = "audit"
    reference: Reference | None = None
    mirrors: Mapping[str, Mirror] = field(default_factory=dict)
    waivers: Mapping[WaiverScope, str] = field(default_factory=dict)
    """The waivers, each with its reason."""
    called_for: frozenset[str] = frozenset()
    """The configs whose absence leaves the run incomplete."""
    require_complete: bool = False
    strict: bool = False
    has_baseline: bool = False
    has_smiles: bool = False
    kept: Kept = NOTHING_MORE

    def keeping(self, **more: Any) -> "Context":
        """Return this context with these fields of `kept` set."""
        return replace(self, kept=self.kept._replace(**more))

    @cached_property
    def keys_waived_by_digest(self) -> frozenset[tuple[str, str, str | None]]:
        """The check, code and key of each waiver that has a digest."""
        return frozenset((scope.check, scope.code, scope.key) for scope in self.waivers if scope.digest)

    @cached_property
    def waived_checks(self) -> frozenset[str]:
        return frozenset(scope.check for scope in self.waivers)

    @cached_property
    def waived_files(self) -> frozenset[str]:
        """The names of the files that some waiver is limited to."""
        return frozenset(scope.file for scope in self.waivers if scope.file)

    @property
    def traces_gaps(self) -> bool:
        """Whether unexamined units must be counted one by one, because a waiver may cover some of them."""
        return bool(self.waivers) or self.kept.blames

    @property
    def gating(self) -> bool:
        return self.command == "gate"

    @property
    def covers_all_configs(self) -> bool:
        return self.configs == tuple(self.card.shape.configs)
