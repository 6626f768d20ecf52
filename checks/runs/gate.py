"""Decide whether a revision may be released."""

from collections.abc import Iterable
from dataclasses import replace

from checks.engine.collector import Collector
from checks.engine.executor import Executor, interrupted, run_plan
from checks.engine.failures_file import failures_file
from checks.engine.report import Report
from checks.reports.manifest import render_manifest
from checks.revision.baseline import compare_with_baseline, digests_of
from checks.revision.compatible import COMPATIBLE
from checks.revision.findings import FindingSet
from checks.runs.request import Mirrors, PathLike, Request, planned
from checks.user_checks import CheckSources
from schemas.errors import CannotRun
from schemas.sources import locate
from schemas.support.output import write_text


def run_gate(request: Request, executor: Executor) -> Report:
    location = None if request.baseline is None else locate(request.baseline)
    findings, diff = FindingSet(), None
    with planned(replace(request, gating=True)) as plan, failures_file(request.failures) as sinks:
        collector = Collector(plan, [*sinks, findings] if location else sinks)
        compatible = collector.recorders[COMPATIBLE.id]
        try:
            if run_plan(collector, executor):
                collector.digests = digests_of(plan.context.source, executor, collector.digests)
                if location:
                    diff = compare_with_baseline(
                        collector, findings, location, executor, request.allow_breaking
                    )
        except CannotRun as error:
            compatible.cannot_run(str(error))
        except KeyboardInterrupt:
            compatible.cannot_run("interrupted")
            raise interrupted(collector) from None
        return collector.report(diff)


def gate(
    source: PathLike,
    *,
    baseline: PathLike | None = None,
    allow_breaking: bool = False,
    manifest: PathLike | None = None,
    configs: Iterable[str] | None = None,
    card: PathLike | None = None,
    rmd17: PathLike | None = None,
    mirrors: Mirrors | None = None,
    skip: Iterable[str] | None = None,
    checks: CheckSources | None = None,
    waivers: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike | None = None,
) -> Report:
    """The whole audit, and the comparison with a baseline. Release only if the verdict is `pass`.

    The arguments are the flags of `3dcs-check gate`.
    """
    request = Request.among(locals() | {"outputs": manifest and [manifest]})
    report = run_gate(request, Executor(jobs, scheduler))
    if manifest is not None and report.exit_code == 0:
        write_text(manifest, render_manifest(report))
    return report
