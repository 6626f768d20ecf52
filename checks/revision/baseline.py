"""Open and audit the baseline, as far as it differs from the candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.plan import Plan, make_plan
from checks.revision.reuse import PartResults
from schemas.errors import CannotRun
from schemas.shape import Shape
from schemas.sources.files import sha256_of
from schemas.sources.served import as_served, served_order
from schemas.sources.source import Location, Source


@dataclass(frozen=True)
class Baseline:
    location: Location
    source: Source
    """The baseline's files, in the order in which `load_dataset` serves them.

    A config that is identical to the candidate's may not have been fetched from the Hub.
    """
    digests: Mapping[str, str]
    identical: frozenset[str]
    audited: tuple[str, ...]
    audit: Collector
    """The results of the candidate's checks on the `audited` configs. They never count against the
    candidate.
    """


def digests_of(source: Source, executor: Executor, known: Mapping[str, str]) -> dict[str, str]:
    """Return the SHA-256 of every file that can be opened, hashing those that are not `known` yet.

    An unknown file on the Hub is not fetched, so its digest is taken from the Hub's listing.
    """
    known = {
        file.name: one.value
        for file in source.unknown
        for one in file.digests
        if one.algorithm == "sha256" and source.repo
    } | dict(known)
    files = [file for file in (*source.files, *source.unknown) if file.name not in known]
    found: list[str | None] = []
    if files:
        executor.run(
            "hashing", sha256_of, [f.path for f in files], [f.size * 1e-9 for f in files], found.append
        )
    return {**known, **{file.name: digest for file, digest in zip(files, found, strict=True) if digest}}


def examine_baseline(
    candidate: Collector, parts: PartResults, location: Location, executor: Executor
) -> Baseline:
    """Open the baseline, and audit its configs that differ from the candidate's.

    `parts` has the results of the candidate's audit, which stand for the files that both revisions share.
    """
    context = candidate.plan.context
    ours, shape = context.source.configs, context.card.shape
    own_digests = {
        config: [candidate.identity.sha256.get(file.name) for file in files.files]
        for config, files in as_served(context.source).configs.items()
    }
    wanted = set(ours)
    # The Hub lists each file's digest, so a config that is identical need not be downloaded.
    if location.is_remote:
        wanted = {config for config in ours if _listed_digests(location, config) != own_digests[config]}
    identical = set(ours) - wanted
    source = location.open([config for config in ours if config in _with_partners(wanted, shape)])
    if not source.configs and not identical:
        raise CannotRun(f"the baseline {location.label} holds no data of {', '.join(ours)}")
    source = _with_own_columns(as_served(source), shape)
    digests = digests_of(source, executor, {})
    for config, files in source.configs.items():
        if [digests.get(file.name, "") for file in files.files] == own_digests[config]:
            identical.add(config)
    audited = tuple(
        config for config in source.configs if config in _with_partners(set(ours) - identical, shape)
    )
    plan = _plan_like(candidate.plan, replace(source, unknown=()), audited)
    audit, known = Collector(plan), parts.known_results(plan, candidate.identity.sha256, digests)
    if not run_plan(audit, executor, "auditing the baseline", known=known):
        raise CannotRun(f"the baseline could not be audited: {audit.report().problems[0]}")
    return Baseline(location, source, digests, frozenset(identical), audited, audit)


def _listed_digests(location: Location, config: str) -> list[str]:
    """Return the digests of the config's files on the Hub, in the order that `load_dataset` reads them."""
    digests = {file.name: file.digest.value for file in location.listing(config)}
    return [digests[name] for name in served_order(location.readme(), config, list(digests))]


def _with_partners(configs: set[str], shape: Shape) -> set[str]:
    """Add the frames of any energies and the energies of any frames, whose checks look at each other."""
    pairs = [{config, frames} for config in shape.configs if (frames := shape.frames_of(config))]
    touched = configs.union(*(pair for pair in pairs if pair & configs))
    return touched if touched == configs else _with_partners(touched, shape)


def _with_own_columns(baseline: Source, shape: Shape) -> Source:
    """Stop expecting the declared columns that the baseline does not have, since only the candidate adds
    them.
    """
    stored = {(file.config, name) for file in baseline.files if file.schema for name in file.schema.names}
    return baseline.shaped(
        replace(shape, columns=tuple(c for c in shape.columns if (c.config, c.name) in stored))
    )


def _plan_like(own_plan: Plan, source: Source, configs: tuple[str, ...]) -> Plan:
    """Plan the candidate's checks for these configs of the baseline, without the candidate's own figures."""
    card = replace(own_plan.context.card, figures={}, sha256={}, content={})
    context = replace(own_plan.context, source=source, card=card, mirrors={}, content_wanted=frozenset())
    others = [
        name for name, check in own_plan.checks.items() if not configs or check.config not in (None, *configs)
    ]
    plan = make_plan(
        context, own_plan.checks, dict.fromkeys((*own_plan.skip, *others, "files.checksum"), "not needed")
    )
    return replace(plan, tasks=tuple(task for task in plan.tasks if task.config in (None, *configs)))
