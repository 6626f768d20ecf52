"""The commands that run the checks and give a report: `audit` and `gate`."""

from typing import Annotated, Any

import typer

from checks.cli.flags import SOURCE_HELP, Faults, Source, with_flags
from checks.options import AuditOptions, GateOptions, ReportOptions, as_options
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

    run_and_report(run_audit, Request(source, as_options(flags), faults=faults or ()))


@with_flags(GateOptions, ReportOptions)
def gate(source: Source, **flags: Any) -> None:
    """Decide whether a revision may be released. Whatever could not be examined blocks it."""
    from checks.cli.running import run_and_report
    from checks.runs.gate import run_gate
    from checks.runs.request import Request

    run_and_report(run_gate, Request(source, as_options(flags), "gate"))
