"""Run the chemistry checks on any files of conformers."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from checks.common.kind import checks_of
from checks.engine.executor import Executor
from checks.engine.plan import make_plan
from checks.engine.report import Report
from checks.files.integrity import READABLE
from checks.options import Options, PathLike, SelectiveRunOptions, as_options, with_keywords
from checks.runs.audit import report_on
from checks.runs.outputs import refuse_to_overwrite
from checks.runs.request import executor_for
from checks.runs.selection import select_checks
from checks.user_checks import source_names
from schemas.card import Card
from schemas.loading.conformer_files import CONFIG, open_conformer_files
from schemas.loading.conformer_rows import Names


def run_conformers(files: Iterable[PathLike], names: Names, options: Options, executor: Executor) -> Report:
    card = Card()
    ours = {check.id: check for check in (READABLE, *checks_of(CONFIG, card.shape))}
    selection = select_checks(ours, card.shape, [CONFIG], options)
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        source = open_conformer_files(files, names, Path(scratch))
        refuse_to_overwrite(options, source)
        context = replace(
            selection.context(source, (CONFIG,), card, "conformers", options),
            has_smiles=bool(names.smiles),
            options=tuple(f"--checks={name}" for name in source_names(options.get("checks") or ())),
        )
        return report_on(make_plan(context, selection.checks, selection.left_out), options, executor)


@with_keywords(SelectiveRunOptions)
def audit_conformers(
    files: PathLike | Iterable[PathLike],
    column: str | None = None,
    key: str | None = None,
    smiles: str | None = None,
    **options: Unpack[SelectiveRunOptions],
) -> Report:
    """Check SD files, molfiles, parquet files of MolBlocks, or folders of these.

    The arguments are the flags of `3dcs-check conformers`. Faulty data gives a report; `schemas.CannotRun`
    means that the checks could not start.
    """
    given, paths = as_options(options), [files] if isinstance(files, str | os.PathLike) else files
    return run_conformers(paths, Names(column, key, smiles), given, executor_for(given))
