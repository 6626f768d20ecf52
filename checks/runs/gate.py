"""Decide whether a revision may be released."""

from collections.abc import Iterable
from dataclasses import replace

from checks.engine.collector import Collector
from checks.engine.context import WaiverScope
from checks.engine.executor import Executor, interrupted, run_plan
from checks.engine.report import Diff, Report
from checks.engine.tasks import run_step
from checks.files.against_baseline import Readmes, check_readme_kept_up
from checks.files.metadata import METADATA
from checks.reports.manifest import render_manifest
from checks.revision import CHECKS as REVISION_CHECKS
from checks.revision.baseline import digests_of, examine_baseline
from checks.revision.changes import compare
from checks.revision.compatible import COMPATIBLE
from checks.revision.gathering import GATHERING
from checks.runs.audit import write_findings
from checks.runs.request import Mirrors, PathLike, Request, planned
from checks.user_checks import CheckSources
from schemas.card import paired_figures
from schemas.errors import CannotRun, unknown
from schemas.sources import locate
from schemas.sources.source import Location
from schemas.support.output import write_text


def run_gate(request: Request, executor: Executor) -> Report:
    request = replace(request, gating=True, allow=_allowed_codes(request))
    location, diff = None if request.baseline is None else locate(request.baseline), None
    with planned(request) as plan:
        collector = Collector(plan)
        try:
            if run_plan(collector, executor):
                collector.digests = digests_of(plan.context.source, executor, collector.digests)
                if location:
                    collector, diff = _against_baseline(collector, location, request, executor)
        except (CannotRun, KeyboardInterrupt) as error:
            for check in REVISION_CHECKS:
                collector.recorders[check.id].cannot_run(
                    str(error) if isinstance(error, CannotRun) else "interrupted"
                )
            if isinstance(error, KeyboardInterrupt):
                raise interrupted(collector) from None
        for recorder in collector.recorders.values():
            collector.drain(recorder)
        write_findings(request, collector)
        return collector.report(diff)


def _allowed_codes(request: Request) -> tuple[str, ...]:
    codes = [request.allow] if isinstance(request.allow, str) else list(request.allow)
    if request.baseline is None and (codes or request.accept_baseline or request.remap):
        raise CannotRun("--allow, --accept-baseline and --remap need a --baseline")
    for code in codes:
        if code.lower() not in COMPATIBLE.errors:
            raise CannotRun(unknown("kind of breaking change", code, COMPATIBLE.errors))
    return tuple(dict.fromkeys(code.lower() for code in codes))


def _against_baseline(
    collector: Collector, location: Location, request: Request, executor: Executor
) -> tuple[Collector, Diff]:
    baseline = examine_baseline(collector, location, executor)
    allowed = frozenset(COMPATIBLE.errors if request.allow_breaking else request.allow)
    accepted: dict[WaiverScope, str] = {}
    diff = compare(collector, baseline, allowed, request.remap, accepted if request.accept_baseline else None)
    if accepted:
        collector = _audit_again(collector, accepted, executor)
    if METADATA.id not in collector.plan.skip:
        figures = [recorder.measurements.get("figures", {}) for recorder in collector.recorders.values()]
        current = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
        readmes = Readmes(collector.plan.context, location.readme(), diff, current)
        run_step(check_readme_kept_up, readmes, collector.recorders[METADATA.id])
    return collector, replace(
        diff,
        allow_breaking=request.allow_breaking,
        allow=tuple(request.allow),
        accept_baseline=request.accept_baseline,
    )


def _audit_again(first: Collector, waivers: dict[WaiverScope, str], executor: Executor) -> Collector:
    """A waiver also covers what its finding kept from being examined, which only the checks can count."""
    plan = first.plan
    context = replace(plan.context, waivers={**plan.context.waivers, **waivers})
    tasks = tuple(task.keeping(plan.checks.keys() - {GATHERING.id}) for task in plan.tasks)
    run_plan(
        second := Collector(replace(plan, context=context, tasks=tasks)), executor, "auditing with waivers"
    )
    second.digests = first.digests
    second.recorders |= {check.id: first.recorders[check.id] for check in REVISION_CHECKS}
    return second


def gate(
    source: PathLike,
    *,
    baseline: PathLike | None = None,
    allow_breaking: bool = False,
    allow: Iterable[str] | None = None,
    accept_baseline: bool = False,
    remap: PathLike | None = None,
    manifest: PathLike | None = None,
    configs: Iterable[str] | None = None,
    card: PathLike | None = None,
    rmd17: PathLike | None = None,
    mirrors: Mirrors | None = None,
    skip: Iterable[str] | None = None,
    checks: CheckSources | None = None,
    waivers: PathLike | None = None,
    strict: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike | None = None,
    sdf: PathLike | None = None,
) -> Report:
    """The whole audit, and the comparison with a baseline. Release only if the verdict is `pass`.

    The arguments are the flags of `3dcs-check gate`.
    """
    request = Request.among(locals() | {"outputs": manifest and [manifest]})
    report = run_gate(request, Executor(jobs, scheduler))
    if manifest is not None and report.exit_code == 0:
        write_text(manifest, render_manifest(report))
    return report
