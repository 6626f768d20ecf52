"""Open and audit the baseline, as far as it differs from the candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from checks.engine.collector import Collector
from checks.engine.context import Context
from checks.engine.executor import Executor, run_plan
from checks.engine.plan import Plan, make_plan
from checks.revision.hashing import by_size, digests_of
from checks.revision.reuse import PartResults
from schemas.errors import CannotRun
from schemas.shape import Shape
from schemas.sources.declarations import ConfigEntry
from schemas.sources.served import altered_by_readme, as_served, served_order
from schemas.sources.source import Location, Source


@dataclass(frozen=True)
class Baseline:
    """The released revision that a gate compares its candidate with."""

    location: Location
    source: Source
    """The baseline's files, in the order in which `load_dataset` serves them.

    A config that is identical to the candidate's may not have been fetched from the Hub.
    """
    digests: Mapping[str, str]
    identical: frozenset[str]
    """The configs that have the same bytes in both revisions."""
    audited: tuple[str, ...]
    """The configs that have to be audited in the baseline too."""

    def files_shared_by(self, candidate: Context) -> frozenset[str]:
        """Return the names of the candidate's files that the baseline has too, in the same config."""
        known = {(file.config, self.digests.get(file.name, "")) for file in self.source.files}
        return frozenset(
            file.name
            for file in candidate.source.files
            if file.config in self.identical or (file.config, candidate.known_sha256.get(file.name)) in known
        )


def open_baseline(location: Location, candidate: Context, executor: Executor) -> Baseline:
    """Open and hash the baseline. The candidate's files must have been hashed already."""
    ours, shape = candidate.source.configs, candidate.card.shape
    own_digests = {
        config: [candidate.known_sha256.get(file.name) for file in files.files]
        for config, files in as_served(candidate.source).configs.items()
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
    digests = digests_of(source, executor, {}, by_size(candidate.source.files, candidate.known_sha256))
    for config, files in source.configs.items():
        has_same_bytes = [digests.get(file.name, "") for file in files.files] == own_digests[config]
        if has_same_bytes and not altered_by_readme(source, config, rows_only=True):
            identical.add(config)
    audited = tuple(
        config for config in source.configs if config in _with_partners(set(ours) - identical, shape)
    )
    return Baseline(location, source, digests, frozenset(identical), audited)


def audit_baseline(baseline: Baseline, own_plan: Plan, parts: PartResults, executor: Executor) -> Collector:
    """Run the candidate's checks on the baseline. Nothing that they find counts against the candidate.

    `parts` has the results of the candidate's audit, which stand for the files that both revisions share.
    """
    plan = _plan_for(baseline, own_plan)
    audit = Collector(plan)
    if not run_plan(audit, executor, "auditing the baseline", known=parts.known_results(plan)):
        raise CannotRun(f"the baseline could not be audited: {audit.report().problems[0]}")
    return audit


def _listed_digests(location: Location, config: str) -> list[str]:
    """Return the digests of the config's files on the Hub, in the order that `load_dataset` reads them."""
    readme = location.readme()
    if readme and "filters" in readme.declared.entries.get(config, ConfigEntry()).settings:
        return []  # The files alone do not say which rows were served.
    digests = {file.name: file.digest.value for file in location.listing(config)}
    return [digests[name] for name in served_order(readme, config, list(digests))]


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


def _plan_for(baseline: Baseline, own_plan: Plan) -> Plan:
    """Plan the candidate's checks for the baseline, without the candidate's own figures and digests."""
    candidate, configs = own_plan.context, baseline.audited
    shared = {(file.config, candidate.known_sha256.get(file.name, "")) for file in candidate.source.files}
    context = replace(
        candidate,
        source=replace(baseline.source, unknown=()),
        card=replace(candidate.card, figures={}, sha256={}, content={}),
        mirrors={},
        content_wanted=frozenset(),
        known_sha256=baseline.digests,
        shared_files=frozenset(
            file.name
            for file in baseline.source.files
            if (file.config, baseline.digests.get(file.name)) in shared
        ),
    )
    others = [
        name for name, check in own_plan.checks.items() if not configs or check.config not in (None, *configs)
    ]
    plan = make_plan(
        context, own_plan.checks, dict.fromkeys((*own_plan.skip, *others, "files.checksum"), "not needed")
    )
    return replace(plan, tasks=tuple(task for task in plan.tasks if task.config in (None, *configs)))
