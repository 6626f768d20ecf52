"""Run an audit."""

from typing import Unpack

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.failures_file import write_failures
from checks.engine.plan import Plan
from checks.engine.report import Diff, Report
from checks.options import AuditOptions, Options, PathLike, as_options, with_keywords
from checks.reports.sdf import flagged_conformers, write_sdf
from checks.runs.request import Request, executor_for, planned


def run_audit(request: Request, executor: Executor) -> Report:
    with planned(request) as plan:
        return report_on(plan, request.options, executor)


def report_on(plan: Plan, options: Options, executor: Executor) -> Report:
    run_plan(collector := Collector(plan), executor)
    return report_and_findings(collector, options)


def report_and_findings(collector: Collector, options: Options, diff: Diff | None = None) -> Report:
    """Return the report, and write the outputs that hold every finding and not only the first hundred."""
    report, context = collector.report(diff), collector.plan.context
    source = context.source
    if (failures := options.get("failures")) is not None:
        uses = zip(context.waivers, report.waivers, strict=True)
        untried = {scope: use.reason for scope, use in uses if not use.was_tried and not use.matched}
        write_failures(failures, collector.log, {file.name: file.size for file in source.files}, untried)
    if (sdf := options.get("sdf")) is not None:
        write_sdf(sdf, flagged_conformers(source, collector.log))
    return report


@with_keywords(AuditOptions)
def audit(source: PathLike, **options: Unpack[AuditOptions]) -> Report:
    """Check a release against its card, by default the published one.

    The keyword arguments are the flags of `3dcs-check audit`. Faulty data gives a report;
    `schemas.CannotRun` means that the checks could not start.
    """
    request = Request(source, as_options(options))
    return run_audit(request, executor_for(request.options))
