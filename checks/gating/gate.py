"""Decide whether a revision may be released."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from checks.auditing.audit import report_and_findings
from checks.auditing.request import prepared
from checks.engine.audit import Audit
from checks.engine.claim import lacking
from checks.engine.collector import Collector, Interrupted, run_plan
from checks.engine.identity import Identity
from checks.engine.plan import make_plan
from checks.gating.baseline import audit_baseline, open_baseline
from checks.gating.comparison import compare, not_compared
from checks.gating.remap import write_remap
from checks.options import GateOptions, Options, PathLike
from checks.reports.manifest import render_manifest
from checks.reports.report import Report
from checks.rules.revision import COMPATIBLE, REGRESSIONS
from schemas.card import load_card
from schemas.sources import locate
from threedcs_common.errors import CannotRun, unknown
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.output import counted, write_text
from threedcs_common.parallel import Executor


@with_keywords(flags_of(GateOptions))
def gate(source: PathLike, **options: Any) -> Report:
    """Run the whole audit, and compare the release with a baseline. Release it only if the verdict is `pass`.

    The keyword arguments are the flags of `3dcs-check gate`.
    """
    given = Options.among(options)
    report = run_gate(source, given, Executor(given.jobs, given.scheduler))
    if given.manifest and report.exit_code == 0:
        write_text(given.manifest, render_manifest(report))
    return report


def run_gate(source: PathLike, options: Options, executor: Executor) -> Report:
    """Audit the candidate, audit the baseline, and compare the two results."""
    _refuse_bad_options(options)
    card = load_card(options.card or "published")
    location = None if options.baseline is None else locate(options.baseline, card.shape)
    with prepared(source, options, "gate", card) as (context, selection):
        identity = Identity(context.source, executor)
        with _if_interrupted(
            lambda: Collector(make_plan(context, selection), identity).abandoned("interrupted")
        ):
            identity.sha256([*context.source.files, *context.source.unknown])
            baseline = open_baseline(location, context, identity) if location else None
        if baseline is None:
            return report_and_findings(_reviewed(run_plan(make_plan(context, selection), identity)), options)

        context = baseline.sharing(
            context.keeping(blames=options.accept_baseline), identity, baseline.identity
        )
        candidate = run_plan(make_plan(context, selection), identity)
        with _if_interrupted(lambda: not_compared(candidate, "interrupted")):
            comparison = compare(candidate, audit_baseline(baseline, candidate), baseline, options)
            if options.remap and comparison.diff:
                write_remap(options.remap, comparison.moves, baseline.identical)
        return report_and_findings(comparison.audit, options, comparison.diff)


def _refuse_bad_options(options: Options) -> None:
    if options.baseline is None and (options.allow or options.accept_baseline or options.remap):
        raise CannotRun("--allow, --accept-baseline and --remap need a --baseline")
    for code in options.allow:
        if code.lower() not in COMPATIBLE.errors:
            raise CannotRun(unknown("kind of breaking change", code, COMPATIBLE.errors))


@contextmanager
def _if_interrupted(so_far: Callable[[], Audit]) -> Iterator[None]:
    """Let Ctrl-C inside the block carry what is known of the candidate, so that its reports are written."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(so_far()) from None


def _reviewed(candidate: Audit) -> Audit:
    """Judge `revision.regressions` without a baseline: any warning of a row may be new, and so it blocks."""
    warnings = sum(
        recorder.findings_by_cause[cause]
        for recorder in candidate.recorders.values()
        for cause, rows in recorder.rows_by_cause.items()
        if recorder.check.config and cause.kind == "warning" and rows
    )
    if warnings and REGRESSIONS.id not in candidate.plan.skip:
        candidate.recorders[REGRESSIONS.id].why_not_run = lacking(
            f"the rows have {counted(warnings, 'warnings')} that may be new; name a --baseline, "
            "review and `waive` them, or pass --skip revision.regressions"
        )
    return candidate
