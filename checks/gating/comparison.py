"""Compare the audit of a candidate with that of its baseline. This changes neither, and writes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from checks.engine.audit import Audit
from checks.engine.context import WaiverScope
from checks.engine.recorder import Recorder
from checks.gating.baseline import Baseline, other_configs
from checks.gating.conformers import conformer_changes, diff_conformers
from checks.gating.findings import added_up, comparable, new_and_fixed, shared_errors
from checks.gating.judging import (
    Compared,
    check_embeddings_still_line_up,
    check_readme_kept_up,
    report_new_warnings,
    schema_changes,
)
from checks.gating.remap import Moves
from checks.gating.rows import NotComparable, Side, diff_rows
from checks.options import Options
from checks.reports.outcome import ConfigDiff, Diff, FigureChange, FindingChanges, RowChanges
from checks.rules.files.metadata import METADATA
from checks.rules.revision import COMPATIBLE, REGRESSIONS
from schemas.card import paired_figures
from schemas.loading.rows import Place, Rows
from schemas.sources.served import altered_by_readme, served_order
from schemas.validation.columns import Integers

EXAMPLE_KEYS = 10
MAX_ACCEPTED = 100_000
ACCEPTED = "The baseline has this error too (--accept-baseline)."


class Comparison(NamedTuple):
    audit: Audit
    """The candidate's audit, with the `revision.*` checks judged and any accepted errors waived."""
    diff: Diff | None = None
    """This is None if the revisions could not be compared at all."""
    moves: Sequence[Moves] = ()


def compare(candidate: Audit, old: Audit, baseline: Baseline, options: Options) -> Comparison:
    """Judge the candidate against the baseline, whose audit is `old`."""
    accepted = _accepted_errors(candidate, old, baseline) if options.accept_baseline else {}
    problem = baseline.problem or candidate.abandoned
    problem = problem or (old.abandoned and f"the baseline could not be audited: {old.abandoned}")
    if len(accepted) > MAX_ACCEPTED:
        problem = f"--accept-baseline covers {MAX_ACCEPTED:,} errors at most; --skip their check instead"
    if problem:
        return Comparison(not_compared(candidate, problem))
    audit = candidate.with_waivers(accepted)
    allow = tuple(dict.fromkeys(code.lower() for code in options.allow))
    diff = Diff(
        baseline.location.label,
        baseline.location.commit,
        configs=(),
        allow_breaking=options.allow_breaking,
        allow=allow,
        accept_baseline=options.accept_baseline,
        other_configs=tuple(other_configs(audit.identity, baseline)),
    )
    moves: list[Moves] = []
    for config in audit.plan.context.source.configs:
        diff = _with_config(diff, config, audit, old, baseline, moves)
    if METADATA.id not in audit.plan.skip:
        check_readme_kept_up(audit, baseline.readme, diff, audit.recorders[METADATA.id])
    for recorder in audit.recorders.values():
        audit.log_findings(recorder)
    return Comparison(audit, diff, moves)


def not_compared(candidate: Audit, problem: str) -> Audit:
    """Return the candidate's audit, saying why the `revision.*` checks could not run."""
    audit = candidate.with_waivers({})
    for check in (COMPATIBLE, REGRESSIONS):
        audit.recorders[check.id].cannot_run(problem)
    return audit


def _accepted_errors(candidate: Audit, old: Audit, baseline: Baseline) -> dict[WaiverScope, str]:
    """Return a waiver for each error that the baseline has too, or for one more than the limit allows."""
    logs = dict.fromkeys(sorted(baseline.identical), candidate.log) | dict.fromkeys(baseline.audited, old.log)
    shared = (scope for config, log in logs.items() for scope in shared_errors(candidate.log, log, config))
    return dict.fromkeys(islice(shared, MAX_ACCEPTED + 1), ACCEPTED)


def _with_config(
    diff: Diff, config: str, audit: Audit, old: Audit, baseline: Baseline, moves: list[Moves]
) -> Diff:
    """Judge one config in `audit`, add its conformers' moves, and return the diff with its changes."""
    files = audit.plan.context.source.configs[config]
    kind = files.shape.kind_of(config).name
    described = ConfigDiff(config, "identical", len(files.files))
    compatible, regressions = (_recorder(audit, check.id) for check in (COMPATIBLE, REGRESSIONS))
    compared, obstacle = None, None
    try:
        compared = None if config in baseline.identical else _compared(config, audit, old, baseline)
    except NotComparable as error:
        described, obstacle = ConfigDiff(config, "not_compared"), str(error)
    for out in (compatible, regressions):
        out.count_examined(0 if obstacle else files.rows)
        out.count_unexamined(max(files.rows, 1) if obstacle else 0, f"{obstacle}")
    match, renumbered = None, []
    if compared:
        described = _describe(compared, audit, old)
        check_embeddings_still_line_up(
            compared, COMPATIBLE.errors if diff.allow_breaking else diff.allow, compatible
        )
        match, renumbered = compared.rows.match, [*compared.rows.resized, *compared.conformers.reshuffled]
        sides = compared.candidate, compared.baseline
        moves.append(Moves((files, sides[1].files), (sides[0].starts, sides[1].starts), compared.conformers))
    elif not obstacle and config not in baseline.identical:
        described = ConfigDiff(config, "new")
        compatible.report("new-config", "the baseline does not have this config", Place(config, key=config))
    new = fixed = FindingChanges()
    if config in baseline.audited or described.state == "new":
        for own, theirs in new_and_fixed(audit.log, old.log, config, match, renumbered):
            if described.state in ("compared", "new"):
                report_new_warnings(own, config, regressions)
            if config in baseline.audited:
                new, fixed = added_up(new, own.summary()), added_up(fixed, theirs.summary())
    is_in_both = config in (*baseline.audited, *baseline.identical)
    return replace(
        diff,
        configs=(*diff.configs, replace(described, like=None if kind == config else kind)),
        new_findings=added_up(diff.new_findings, new),
        fixed_findings=added_up(diff.fixed_findings, fixed),
        kept_findings=diff.kept_findings + is_in_both * comparable(audit.log, config).size() - new.count,
    )


def _recorder(audit: Audit, check_id: str) -> Recorder:
    """Return the check's recorder or, if the user left the check out, one that nothing reads."""
    recorder = audit.recorders[check_id]
    return (
        recorder.spare(recorder.context.keeping(all_findings=False))
        if check_id in audit.plan.skip
        else recorder
    )


def _compared(config: str, audit: Audit, old: Audit, baseline: Baseline) -> Compared | None:
    """Match a config's rows and conformers. Return None if it is new, or raise `NotComparable`."""
    ours, theirs = audit.plan.context.source, baseline.identity.source
    if config not in theirs.configs:
        if config in theirs.configs_in_readme:
            raise NotComparable(f"the baseline's README lists {config}, but its files are missing")
        if theirs.unidentified:
            raise NotComparable(f"the baseline's {theirs.unidentified[0].name} is unreadable")
        return None
    if altered := altered_by_readme(theirs, config):
        raise NotComparable(f"the baseline's {config} cannot be compared: {altered}")
    names = [file.name for file in ours.configs[config].files]
    if served_order(ours.readme, config, names) != names:
        raise NotComparable(f"`load_dataset` does not serve the candidate's {config} in its order")
    sides = Side.of(audit, config, "candidate"), Side.of(old, config, "baseline")
    rows = diff_rows(*sides)
    return Compared(*sides, rows, diff_conformers(*sides, rows))


def _changes(indices: Integers, rows: Rows) -> RowChanges:
    return RowChanges(len(indices), tuple(f"{rows.key(int(row))}" for row in indices[:EXAMPLE_KEYS]))


def _precision(audit: Audit, config: str) -> str | None:
    recorder = audit.recorders.get(f"{config}.float64")
    molecules = recorder.measurements.values() if recorder else ()
    return None if not molecules else "float32" if any(entry["reduced"] for entry in molecules) else "float64"


def _describe(compared: Compared, audit: Audit, old: Audit) -> ConfigDiff:
    ours, theirs, rows, conformers = compared
    config, audits = ours.files.config, (old, audit)
    before, now = (one.recorders[f"{config}.counts"].measurements.get("figures", {}) for one in audits)
    figures = [FigureChange(name, round(a, 2), round(b, 2)) for name, a, b in paired_figures(before, now)]
    old_digests = set(old.identity.sha256(theirs.files.files))
    precisions = [_precision(one, config) for one in audits]
    return ConfigDiff(
        config,
        "compared",
        sum(digest in old_digests for digest in audit.identity.sha256(ours.files.files)),
        added=_changes(rows.added, ours.index),
        removed=_changes(rows.removed, theirs.index),
        changed=_changes(rows.changed, ours.index),
        moved=_changes(np.union1d(rows.moved, conformers.reshuffled), ours.index),
        changed_columns=rows.changed_columns,
        schema=tuple(change.message for change in schema_changes(ours.files, theirs.files)),
        precision=" -> ".join(map(str, precisions)) if all(precisions) and len(set(precisions)) > 1 else None,
        figures=tuple(change for change in figures if change.baseline != change.candidate),
        conformers=conformer_changes(*compared) if ours.index.model.traits().mol_blocks else None,
    )
