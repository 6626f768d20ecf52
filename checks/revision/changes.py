"""Compare an audited candidate with its audited baseline, a config at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from checks.engine.collector import Collector
from checks.engine.context import WaiverScope
from checks.engine.report import ConfigDiff, Diff, FigureChange, RowChanges
from checks.engine.tasks import run_step
from checks.revision.baseline import Baseline
from checks.revision.comparison import Compared, Comparison
from checks.revision.compatible import COMPATIBLE, check_embeddings_still_line_up, schema_changes
from checks.revision.conformers import diff_conformers, remap_tables
from checks.revision.findings import count_comparable, errors_of_both, new_and_fixed
from checks.revision.gathering import GATHERING, Gathered
from checks.revision.matching import UNMATCHED, NotComparable, Side, diff_rows
from checks.revision.other_configs import other_configs
from checks.revision.regressions import REGRESSIONS, check_no_row_got_worse
from schemas import remap
from schemas.card import paired_figures
from schemas.errors import CannotRun
from schemas.loading.rows import Rows
from schemas.sources.source import ConfigFiles
from schemas.support.output import atomic_write
from schemas.validation.columns import Integers

EXAMPLE_KEYS = 10
MAX_ACCEPTED = 100_000
ACCEPTED = "The baseline has this error too (--accept-baseline)."


def compare(
    candidate: Collector,
    baseline: Baseline,
    allowed: frozenset[str],
    remap_file: str | os.PathLike[str] | None,
    accepted: dict[WaiverScope, str] | None,
) -> Diff:
    """Run the `revision.*` checks and write the remap. `accepted` gets a waiver for each shared error."""
    configs = []
    with _remap_writer(remap_file, baseline.identical) as write:
        for files in candidate.plan.context.source.configs.values():
            comparison = _comparison(
                candidate, baseline, Comparison(files, candidate.log, baseline.audit.log, allowed)
            )
            for check, step in (
                (COMPATIBLE, check_embeddings_still_line_up),
                (REGRESSIONS, check_no_row_got_worse),
            ):
                if check.id not in candidate.plan.not_run:
                    run_step(step, comparison, candidate.recorders[check.id])
            if write and (compared := comparison.compared):
                for table in remap_tables(compared.candidate, compared.baseline, compared.conformers):
                    write(table)
            if accepted is not None:
                _accept(comparison, baseline, accepted)
            kind = files.shape.kind_of(files.config).name
            like = None if kind == files.config else kind
            configs.append(replace(_describe(comparison, candidate, baseline), like=like))
            del comparison
    new, fixed = new_and_fixed(candidate.log, baseline.audit.log, baseline.audited)
    kept = count_comparable(candidate.log, {*baseline.audited, *baseline.identical}) - new.count
    location = baseline.location
    return Diff(
        location.label,
        location.commit,
        tuple(configs),
        new_findings=new,
        fixed_findings=fixed,
        kept_findings=kept,
        other_configs=tuple(other_configs(candidate.plan.context, candidate.digests, baseline)),
    )


@contextmanager
def _remap_writer(
    path: str | os.PathLike[str] | None, identical: frozenset[str]
) -> Iterator[Callable[[pa.Table], None] | None]:
    if path is None:
        yield None
        return
    schema = remap.SCHEMA.with_metadata(
        remap.SCHEMA.metadata | {remap.IDENTICAL: ",".join(sorted(identical))}
    )
    with atomic_write(path) as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        yield writer.write_table


def _comparison(candidate: Collector, baseline: Baseline, comparison: Comparison) -> Comparison:
    config, source = comparison.candidate.config, baseline.source
    if config in baseline.identical:
        return comparison
    if config not in source.configs and not source.unidentified:
        if source.readme and config in source.readme.config_names:
            return replace(
                comparison, obstacle=f"the baseline's README lists {config}, but its files are missing"
            )
        return replace(comparison, is_new=True)
    theirs, sides = source.configs.get(config, ConfigFiles(config, (), shape=comparison.candidate.shape)), []
    for name, files, audit in (
        ("candidate", comparison.candidate, candidate),
        ("baseline", theirs, baseline.audit),
    ):
        try:
            sides.append(Side.of(files, cast(Gathered, audit.recorders[GATHERING.id].totals)))
        except NotComparable as why:
            return replace(comparison, obstacle=f"the {name}'s {config} cannot be compared: {why}")
    rows = diff_rows(*sides)
    ours, old = (side.with_keys_only() for side in sides)
    del sides  # It alone still holds the other columns.
    pa.default_memory_pool().release_unused()
    return replace(
        comparison,
        baseline=theirs,
        compared=Compared(ours, old, rows, diff_conformers(ours, old, rows.match)),
    )


def _accept(comparison: Comparison, baseline: Baseline, accepted: dict[WaiverScope, str]) -> None:
    config, theirs = comparison.candidate.config, comparison.old_findings
    if comparison.compared:
        match = np.where(comparison.compared.rows.is_unchanged, comparison.compared.rows.match, UNMATCHED)
    elif config in baseline.identical and not comparison.candidate.shortfall:
        match, theirs = (
            np.arange(comparison.candidate.rows),
            theirs if config in baseline.audited else comparison.findings,
        )
    else:
        return
    for check, found in errors_of_both(comparison.findings, theirs, config, match):
        if not found.waiver:
            accepted[WaiverScope(check, found.code, found.key, found.file, found.conformer)] = ACCEPTED
        if len(accepted) > MAX_ACCEPTED:
            raise CannotRun(
                f"--accept-baseline covers {MAX_ACCEPTED:,} errors at most; --skip their check instead"
            )


def _changes(indices: Integers, rows: Rows) -> RowChanges:
    return RowChanges(len(indices), tuple(f"{rows.key(int(row))}" for row in indices[:EXAMPLE_KEYS]))


def _precision(audit: Collector, config: str) -> str | None:
    recorder = audit.recorders.get(f"{config}.float64")
    molecules = recorder.measurements.values() if recorder else ()
    return None if not molecules else "float32" if any(entry["reduced"] for entry in molecules) else "float64"


def _describe(comparison: Comparison, candidate: Collector, baseline: Baseline) -> ConfigDiff:
    files, audits = comparison.candidate, (baseline.audit, candidate)
    if files.config in baseline.identical:
        return ConfigDiff(files.config, "identical", len(files.files))
    if comparison.compared is None or comparison.baseline is None:
        return ConfigDiff(files.config, "new" if comparison.is_new else "not_compared")
    ours, theirs, rows, conformers = comparison.compared
    old_digests = {baseline.digests.get(file.name, "") for file in comparison.baseline.files}
    old, new = (audit.recorders[f"{files.config}.counts"].measurements.get("figures", {}) for audit in audits)
    figures = [FigureChange(name, round(a, 2), round(b, 2)) for name, a, b in paired_figures(old, new)]
    has_blocks = ours.index.model.traits().mol_blocks
    precisions = [_precision(audit, files.config) for audit in audits]
    return ConfigDiff(
        files.config,
        "compared",
        sum(candidate.digests.get(file.name) in old_digests for file in files.files),
        added=_changes(rows.added, ours.index),
        removed=_changes(rows.removed, theirs.index),
        changed=_changes(rows.changed, ours.index),
        moved=_changes(np.union1d(rows.moved, conformers.reshuffled), ours.index),
        changed_columns=rows.changed_columns,
        schema=tuple(change.message for change in schema_changes(files, comparison.baseline)),
        precision=" -> ".join(map(str, precisions)) if all(precisions) and len(set(precisions)) > 1 else None,
        figures=tuple(change for change in figures if change.baseline != change.candidate),
        conformers=conformers.counts() if has_blocks else None,
    )
