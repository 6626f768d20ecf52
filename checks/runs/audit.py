"""Run an audit."""

from typing import Unpack

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.plan import Plan
from checks.engine.report import Report
from checks.options import AuditOptions, Options, PathLike, as_options, with_keywords
from checks.reports.sdf import flagged_conformers, write_sdf
from checks.runs.request import Request, executor_for, planned


def run_audit(request: Request, executor: Executor) -> Report:
    with planned(request) as plan:
        return report_on(plan, request.options, executor)


def report_on(plan: Plan, options: Options, executor: Executor) -> Report:
    run_plan(collector := Collector(plan), executor)
    write_findings(options, collector)
    return collector.report()


def write_findings(options: Options, collector: Collector) -> None:
    """Write the outputs that hold every finding, and not only the first hundred that a report has."""
    source = collector.plan.context.source
    if (failures := options.get("failures")) is not None:
        collector.log.write(failures, {file.name: file.size for file in source.files})
    if (sdf := options.get("sdf")) is not None:
        write_sdf(sdf, flagged_conformers(source, collector.log))


@with_keywords(AuditOptions)
def audit(source: PathLike, **options: Unpack[AuditOptions]) -> Report:
    """Check a release against its card, by default the published one.

    The keyword arguments are the flags of `3dcs-check audit`. Faulty data gives a report;
    `schemas.CannotRun` means that the checks could not start.
    """
    request = Request(source, as_options(options))
    return run_audit(request, executor_for(request.options))
