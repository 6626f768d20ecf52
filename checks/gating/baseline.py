"""Open and audit the baseline, as far as it differs from the candidate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.identity import Identity
from checks.engine.plan import Request
from checks.reports.outcome import UncomparedConfig
from checks.rules.files.integrity import undeclared_configs
from checks.rules.files.mirror import MIRROR
from checks.rules.files.pinned import CHECKSUM, CONTENT
from schemas.shape import Shape
from schemas.sources.files import DataFile
from schemas.sources.readme import Readme
from schemas.sources.served import altered_by_readme, as_served
from schemas.sources.source import Location, Source
from threedcs_common.errors import CannotRun


@dataclass(frozen=True)
class Baseline:
    """The released revision that a gate compares its candidate with."""

    location: Location
    identity: Identity
    """The baseline's files, in the order in which `load_dataset` serves them, and their digests."""
    readme: Readme | None = None
    identical: frozenset[str] = frozenset()
    """The configs that have the same bytes in both revisions."""
    audited: tuple[str, ...] = ()
    """The configs that have to be audited in the baseline too."""
    removed: tuple[UncomparedConfig, ...] = ()
    """The configs that the baseline has and the candidate lacks."""
    problem: str | None = None
    """The reason why the baseline could not be opened. The candidate's faults are still worth knowing."""

    def sharing(self, request: Request, own: Identity, other: Identity) -> Request:
        """Return the request by which one of the revisions is audited for the comparison."""
        known = {(file.config, other.known_sha256.get(file.name)) for file in other.source.files}
        digests = ((file, own.known_sha256.get(file.name)) for file in own.source.files)
        differing = set(self.audited) - self.identical
        return replace(
            request,
            review=replace(
                request.review, keeps_all=True, digested_levels=request.review.digested_levels or ("error",)
            ),
            needs=request.needs | Needs(index=differing, signatures=differing),
            shared={
                file.name: digest
                for file, digest in digests
                if digest and file.config in self.audited and (file.config, digest) in known
            },
        )


def open_baseline(location: Location, context: Context, candidate: Identity) -> Baseline:
    """Open the baseline and hash both revisions, to learn which configs and files they share."""
    try:
        return _opened(location, context, candidate)
    except CannotRun as error:
        nothing = Identity(Source(location.label, Path(), {}), candidate.executor)
        return Baseline(location, nothing, problem=str(error))


def _opened(location: Location, context: Context, candidate: Identity) -> Baseline:
    ours, shape = context.source.configs, context.card.shape
    own_digests = {config: candidate.sha256(files.files) for config, files in candidate.served.items()}
    source, identical = location.outline(list(ours)), set()
    if not source.configs:
        raise CannotRun(f"the baseline {location.label} holds no data of {', '.join(ours)}")
    source = _with_own_columns(as_served(source), shape)
    identity = Identity(source, candidate.executor)
    identity.sha256([*source.files, *source.unknown], copy_of=candidate)
    identity.refuse_damaged_downloads()
    for config, files in source.configs.items():
        has_same_bytes = identity.sha256(files.files) == own_digests[config]
        if has_same_bytes and not altered_by_readme(source, config):
            identical.add(config)
    audited = tuple(
        config for config in source.configs if config in _with_partners(set(ours) - identical, shape)
    )
    removed = (
        one for config in context.configs if config not in ours for one in _if_present(config, location)
    )
    return Baseline(location, identity, location.readme(), frozenset(identical), audited, tuple(removed))


def baseline_request(baseline: Baseline, candidate: Request, own: Identity) -> Request:
    """Ask for the candidate's checks on the baseline. Nothing that they find counts against the candidate."""
    source, (checks, _) = baseline.identity.source, candidate.selection
    # The README and the footers of all configs are checked, but only the rows of those that are audited.
    card = replace(candidate.context.card, figures={}, sha256={}, content={})
    context = replace(candidate.context, source=source, configs=baseline.audited, card=card, mirrors={})
    unneeded = [name for name, check in checks.items() if check.config not in (None, *baseline.audited)]
    # The candidate's digests and mirrors do not describe the baseline.
    selection = candidate.selection.without([*unneeded, CHECKSUM.id, CONTENT.id, MIRROR.id], "not needed")
    return baseline.sharing(Request(context, selection, candidate.review), baseline.identity, own)


def other_configs(candidate: Identity, baseline: Baseline) -> Iterator[UncomparedConfig]:
    """Yield the configs that differ and cannot be compared: removed ones, and those that no check knows."""
    yield from baseline.removed
    ours, theirs = undeclared_configs(candidate.source), undeclared_configs(baseline.identity.source)
    for config in {**theirs, **ours}:
        old, new = theirs.get(config, []), ours.get(config, [])
        if not old or not new:
            yield UncomparedConfig(config, "removed" if old else "added", _rows(old), _rows(new))
        elif baseline.identity.sha256(old) != candidate.sha256(new):
            yield UncomparedConfig(config, "changed", _rows(old), _rows(new))


def _if_present(config: str, location: Location) -> Iterator[UncomparedConfig]:
    if location.is_remote:  # The Hub's listing shows whether the config existed, without a download.
        if location.listing(config):
            yield UncomparedConfig(config, "removed")
    elif files := location.open([config]).configs.get(config):
        yield UncomparedConfig(config, "removed", _rows(files.files))


def _rows(files: Sequence[DataFile]) -> int | None:
    """Return the number of rows, or None if there is no file or one was not opened."""
    return sum(file.rows for file in files) if files and all(file.schema for file in files) else None


def _with_partners(configs: set[str], shape: Shape) -> set[str]:
    """Add the frames of any energies and the energies of any frames, whose checks look at each other."""
    pairs = [{config, frames} for config in shape.configs if (frames := shape.frames_of(config))]
    touched = configs.union(*(pair for pair in pairs if pair & configs))
    return touched if touched == configs else _with_partners(touched, shape)


def _with_own_columns(baseline: Source, shape: Shape) -> Source:
    """Stop expecting the declared columns that the baseline lacks, since only the candidate adds them."""
    stored = {(file.config, name) for file in baseline.files if file.schema for name in file.schema.names}
    return baseline.shaped(
        replace(shape, columns=tuple(c for c in shape.columns if (c.config, c.name) in stored))
    )
