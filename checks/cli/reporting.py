"""The commands that run the checks and give a report: `audit`, `gate` and `conformers`."""

from functools import partial
from typing import Annotated, Any

import typer

from checks.cli.flags import SOURCE_HELP, Faults, Source, with_flags
from checks.options import AuditOptions, GateOptions, ReportOptions, SelectiveRunOptions, as_options
from schemas.errors import CannotRun


@with_flags(AuditOptions, ReportOptions)
def audit(
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help=SOURCE_HELP, show_default=False)
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Build the synthetic sample and audit that.")
    ] = False,
    faults: Faults = None,
    **flags: Any,
) -> None:
    """Check every row of a release against the dataset card."""
    if sample == (source is not None):
        raise CannotRun("name one SOURCE, or pass --sample")
    if faults and not sample:
        raise CannotRun("--fault goes with --sample")
    from checks.cli.running import run_and_report
    from checks.runs.audit import run_audit
    from checks.runs.request import Request

    request = Request(source, as_options(flags), faults=faults or ())
    run_and_report(partial(run_audit, request), request.options)


@with_flags(GateOptions, ReportOptions)
def gate(source: Source, **flags: Any) -> None:
    """Decide whether a revision may be released. Whatever could not be examined blocks it."""
    from checks.cli.running import run_and_report
    from checks.runs.gate import run_gate
    from checks.runs.request import Request

    request = Request(source, as_options(flags), "gate")
    run_and_report(partial(run_gate, request), request.options)


def _name_option(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text, show_default=False)


@with_flags(SelectiveRunOptions, ReportOptions)
def conformers(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help=".sdf, .sdf.gz, .mol, parquet, or a folder of these.", show_default=False
        ),
    ],
    column: Annotated[
        str | None, _name_option("The parquet column of MolBlocks, if several hold them.")
    ] = None,
    key: Annotated[
        str | None, _name_option("The SD field or column that names a row. Default: the title.")
    ] = None,
    smiles: Annotated[
        str | None, _name_option("Compare each conformer with the SMILES in this field or column.")
    ] = None,
    **flags: Any,
) -> None:
    """Check the chemistry of any file of conformers, such as an SDF."""
    from checks.cli.running import run_and_report
    from checks.runs.conformers import run_conformers
    from schemas.loading.conformer_rows import Names

    options = as_options(flags)
    run_and_report(partial(run_conformers, files, Names(column, key, smiles), options), options)
