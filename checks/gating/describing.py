"""Describe what changed between two revisions, for the report and its release notes."""

from dataclasses import replace

import numpy as np

from checks.comparing.comparison import Comparison, schema_changes
from checks.comparing.conformers import CHUNK, ConformerDiff, Matched
from checks.comparing.findings import Unpaired, comparable
from checks.comparing.rows import UNMATCHED, RowDiff, Side
from checks.engine.audit import Audit
from checks.gating.baseline import Baseline
from checks.reports.outcome import (
    ConfigDiff,
    ConformerChanges,
    Diff,
    FigureChange,
    FindingChanges,
    Layout,
    RowChanges,
)
from schemas.loading.rows import Rows
from schemas.validation.columns import Integers

EXAMPLES = 10


def with_changes(diff: Diff, comparison: Comparison, baseline: Baseline) -> Diff:
    """Return the diff with what one comparison adds to it."""
    config = comparison.config
    is_in_both = config in (None, *baseline.audited, *baseline.identical)
    new = fixed = FindingChanges()
    for own, theirs in comparison.findings if is_in_both else ():
        new, fixed = _added_up(new, _summary(own)), _added_up(fixed, _summary(theirs))
    findings = sum(map(len, comparison.candidate.log.tables(comparable(config))))
    return replace(
        diff,
        configs=(*diff.configs, _config_diff(comparison, config)) if config else diff.configs,
        new_findings=_added_up(diff.new_findings, new),
        fixed_findings=_added_up(diff.fixed_findings, fixed),
        kept_findings=diff.kept_findings + is_in_both * findings - new.count,
    )


def _summary(findings: Unpaired) -> FindingChanges:
    among, marks, are_errors = findings
    examples = among.marked(marks & (np.cumsum(marks) <= EXAMPLES))
    errors = int((marks & ~among.are_waived()).sum()) if are_errors else 0
    return FindingChanges(int(marks.sum()), tuple(f"{check}: {one}" for check, one in examples), errors)


def _added_up(first: FindingChanges, second: FindingChanges) -> FindingChanges:
    examples = (*first.examples, *second.examples)[:EXAMPLES]
    return FindingChanges(first.count + second.count, examples, first.errors + second.errors)


def _config_diff(comparison: Comparison, config: str) -> ConfigDiff:
    files = comparison.candidate.plan.context.source.configs[config]
    kind = files.shape.kind_of(config).name
    identical_files = len(files.files) if comparison.state == "identical" else 0
    described = ConfigDiff(config, comparison.state, identical_files, like=None if kind == config else kind)
    return _with_rows(described, comparison, comparison.matched) if comparison.matched else described


def _with_rows(described: ConfigDiff, comparison: Comparison, matched: Matched) -> ConfigDiff:
    ours, theirs, rows, conformers = matched
    old_digests = set(comparison.baseline.identity.sha256(theirs.files.files))
    own_digests = comparison.candidate.identity.sha256(ours.files.files)
    precisions = [
        _precision(audit, described.config) for audit in (comparison.baseline, comparison.candidate)
    ]
    return replace(
        described,
        identical_files=sum(digest in old_digests for digest in own_digests),
        added=_changes(rows.added, ours.index),
        removed=_changes(rows.removed, theirs.index),
        changed=_changes(rows.changed, ours.index),
        moved=_changes(np.union1d(rows.moved, conformers.reshuffled), ours.index),
        changed_columns=rows.changed_columns,
        shifted_offsets=rows.shifted,
        schema=tuple(change.message for change in schema_changes(ours.files, theirs.files)),
        precision=" -> ".join(map(str, precisions)) if all(precisions) and len(set(precisions)) > 1 else None,
        figures=tuple(FigureChange(*change) for change in comparison.changed_figures),
        conformers=_conformer_changes(*matched) if ours.index.model.traits().mol_blocks else None,
    )


def _changes(indices: Integers, rows: Rows) -> RowChanges:
    return RowChanges(len(indices), tuple(f"{rows.key(int(row))}" for row in indices[:EXAMPLES]))


def _precision(audit: Audit, config: str) -> str | None:
    tally = audit.tallies.get(f"{config}.float64")
    molecules = tally.measurements.values() if tally else ()
    return None if not molecules else "float32" if any(entry["reduced"] for entry in molecules) else "float64"


def _conformer_changes(
    candidate: Side, baseline: Side, rows: RowDiff, diff: ConformerDiff
) -> ConformerChanges:
    """Count what became of the conformers, and say which layouts of old embeddings no longer line up."""
    same, added = int(diff.is_same.sum()), int((diff.old_index == UNMATCHED).sum())
    in_place, removed = 0, int(diff.is_removed.sum())
    for start in range(0, len(diff.is_same), CHUNK):
        old, is_same = diff.old_index[start : start + CHUNK], diff.is_same[start : start + CHUNK]
        in_place += int((is_same & (old == start + np.arange(len(old)))).sum())
    is_other_set = bool(added or removed)
    misaligned: dict[Layout, bool] = {
        "flat": is_other_set or same > in_place,
        "keyed": is_other_set or diff.renumbered > 0 or len(rows.renamed) > 0,
    }
    ours, theirs = candidate.places_in_shards(), baseline.places_in_shards()
    if ours is not None and theirs is not None:
        matched = rows.match != UNMATCHED
        in_other_places = not np.array_equal(ours[matched], theirs[rows.match[matched]])
        misaligned["by-shard"] = is_other_set or diff.renumbered > 0 or in_other_places
    layouts = tuple(layout for layout, is_wrong in misaligned.items() if is_wrong)
    changed = len(diff.is_same) - same - added
    return ConformerChanges(in_place, same - in_place, changed, added, removed, layouts)
