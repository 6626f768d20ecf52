"""Decide whether a revision may be released."""

from collections.abc import Iterable
from dataclasses import replace

from checks.auditing import Executor, interrupted, run_plan
from checks.failures import failures_file
from checks.ledger import Ledger
from checks.planning import Mirrors, PathLike, Request, planned
from checks.report import Report
from checks.reports.manifest import render_manifest
from checks.revision.baseline import compare_with_baseline, digests_of
from checks.revision.findings import FindingSet
from schemas.errors import CannotRun
from schemas.sources import locate
from schemas.support.output import write_text


def run_gate(
    request: Request,
    executor: Executor,
    baseline: PathLike | None,
    allow_breaking: bool,
    failures: PathLike | None = None,
) -> Report:
    location = None if baseline is None else locate(baseline)
    request = replace(
        request,
        gating=True,
        require_complete=True,
        has_baseline=location is not None,
        keep_all_findings=location is not None or failures is not None,
    )
    findings, diff = FindingSet(), None
    with planned(request) as plan, failures_file(failures) as sinks:
        ledger = Ledger(plan, [*sinks, findings] if location else sinks)
        compatible = ledger.tallies["revision.compatible"]
        try:
            if run_plan(ledger, executor):
                ledger.digests = digests_of(plan.context.source, executor, ledger.digests)
                if location:
                    diff = compare_with_baseline(ledger, findings, location, executor, allow_breaking)
        except CannotRun as error:
            compatible.cannot_run(str(error))
        except KeyboardInterrupt:
            compatible.cannot_run("interrupted")
            raise interrupted(ledger) from None
        return ledger.report(diff)


def gate(
    source: PathLike,
    *,
    baseline: PathLike | None = None,
    allow_breaking: bool = False,
    manifest: PathLike | None = None,
    configs: Iterable[str] | None = None,
    card: PathLike = "published",
    rmd17: PathLike | None = None,
    mirrors: Mirrors = (),
    skip: Iterable[str] = (),
    waivers: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike | None = None,
) -> Report:
    """The whole audit, and the comparison with a baseline. Release only if the verdict is `pass`.

    The arguments are the flags of `3dcs-check gate`.
    """
    outputs = [path for path in (manifest, failures) if path is not None]
    request = Request(source, configs, card, rmd17, mirrors, skip=skip, waivers=waivers, outputs=outputs)
    report = run_gate(request, Executor(jobs, scheduler), baseline, allow_breaking, failures)
    if manifest is not None and report.exit_code == 0:
        write_text(manifest, render_manifest(report))
    return report
