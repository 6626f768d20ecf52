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
from checks.engine.report import ConfigDiff, Diff, FigureChange, FindingChanges, RowChanges
from checks.engine.tasks import run_step
from checks.revision.baseline import Baseline
from checks.revision.comparison import Compared, Comparison
from checks.revision.compatible import COMPATIBLE, check_embeddings_still_line_up, schema_changes
from checks.revision.conformers import conformer_changes, diff_conformers, remap_tables
from checks.revision.findings import added_up, comparable, new_and_fixed
from checks.revision.gathering import GATHERING, Gathered
from checks.revision.matching import NotComparable, Side, diff_rows
from checks.revision.other_configs import other_configs
from checks.revision.regressions import REGRESSIONS, check_no_row_got_worse
from schemas import remap
from schemas.card import paired_figures
from schemas.loading.rows import Rows
from schemas.sources.served import altered_by_readme, served_order
from schemas.sources.source import ConfigFiles
from schemas.support.output import atomic_write
from schemas.validation.columns import Integers

EXAMPLE_KEYS = 10


def compare(
    candidate: Collector,
    baseline: Baseline,
    baseline_audit: Collector,
    allowed: frozenset[str],
    remap_file: str | os.PathLike[str] | None,
) -> Diff:
    """Run the `revision.*` checks, write the remap, and return what changed."""
    configs, new, fixed, kept = [], FindingChanges(), FindingChanges(), 0
    with _remap_writer(remap_file, baseline.identical) as write:
        for files in candidate.plan.context.source.configs.values():
            comparison = _comparison(
                candidate,
                baseline,
                baseline_audit,
                Comparison(files, candidate.log, baseline_audit.log, allowed),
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
            if files.config in baseline.audited:
                match = comparison.compared.rows.match if comparison.compared else None
                own_new, own_fixed = new_and_fixed(candidate.log, baseline_audit.log, files.config, match)
                new, fixed = added_up(new, own_new), added_up(fixed, own_fixed)
            if files.config in (*baseline.audited, *baseline.identical):
                kept += comparable(candidate.log, files.config).size()
            kind = files.shape.kind_of(files.config).name
            like = None if kind == files.config else kind
            configs.append(replace(_describe(comparison, candidate, baseline, baseline_audit), like=like))
            del comparison
    location = baseline.location
    return Diff(
        location.label,
        location.commit,
        tuple(configs),
        new_findings=new,
        fixed_findings=fixed,
        kept_findings=kept - new.count,
        other_configs=tuple(other_configs(candidate.plan.context, candidate.identity.sha256, baseline)),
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
    # The indices rise in steps of one, so storing their differences halves both the time and the size.
    numbers = [field.name for field in schema if field.type == pa.int64()]
    encodings = {
        "column_encoding": dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        "use_dictionary": [name for name in schema.names if name not in numbers],
        "write_statistics": ["config"],
    }
    with (
        atomic_write(path) as stream,
        pq.ParquetWriter(stream, schema, compression="zstd", **encodings) as writer,
    ):
        yield writer.write_table


def _comparison(
    candidate: Collector, baseline: Baseline, baseline_audit: Collector, comparison: Comparison
) -> Comparison:
    config, source = comparison.candidate.config, baseline.source
    if config in baseline.identical:
        return comparison
    if config not in source.configs and not source.unidentified:
        if source.readme and config in source.readme.config_names:
            return replace(
                comparison, obstacle=f"the baseline's README lists {config}, but its files are missing"
            )
        return replace(comparison, is_new=True)
    if config in source.configs and (altered := altered_by_readme(source, config, rows_only=True)):
        return replace(comparison, obstacle=f"the baseline's {config} cannot be compared: {altered}")
    names = [file.name for file in comparison.candidate.files]
    if served_order(candidate.plan.context.source.readme, config, names) != names:
        return replace(
            comparison, obstacle=f"`load_dataset` does not serve the candidate's {config} in its order"
        )
    theirs, sides = source.configs.get(config, ConfigFiles(config, (), shape=comparison.candidate.shape)), []
    for name, files, audit in (
        ("candidate", comparison.candidate, candidate),
        ("baseline", theirs, baseline_audit),
    ):
        try:
            gathered = cast(Gathered, audit.recorders[GATHERING.id].totals)
            sides.append(Side.of(files, gathered, audit.plan.context))
        except NotComparable as why:
            return replace(comparison, obstacle=f"the {name}'s {config} cannot be compared: {why}")
        pa.default_memory_pool().release_unused()
    rows = diff_rows(*sides)
    ours, old = (side.without_cells() for side in sides)
    del sides  # Only this list still holds the signatures of the columns, so deleting it frees them.
    pa.default_memory_pool().release_unused()
    return replace(
        comparison,
        baseline=theirs,
        compared=Compared(ours, old, rows, diff_conformers(ours, old, rows)),
    )


def _changes(indices: Integers, rows: Rows) -> RowChanges:
    return RowChanges(len(indices), tuple(f"{rows.key(int(row))}" for row in indices[:EXAMPLE_KEYS]))


def _precision(audit: Collector, config: str) -> str | None:
    recorder = audit.recorders.get(f"{config}.float64")
    molecules = recorder.measurements.values() if recorder else ()
    return None if not molecules else "float32" if any(entry["reduced"] for entry in molecules) else "float64"


def _describe(
    comparison: Comparison, candidate: Collector, baseline: Baseline, baseline_audit: Collector
) -> ConfigDiff:
    files, audits = comparison.candidate, (baseline_audit, candidate)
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
        sum(candidate.identity.sha256.get(file.name) in old_digests for file in files.files),
        added=_changes(rows.added, ours.index),
        removed=_changes(rows.removed, theirs.index),
        changed=_changes(rows.changed, ours.index),
        moved=_changes(np.union1d(rows.moved, conformers.reshuffled), ours.index),
        changed_columns=rows.changed_columns,
        schema=tuple(change.message for change in schema_changes(files, comparison.baseline)),
        precision=" -> ".join(map(str, precisions)) if all(precisions) and len(set(precisions)) > 1 else None,
        figures=tuple(change for change in figures if change.baseline != change.candidate),
        conformers=conformer_changes(ours, theirs, rows, conformers) if has_blocks else None,
    )
