"""Decide whether a revision may be released."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from checks.auditing.audit import report_and_findings
from checks.auditing.request import Inputs, entry_of, prepared
from checks.engine.audit import Audit
from checks.engine.collector import Collector, Interrupted
from checks.engine.identity import Identity
from checks.engine.plan import Request, make_plan
from checks.engine.running import announcing_first_errors, run_plan, task_results
from checks.gating.baseline import Baseline, baseline_request, open_baseline
from checks.gating.judging import Judgement, judge, not_compared
from checks.gating.remap import write_remap
from checks.gating.trust import gate_inputs
from checks.options import GateOptions, Options, PathLike
from checks.reports.manifest import render_manifest
from checks.reports.report import Report
from checks.rules.revision import COMPATIBLE
from schemas.sources.source import Location, Source
from threedcs_common.errors import CannotRun, unknown
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.output import write_text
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
    inputs = gate_inputs(source, options)
    report = _run(inputs.candidate, inputs.baseline, options, executor)
    return replace(report, to_publish=tuple(inputs.to_publish(report)))


def _run(candidate: Inputs, location: Location | None, options: Options, executor: Executor) -> Report:
    with prepared(candidate, options, "gate") as request:
        identity = Identity(request.context.source, executor)
        with _if_interrupted(lambda: Collector(make_plan(request), identity).abandoned("interrupted")):
            identity.sha256([*identity.source.files, *identity.source.unknown])
            baseline = open_baseline(location, request.context, identity) if location else None
        if baseline and _is_one_source(identity.source, baseline.identity.source):
            raise CannotRun(f"{baseline.location.label} is the candidate itself, and so it is no baseline")
        # A file that is still to be fetched is known only by the Hub's word, which `files.checksum` tests.
        own = replace(
            request, hashed=frozenset(file.name for file in identity.source.files if not file.remote)
        )
        if baseline is None:
            return report_and_findings(run_plan(make_plan(own), identity), options)
        judgement = _audit_and_judge(own, identity, baseline, options)
        return report_and_findings(judgement.audit, options, judgement.diff)


def _is_one_source(candidate: Source, baseline: Source) -> bool:
    """Say whether both are one commit or the same files. A copy, or a cache's other revision, is neither."""
    ours, theirs = ({entry_of(file.path) for file in source.files} for source in (candidate, baseline))
    has_one_readme = candidate.readme == baseline.readme or None in (candidate.readme, baseline.readme)
    return (ours == theirs and has_one_readme) or (
        candidate.commit is not None and candidate.commit == baseline.commit
    )


def _audit_and_judge(request: Request, identity: Identity, baseline: Baseline, options: Options) -> Judgement:
    request = replace(request, review=replace(request.review, may_waive_later=options.accept_baseline))
    plan = make_plan(baseline.sharing(request, identity, baseline.identity))
    old_plan = make_plan(baseline_request(baseline, request, identity))
    with closing(task_results([plan, old_plan], identity.executor)) as results:
        # An error that `--accept-baseline` may yet waive is no reason to stop the run.
        listener = None if options.accept_baseline else announcing_first_errors(identity.executor)
        candidate = Collector(plan, identity, listener).collect(results)
        with _if_interrupted(lambda: not_compared(candidate, "interrupted")):
            collector = Collector(old_plan, baseline.identity)
            old = (
                collector.abandoned(candidate.abandoned)
                if candidate.abandoned
                else collector.collect(results)
            )
            judgement = judge(candidate, old, baseline, options)
            if options.remap and judgement.diff:
                write_remap(options.remap, judgement.moves, baseline.identical)
            return judgement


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
