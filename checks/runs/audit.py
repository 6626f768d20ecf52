"""Run an audit."""

from collections.abc import Iterable

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.engine.report import Report
from checks.reports.sdf import flagged_conformers, write_sdf
from checks.runs.request import Mirrors, PathLike, Request, planned
from checks.user_checks import CheckSources


def run_audit(request: Request, executor: Executor) -> Report:
    with planned(request) as plan:
        run_plan(collector := Collector(plan), executor)
        write_findings(request, collector)
        return collector.report()


def write_findings(request: Request, collector: Collector) -> None:
    """The outputs that hold every finding, not only a report's first hundred."""
    source = collector.plan.context.source
    if request.failures is not None:
        collector.log.write(request.failures, {file.name: file.size for file in source.files})
    if request.sdf is not None:
        write_sdf(request.sdf, flagged_conformers(source, collector.log))


def audit(
    source: PathLike,
    *,
    configs: Iterable[str] | None = None,
    card: PathLike | None = None,
    rmd17: PathLike | None = None,
    mirrors: Mirrors | None = None,
    only: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
    checks: CheckSources | None = None,
    waivers: PathLike | None = None,
    require_complete: bool = False,
    strict: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike | None = None,
    sdf: PathLike | None = None,
) -> Report:
    """Check a release against its card, by default the published one.

    The arguments are the flags of `3dcs-check audit`. Faulty data gives a report; `schemas.CannotRun` means
    that the checks could not start.
    """
    return run_audit(Request.among(locals()), Executor(jobs, scheduler))
