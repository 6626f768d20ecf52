"""What every task knows about the run. It is pickled to the workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from schemas.card import Card
from schemas.sources.rmd17 import Reference
from schemas.sources.source import ListedFile, Location, Source


class WaiverScope(NamedTuple):
    """The findings that one waiver covers."""

    check: str
    code: str
    key: str | None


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
    gating: bool = False
    has_baseline: bool = False
    keep_all_findings: bool = False
