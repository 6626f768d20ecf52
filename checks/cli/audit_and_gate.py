"""`audit` and `gate`."""

from typing import Annotated

import typer

from checks.cli import options
from schemas.errors import CannotRun


def audit(
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help=options.SOURCE_HELP, show_default=False)
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Build the synthetic sample and audit that.")
    ] = False,
    faults: options.Faults = None,
    require_complete: Annotated[
        bool, typer.Option("--require-complete", help="Exit 2 if anything went unexamined.")
    ] = False,
    configs: options.Configs = None,
    card: options.CardFile = None,
    rmd17: options.Rmd17 = None,
    mirrors: options.Mirrors = None,
    only: options.Only = None,
    skip: options.Skip = None,
    checks: options.Checks = None,
    waivers: options.Waivers = None,
    strict: options.Strict = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    failures: options.Failures = None,
    sdf: options.Sdf = None,
) -> None:
    """Check every row of a release against the dataset card."""
    arguments = dict(locals())
    if sample == (source is not None):
        raise CannotRun("name one SOURCE, or pass --sample")
    if faults and not sample:
        raise CannotRun("--fault goes with --sample")
    from checks.cli.running import run_and_report
    from checks.runs.audit import run_audit

    run_and_report(run_audit, arguments)


def gate(
    source: options.Source,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="The released revision to compare with.", show_default=False),
    ] = None,
    allow_breaking: Annotated[
        bool, typer.Option("--allow-breaking", help="Only warn about changes that misalign embeddings.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE",
            help="Only warn about this kind, such as row-removed. Repeatable.",
            show_default=False,
        ),
    ] = None,
    accept_baseline: Annotated[
        bool,
        typer.Option("--accept-baseline", help="Waive errors that the baseline has too, in unchanged rows."),
    ] = False,
    configs: options.Configs = None,
    card: options.CardFile = None,
    rmd17: options.Rmd17 = None,
    mirrors: options.Mirrors = None,
    skip: options.Skip = None,
    checks: options.Checks = None,
    waivers: options.Waivers = None,
    strict: options.Strict = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    manifest: options.Manifest = None,
    remap: options.Remap = None,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    failures: options.Failures = None,
    sdf: options.Sdf = None,
) -> None:
    """Decide whether a revision may be released. Whatever could not be examined blocks it."""
    arguments = dict(locals())
    from checks.cli.running import run_and_report
    from checks.runs.gate import run_gate

    run_and_report(run_gate, arguments)
