"""Decide whether a revision may be released."""

from dataclasses import replace
from typing import Unpack

from checks.engine.collector import Collector
from checks.engine.context import WaiverScope
from checks.engine.executor import Executor, interrupted, run_plan
from checks.engine.report import Diff, Report
from checks.engine.tasks import run_step
from checks.files.against_baseline import Readmes, check_readme_kept_up
from checks.files.metadata import METADATA
from checks.options import GateOptions, Options, PathLike, as_options, with_keywords
from checks.reports.manifest import render_manifest
from checks.revision import CHECKS as REVISION_CHECKS
from checks.revision.baseline import digests_of, examine_baseline
from checks.revision.changes import compare
from checks.revision.compatible import COMPATIBLE
from checks.revision.gathering import GATHERING
from checks.runs.audit import write_findings
from checks.runs.request import Request, executor_for, planned
from schemas.card import load_card, paired_figures
from schemas.errors import CannotRun, unknown
from schemas.sources import locate
from schemas.sources.source import Location
from schemas.support.output import write_text


def run_gate(request: Request, executor: Executor) -> Report:
    options: Options = {**request.options, "allow": _allowed_codes(request.options)}
    card, baseline = load_card(options.get("card") or "published"), options.get("baseline")
    location, diff = None if baseline is None else locate(baseline, card.shape), None
    with planned(request, card) as plan:
        collector = Collector(plan)
        try:
            if run_plan(collector, executor):
                collector.digests = digests_of(plan.context.source, executor, collector.digests)
                if location:
                    collector, diff = _against_baseline(collector, location, options, executor)
        except (CannotRun, KeyboardInterrupt) as error:
            for check in REVISION_CHECKS:
                collector.recorders[check.id].cannot_run(
                    str(error) if isinstance(error, CannotRun) else "interrupted"
                )
            if isinstance(error, KeyboardInterrupt):
                raise interrupted(collector) from None
        for recorder in collector.recorders.values():
            collector.drain(recorder)
        write_findings(options, collector)
        return collector.report(diff)


def _allowed_codes(options: Options) -> tuple[str, ...]:
    codes = list(options.get("allow") or ())
    if "baseline" not in options and (codes or options.get("accept_baseline") or "remap" in options):
        raise CannotRun("--allow, --accept-baseline and --remap need a --baseline")
    for code in codes:
        if code.lower() not in COMPATIBLE.errors:
            raise CannotRun(unknown("kind of breaking change", code, COMPATIBLE.errors))
    return tuple(dict.fromkeys(code.lower() for code in codes))


def _against_baseline(
    collector: Collector, location: Location, options: Options, executor: Executor
) -> tuple[Collector, Diff]:
    baseline = examine_baseline(collector, location, executor)
    allow, allow_breaking = tuple(options.get("allow") or ()), options.get("allow_breaking", False)
    allowed, accept_baseline = (
        frozenset(COMPATIBLE.errors if allow_breaking else allow),
        options.get("accept_baseline", False),
    )
    accepted: dict[WaiverScope, str] = {}
    diff = compare(collector, baseline, allowed, options.get("remap"), accepted if accept_baseline else None)
    if accepted:
        collector = _audit_again(collector, accepted, executor)
    if METADATA.id not in collector.plan.skip:
        figures = [recorder.measurements.get("figures", {}) for recorder in collector.recorders.values()]
        current = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
        readmes = Readmes(collector.plan.context, location.readme(), diff, current)
        run_step(check_readme_kept_up, readmes, collector.recorders[METADATA.id])
    return collector, replace(
        diff, allow_breaking=allow_breaking, allow=allow, accept_baseline=accept_baseline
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


@with_keywords(GateOptions)
def gate(source: PathLike, **options: Unpack[GateOptions]) -> Report:
    """Run the whole audit, and compare the release with a baseline. Release it only if the verdict is `pass`.

    The keyword arguments are the flags of `3dcs-check gate`.
    """
    request = Request(source, as_options(options), "gate")
    report = run_gate(request, executor_for(request.options))
    if (manifest := options.get("manifest")) is not None and report.exit_code == 0:
        write_text(manifest, render_manifest(report))
    return report
