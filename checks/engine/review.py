"""What a run does with a finding beyond counting it: apply waivers, add its digests, and keep it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from checks.engine.part import Part
from checks.engine.results import Level
from checks.engine.row_digests import RowDigests
from schemas.loading.rows import Place

MAX_KEY_LENGTH = 1000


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
    columns: tuple[str, ...] = ()
    """The columns that the finding is about, beyond those that every row of its kind has."""


def shortened(key: str | None) -> str | None:
    return key and key[:MAX_KEY_LENGTH]


@dataclass(frozen=True)
class Review:
    """How a run treats its findings. By default it counts them, and keeps the first of each cause."""

    waivers: Mapping[WaiverScope, str] = field(default_factory=dict)
    """The waivers, each with its reason."""
    keeps_all: bool = False
    digested_levels: tuple[Level, ...] = ()
    """The findings of these levels get their digests."""
    may_waive_later: bool = False
    """Whether more waivers may be applied after the run, as `--accept-baseline` does."""
    carried: frozenset[WaiverScope] = frozenset()
    """Those of the waivers that came with a release, and not from the user."""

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
    def needs_digests(self) -> bool:
        return bool(self.digested_levels or self.keys_waived_by_digest)

    @property
    def traces_gaps(self) -> bool:
        """Whether unexamined units must be counted one by one, because a waiver may cover some of them."""
        return bool(self.waivers) or self.may_waive_later


class FindingDigests(NamedTuple):
    row: str | None
    """The digest of the finding's whole row, if it has one."""
    tie: str
    """The digest that a new waiver is tied to."""
    tie_to_whole: str
    """The digest that versions before 0.5 stored in waivers. It covers the whole row, or the whole file."""


@dataclass(frozen=True)
class Reviewer:
    """Applies a review to the findings of one task."""

    review: Review
    row_digests: RowDigests
    part: Part | None = None
    """The task's part, which has the names of its files for the waivers that name one."""

    def waiver_of(self, fault: FindingKey, message: str = "") -> WaiverScope | None:
        if fault.check not in self.review.waived_checks:
            return None
        name = fault.check, fault.code, shortened(fault.place.key)
        file = (self.part.locate(fault.place) if self.part else fault.place).file
        digests: tuple[str | None, ...] = (None,)
        if name in self.review.keys_waived_by_digest:
            found = self.digests(fault, message)
            digests = found.tie, found.tie_to_whole
        scopes = (WaiverScope(*name, file, fault.conformer, digest) for digest in digests)
        return next(
            (one for scope in scopes for one in scope.and_wider() if one in self.review.waivers), None
        )

    def digests(self, fault: FindingKey, message: str) -> FindingDigests:
        """Return the digests of a fault.

        A fault that has neither a readable row nor an extent is tied to its data file's bytes. If it has no
        such file either, it is tied to its message, which then gives what was found.
        """
        whole_row, own_columns = self.row_digests.of_row(fault.place, fault.columns)
        if whole_row:
            return FindingDigests(whole_row, _tie(own_columns, fault.extent), _tie(whole_row, fault.extent))
        to_file = _tie(None, self.row_digests.of_file(fault.place.file or "") or message)
        return FindingDigests(None, to_file if fault.extent is None else _tie(None, fault.extent), to_file)


def _tie(row_digest: str | None, extent: str | None) -> str:
    if row_digest and extent is None:
        return row_digest
    return xxh3_128_hexdigest(f"{row_digest or ''} {extent}".encode(errors="backslashreplace"))
