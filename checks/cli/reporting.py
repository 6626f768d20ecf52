"""The commands that run the checks and give a report: `audit`, `gate` and `conformers`."""

from functools import partial
from typing import Annotated, Any

import typer

from checks.options import AuditOptions, ConformerOptions, GateOptions, Options, ReportOptions
from threedcs_common.errors import CannotRun
from threedcs_common.options import flags_of, with_flags

SOURCE_HELP = "A folder, a parquet or Arrow file, or OWNER/NAME[@REVISION] on the Hugging Face Hub."
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP, show_default=False)]
Faults = Annotated[
    list[str] | None,
    typer.Option(
        "--fault", metavar="NAME", help="Plant this defect in the sample. Repeatable.", show_default=False
    ),
]


@with_flags(flags_of(AuditOptions, ReportOptions))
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
    from checks.auditing.audit import run_audit
    from checks.cli.running import run_and_report

    run_and_report(partial(run_audit, source, faults=faults or ()), Options.among(flags))


@with_flags(flags_of(GateOptions, ReportOptions))
def gate(source: Source, **flags: Any) -> None:
    """Decide whether a revision may be released. Whatever could not be examined blocks it."""
    from checks.cli.running import run_and_report
    from checks.gating.gate import run_gate

    run_and_report(partial(run_gate, source), Options.among(flags))


# Files of conformers have no configs and no reference, so --require-complete changes nothing here.
@with_flags(flags_of(ConformerOptions, ReportOptions), hidden=["require_complete"])
def conformers(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help=".sdf, .sdf.gz, .mol, parquet, or a folder of these.", show_default=False
        ),
    ],
    **flags: Any,
) -> None:
    """Check the chemistry of any file of conformers, such as an SDF."""
    from checks.auditing.conformers import run_conformers
    from checks.cli.running import run_and_report

    run_and_report(partial(run_conformers, files), Options.among(flags))
