"""Compare a finished audit with its baseline, reading only what differs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.plan import make_plan
from checks.engine.report import CheckResult, ConfigDiff, Diff, FigureChange, RowChanges
from checks.engine.tasks import run_step
from checks.fingerprints import Fingerprints, Indices, as_stored, fingerprint, join
from checks.revision.compatible import (
    COMPATIBLE,
    Compared,
    Comparison,
    check_embeddings_still_line_up,
    schema_changes,
)
from checks.revision.findings import FindingSet, only_in
from checks.revision.matching import Side, diff_rows
from schemas.card import paired_figures
from schemas.errors import CannotRun
from schemas.loading.parts import plan_parts, read_index
from schemas.loading.rows import Rows
from schemas.shape import Shape
from schemas.sources.files import sha256_of
from schemas.sources.source import ConfigFiles, Location, Source

Results = Mapping[str, CheckResult]

EXAMPLE_KEYS = 10
SECONDS_PER_BYTE = 5e-9


def digests_of(source: Source, executor: Executor, known: Mapping[str, str]) -> dict[str, str]:
    """The SHA-256 of every file that can be opened."""
    files = [file for file in source.files if file.name not in known]
    found: list[str | None] = []
    if files:
        executor.run(
            "hashing", sha256_of, [f.path for f in files], [f.size * 1e-9 for f in files], found.append
        )
    return {**known, **{file.name: digest for file, digest in zip(files, found, strict=True) if digest}}


def compare_with_baseline(
    collector: Collector, findings: FindingSet, location: Location, executor: Executor, allow_breaking: bool
) -> Diff:
    """Run `revision.compatible` into the collector, and describe all that changed."""
    context = collector.plan.context
    ours = context.source.configs
    own_digests = {
        config: [collector.digests.get(f.name) for f in files.files] for config, files in ours.items()
    }
    wanted = set(ours)
    if location.is_remote:  # Its listing spares downloading what is the same.
        wanted = {c for c in ours if [file.digest.value for file in location.listing(c)] != own_digests[c]}
    identical = set(ours) - wanted
    if wanted & {"traj_frames", "traj_energies"}:
        wanted |= set(ours) & {"traj_frames", "traj_energies"}
    baseline = location.open([config for config in ours if config in wanted]) if wanted else context.source
    baseline = _with_own_columns(baseline, context.card.shape)
    if not baseline.configs and not identical:
        raise CannotRun(f"the baseline {location.label} holds no data of {', '.join(ours)}")
    digests = digests_of(baseline, executor, {}) if wanted else {}
    identical |= {
        config
        for config, files in baseline.configs.items()
        if [digests.get(file.name, "") for file in files.files] == own_digests[config]
    }
    changed = [config for config in baseline.configs if config not in identical]
    before, old_findings = _audit_baseline(collector, baseline, changed, executor)
    now = {check_id: recorder.result() for check_id, recorder in collector.recorders.items()}

    diffs = []
    for config, files in ours.items():
        comparison, shared = Comparison(files, allow_breaking), set[str]()
        if config in identical:
            diffs.append(ConfigDiff(config, "identical", len(files.files)))
        elif config not in baseline.configs and not baseline.unidentified:
            comparison = replace(comparison, is_new=True)
            diffs.append(ConfigDiff(config, "new"))
        else:
            theirs = baseline.configs.get(config, ConfigFiles(config, ()))
            shared = {digests[f.name] for f in theirs.files if digests.get(f.name, "") in own_digests[config]}
            comparison = _compare(comparison, theirs, shared, (collector.digests, digests), executor)
            diffs.append(_describe(comparison, len(shared), now, before))
        if COMPATIBLE.id not in collector.plan.not_run:
            run_step(check_embeddings_still_line_up, comparison, collector.recorders[COMPATIBLE.id])
            collector.drain(collector.recorders[COMPATIBLE.id])
    new, old = findings.within(changed), old_findings.within(changed)
    return Diff(
        location.label,
        location.commit,
        tuple(diffs),
        allow_breaking,
        new_findings=only_in(new, old, now.values()),
        fixed_findings=only_in(old, new, before.values()),
    )


def _with_own_columns(baseline: Source, shape: Shape) -> Source:
    """A column that only the candidate has is not missing from the baseline."""
    stored = {(file.config, name) for file in baseline.files if file.schema for name in file.schema.names}
    return baseline.shaped(
        replace(shape, columns=tuple(c for c in shape.columns if (c.config, c.name) in stored))
    )


def _audit_baseline(
    collector: Collector, source: Source, changed: list[str], executor: Executor
) -> tuple[Results, FindingSet]:
    """The same checks on the configs that changed. Nothing found here counts against the candidate."""
    findings = FindingSet()
    if not changed:
        return {}, findings
    context = replace(
        collector.plan.context,
        source=source,
        card=replace(collector.plan.context.card, figures={}, sha256={}),
        mirrors={},
        waivers={},
    )
    unchanged = [
        name for name, check in collector.plan.checks.items() if check.config not in (None, *changed)
    ]
    left_out = dict.fromkeys((*collector.plan.skip, *unchanged, "files.checksum"), "not needed")
    plan = make_plan(context, collector.plan.checks, left_out)
    tasks = tuple(task for task in plan.tasks if task.config in (None, *changed))
    own = Collector(replace(plan, tasks=tasks), [findings])
    if not run_plan(own, executor, "auditing the baseline"):
        raise CannotRun(f"the baseline could not be audited: {own.report().problems[0]}")
    return {result.id: result for result in own.report().checks}, findings


def _side(files: ConfigFiles, shared: set[str], digests: Mapping[str, str], executor: Executor) -> Side | str:
    """One revision's rows, or why they cannot be compared."""
    if files.shortfall:
        return files.shortfall
    rows, lost = read_index(files)
    hashed = {file.name: digests.get(file.name) not in shared for file in files.files}
    parts = [part for part in plan_parts(as_stored(files)) if hashed[part.file.name]]
    costs = [part.file.size * part.rows / part.file.rows * SECONDS_PER_BYTE for part in parts]
    pieces: list[Fingerprints | None] = []
    executor.run(f"comparing {files.config}", fingerprint, parts, costs, pieces.append)
    decoded = [piece for piece in pieces if piece is not None]
    if lost or len(decoded) < len(pieces):
        return "some rows cannot be decoded"
    mask = np.repeat(list(hashed.values()), [file.rows for file in files.files])
    return Side(rows, mask, join(decoded))


def _compare(
    comparison: Comparison,
    theirs: ConfigFiles,
    shared: set[str],
    digests: tuple[Mapping[str, str], Mapping[str, str]],
    executor: Executor,
) -> Comparison:
    sides = []
    for name, files, known in zip(
        ("candidate", "baseline"), (comparison.candidate, theirs), digests, strict=True
    ):
        side = _side(files, shared, known, executor)
        if isinstance(side, str):
            return replace(comparison, obstacle=f"the {name}'s {files.config} cannot be compared: {side}")
        sides.append(side)
    schema = tuple(schema_changes(comparison.candidate, theirs))
    return replace(comparison, schema=schema, compared=Compared(sides[0], sides[1], diff_rows(*sides)))


def _changes(indices: Indices, rows: Rows) -> RowChanges:
    return RowChanges(len(indices), tuple(f"{rows.key(int(row))}" for row in indices[:EXAMPLE_KEYS]))


def _precision(results: Results) -> str | None:
    molecules = results["traj_energies.float64"].measurements.values()
    return None if not molecules else "float32" if any(entry["reduced"] for entry in molecules) else "float64"


def _describe(comparison: Comparison, identical_files: int, now: Results, before: Results) -> ConfigDiff:
    config = comparison.candidate.config
    if comparison.compared is None:
        return ConfigDiff(config, "not_compared", identical_files)
    ours, theirs, rows = comparison.compared
    old, new = (results[f"{config}.counts"].measurements.get("figures", {}) for results in (before, now))
    figures = [FigureChange(name, round(a, 2), round(b, 2)) for name, a, b in paired_figures(old, new)]
    precisions = (_precision(before), _precision(now)) if config == "traj_energies" else (None, None)
    return ConfigDiff(
        config,
        "compared",
        identical_files,
        added=_changes(rows.added, ours.rows),
        removed=_changes(rows.removed, theirs.rows),
        changed=_changes(rows.changed, ours.rows),
        moved=_changes(np.union1d(rows.moved, rows.reshuffled), ours.rows),
        changed_columns=rows.changed_columns,
        schema=tuple(change.message for change in comparison.schema),
        precision=" -> ".join(map(str, precisions)) if all(precisions) and len(set(precisions)) > 1 else None,
        figures=tuple(change for change in figures if change.baseline != change.candidate),
    )
