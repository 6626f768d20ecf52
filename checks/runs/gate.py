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
from checks.revision.baseline import Baseline, audit_baseline, open_baseline
from checks.revision.changes import compare
from checks.revision.compatible import COMPATIBLE
from checks.revision.findings import accept_shared_errors
from checks.revision.hashing import digests_of
from checks.revision.regressions import REGRESSIONS, insist_on_a_review
from checks.revision.reuse import PartResults
from checks.runs.audit import report_and_findings
from checks.runs.request import Request, executor_for, planned
from schemas.card import load_card, paired_figures
from schemas.errors import CannotRun, unknown
from schemas.sources import locate
from schemas.sources.source import Location
from schemas.support.output import write_text


def run_gate(request: Request, executor: Executor) -> Report:
    options: Options = {**request.options, "allow": _allowed_codes(request.options)}
    card, baseline = load_card(options.get("card") or "published"), options.get("baseline")
    location = None if baseline is None else locate(baseline, card.shape)
    with planned(request, card) as plan:
        collector, diff = Collector(plan), None
        try:
            if location:
                collector, diff = _audit_and_compare(collector, location, options, executor)
            elif run_plan(collector, executor):
                collector.identity.sha256 = digests_of(
                    plan.context.source, executor, collector.identity.sha256
                )
                if REGRESSIONS.id not in plan.skip:
                    insist_on_a_review(collector.recorders.values(), collector.recorders[REGRESSIONS.id])
        except (CannotRun, KeyboardInterrupt) as error:
            _cannot_compare(collector, str(error) if isinstance(error, CannotRun) else "interrupted")
            if isinstance(error, KeyboardInterrupt):
                raise interrupted(collector) from None
        for recorder in collector.recorders.values():
            collector.drain(recorder)
        return report_and_findings(collector, options, diff)


def _allowed_codes(options: Options) -> tuple[str, ...]:
    codes = list(options.get("allow") or ())
    if "baseline" not in options and (codes or options.get("accept_baseline") or "remap" in options):
        raise CannotRun("--allow, --accept-baseline and --remap need a --baseline")
    for code in codes:
        if code.lower() not in COMPATIBLE.errors:
            raise CannotRun(unknown("kind of breaking change", code, COMPATIBLE.errors))
    return tuple(dict.fromkeys(code.lower() for code in codes))


def _cannot_compare(collector: Collector, problem: str) -> None:
    for check in REVISION_CHECKS:
        collector.recorders[check.id].cannot_run(problem)


def _audit_and_compare(
    collector: Collector, location: Location, options: Options, executor: Executor
) -> tuple[Collector, Diff | None]:
    """Hash both revisions first, so that the audit knows which of its files the baseline shares."""
    context = collector.plan.context
    try:
        collector.identity.sha256 = digests_of(context.source, executor, {})
        context = replace(context, known_sha256=dict(collector.identity.sha256))
        baseline = open_baseline(location, context, executor)
    except CannotRun:
        run_plan(collector, executor)  # The candidate's own faults are worth knowing without a baseline.
        raise
    context = replace(context, shared_files=baseline.files_shared_by(context))
    collector.plan = replace(collector.plan, context=context)
    parts = PartResults(context, baseline.audited)
    if not run_plan(collector, executor, keep=parts.keep):
        return collector, None
    baseline_audit = audit_baseline(baseline, collector.plan, parts, executor)
    del parts  # This frees its scratch file.
    return _compare(collector, baseline, baseline_audit, options, executor)


def _compare(
    collector: Collector, baseline: Baseline, baseline_audit: Collector, options: Options, executor: Executor
) -> tuple[Collector, Diff]:
    allow, allow_breaking = tuple(options.get("allow") or ()), options.get("allow_breaking", False)
    allowed = frozenset(COMPATIBLE.errors if allow_breaking else allow)
    accept_baseline = options.get("accept_baseline", False)
    if accept_baseline and (accepted := _shared_errors(collector, baseline, baseline_audit)):
        collector = _audit_again(collector, accepted, executor)
    diff = compare(collector, baseline, baseline_audit, allowed, options.get("remap"))
    if METADATA.id not in collector.plan.skip:
        figures = [recorder.measurements.get("figures", {}) for recorder in collector.recorders.values()]
        current = {round(value, 1) for some in figures for _, value, _ in paired_figures(some, some)}
        readmes = Readmes(collector.plan.context, baseline.location.readme(), diff, current)
        run_step(check_readme_kept_up, readmes, collector.recorders[METADATA.id])
    return collector, replace(
        diff, allow_breaking=allow_breaking, allow=allow, accept_baseline=accept_baseline
    )


def _shared_errors(
    candidate: Collector, baseline: Baseline, baseline_audit: Collector
) -> dict[WaiverScope, str]:
    """Return a waiver for each error that the baseline has too."""
    accepted: dict[WaiverScope, str] = {}
    for config in candidate.plan.context.source.configs:
        if config in baseline.audited:
            accept_shared_errors(candidate.log, baseline_audit.log, config, accepted)
        elif config in baseline.identical:
            accept_shared_errors(candidate.log, candidate.log, config, accepted)
    return accepted


def _audit_again(first: Collector, waivers: dict[WaiverScope, str], executor: Executor) -> Collector:
    """Audit the candidate with further waivers.

    A waiver also covers what its finding kept from being examined, and only the checks can count that.
    """
    context = replace(first.plan.context, waivers={**first.plan.context.waivers, **waivers})
    second = Collector(replace(first.plan, context=context))
    if not run_plan(second, executor, "auditing with waivers"):
        raise CannotRun(second.report().problems[0])
    second.identity.sha256 = first.identity.sha256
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
