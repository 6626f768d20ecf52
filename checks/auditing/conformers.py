"""Run the chemistry checks on any files of conformers."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from checks.auditing.audit import report_and_findings
from checks.auditing.filtering import refuse_other_formats, write_verdicts
from checks.auditing.outputs import refuse_bad_outputs, refuse_to_overwrite
from checks.auditing.request import review_for
from checks.auditing.waivers import named_waivers, waivers_in
from checks.engine.context import Context
from checks.engine.plan import Request
from checks.engine.running import run_checks
from checks.options import ConformerOptions, Options, PathLike
from checks.reports.report import Report
from checks.rules.conformers.smiles import SMILES
from checks.rules.files.integrity import READABLE
from checks.rules.registry import select_checks
from checks.rules.shared.kind import checks_of
from schemas.card import Card
from schemas.loading.conformer_files import CONFIG, open_conformer_files
from schemas.models.conformers import Names
from threedcs_common.errors import CannotRun
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor


@with_keywords(flags_of(ConformerOptions))
def audit_conformers(
    files: PathLike | Iterable[PathLike],
    column: str | None = None,
    key: str | None = None,
    smiles: str | None = None,
    **options: Any,
) -> Report:
    """Check SD files, molfiles, parquet files of MolBlocks, or folders of these.

    The arguments are the flags of `3dcs-check conformers`. Faulty data gives a report; `schemas.CannotRun`
    means that the checks could not start.
    """
    given = Options.among(options | {"column": column, "key": key, "smiles": smiles})
    paths = files if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    return run_conformers(map(_as_path, paths), given, Executor(given.jobs, given.scheduler))


def _as_path(given: object) -> PathLike:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and "\nM  END" not in given):
        return given
    what = "a MolBlock" if isinstance(given, str) else f"a {type(given).__name__}"
    raise CannotRun(f"audit_conformers takes paths, not {what}; give molecules to checks.judge_conformers")


def run_conformers(files: Iterable[PathLike], options: Options, executor: Executor) -> Report:
    refuse_bad_outputs(options)
    refuse_other_formats(options.table, options.keep)
    card = Card()
    ours = {check.id: check for check in (READABLE, *checks_of(CONFIG, card.shape))}
    if options.smiles:
        ours[SMILES.id] = replace(SMILES, unless=None)
    selection = select_checks(ours, card.shape, [CONFIG], options)
    waivers = waivers_in(named_waivers(options.waivers)[0], selection.checks)
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        opened = open_conformer_files(
            files, Names(options.column, options.key, options.smiles), Path(scratch)
        )
        refuse_to_overwrite(options, opened.source)
        context = Context(
            opened.source,
            (CONFIG,),
            card,
            "conformers",
            require_complete=options.require_complete,
            strict=options.strict,
        )
        audit = run_checks(Request(context, selection, review_for(options, waivers)), executor)
        opened.refuse_if_changed(opened.source.files)
        if options.table or options.keep:
            if audit.problems:  # No conformer may be said to pass if a check broke off.
                raise CannotRun(f"{audit.problems[0]}; so --table and --keep wrote nothing")
            write_verdicts(audit, opened, options.table, options.keep)
        return report_and_findings(audit, options)
