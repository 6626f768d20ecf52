"""`audit` and `gate`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from checks.cli import options
from schemas.errors import CannotRun

if TYPE_CHECKING:
    from checks.report import Report


def audit(
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help=options.SOURCE_HELP, show_default=False)
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Build the synthetic sample and audit that.")
    ] = False,
    fault: options.Faults = None,
    require_complete: Annotated[
        bool, typer.Option("--require-complete", help="Exit 2 if anything went unexamined.")
    ] = False,
    config: options.Configs = None,
    card: options.CardFile = None,
    rmd17: options.Rmd17 = None,
    mirror: options.Mirrors = None,
    only: options.Only = None,
    skip: options.Skip = None,
    waivers: options.Waivers = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    failures: options.Failures = None,
) -> None:
    """Check every row of a release against the dataset card."""
    if sample == (source is not None):
        raise CannotRun("name one SOURCE, or pass --sample")
    if fault and not sample:
        raise CannotRun("--fault goes with --sample")
    from checks.auditing import run_audit
    from checks.cli.running import checked_outputs, executor_with_progress, finish
    from checks.planning import Request
    from checks.sample import SAMPLE_LABEL, with_sample

    outputs = checked_outputs(json=json, html=html, junit=junit, markdown=markdown, failures=failures)
    request = Request(
        source or "",
        config,
        card or "published",
        rmd17,
        mirror or (),
        only or (),
        skip or (),
        waivers,
        require_complete,
        keep_all_findings=failures is not None,
        outputs=outputs.values(),
    )

    def run() -> "Report":
        with ExitStack() as stack:
            chosen = (
                stack.enter_context(with_sample(request, fault or (), own_card=not card))
                if sample
                else request
            )
            report = run_audit(chosen, stack.enter_context(executor_with_progress(jobs, scheduler)), failures)
            return (
                replace(report, source=SAMPLE_LABEL, rmd17=rmd17 or SAMPLE_LABEL, synthetic=True)
                if sample
                else report
            )

    finish(run, outputs)


def gate(
    source: options.Source,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="The released revision to compare with.", show_default=False),
    ] = None,
    allow_breaking: Annotated[
        bool, typer.Option("--allow-breaking", help="Only warn about changes that misalign embeddings.")
    ] = False,
    config: options.Configs = None,
    card: options.CardFile = None,
    rmd17: options.Rmd17 = None,
    mirror: options.Mirrors = None,
    skip: options.Skip = None,
    waivers: options.Waivers = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    manifest: options.Manifest = None,
    json: options.Json = None,
    html: options.Html = None,
    junit: options.Junit = None,
    markdown: options.Markdown = None,
    failures: options.Failures = None,
) -> None:
    """Decide whether a revision may be released. Whatever could not be examined blocks it."""
    from checks.cli.running import checked_outputs, executor_with_progress, finish
    from checks.gating import run_gate
    from checks.planning import Request

    outputs = checked_outputs(
        json=json, html=html, junit=junit, markdown=markdown, failures=failures, manifest=manifest
    )
    request = Request(
        source,
        config,
        card or "published",
        rmd17,
        mirror or (),
        (),
        skip or (),
        waivers,
        outputs=outputs.values(),
    )

    def run() -> "Report":
        with executor_with_progress(jobs, scheduler) as executor:
            return run_gate(request, executor, baseline, allow_breaking, failures)

    finish(run, outputs)
