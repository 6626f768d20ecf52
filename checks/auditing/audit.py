"""Run an audit."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from checks.auditing.request import located, prepared
from checks.engine.audit import Audit
from checks.engine.finding_log import write_failures
from checks.engine.plan import Request
from checks.engine.running import run_checks
from checks.options import AuditOptions, Options, PathLike
from checks.reports.next_steps import SAMPLE_LABEL
from checks.reports.outcome import Diff
from checks.reports.report import Report, report_of
from checks.reports.sdf import flagged_conformers, write_sdf
from checks.sample import build_sample
from threedcs_common.options import flags_of, with_keywords
from threedcs_common.parallel import Executor


@with_keywords(flags_of(AuditOptions))
def audit(source: PathLike, **options: Any) -> Report:
    """Check a release against its card, by default the published one.

    The keyword arguments are the flags of `3dcs-check audit`. Faulty data gives a report;
    `schemas.CannotRun` means that the checks could not start.
    """
    given = Options.among(options)
    return run_audit(source, given, Executor(given.jobs, given.scheduler))


def run_audit(
    source: PathLike | None, options: Options, executor: Executor, faults: Sequence[str] = ()
) -> Report:
    """Audit a release or, if `source` is None, the sample with these faults planted."""
    with prepared_audit(source, options, faults) as request:
        return report_and_findings(run_checks(request, executor), options)


def prepared_audit(
    source: PathLike | None, options: Options, faults: Sequence[str] = ()
) -> AbstractContextManager[Request]:
    """Prepare the audit of a release or, if `source` is None, that of the sample."""
    if source is None:
        return _prepared_sample(options, faults)
    return prepared(located(source, options), options)


@contextmanager
def _prepared_sample(options: Options, faults: Sequence[str]) -> Iterator[Request]:
    """Build the sample and prepare its audit, by default with its own card file and stand-ins for rMD17."""
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        built = build_sample(Path(scratch, "sample"), faults)
        inputs = {"card": options.card or str(built.card), "rmd17": options.rmd17 or str(built.rmd17)}
        own = options.model_copy(update=inputs)
        with prepared(located(built.folder, own), own) as request:
            context = request.context
            if context.reference and not options.rmd17:
                context = replace(context, reference=replace(context.reference, label=SAMPLE_LABEL))
            source, card = replace(context.source, label=SAMPLE_LABEL), replace(context.card, synthetic=True)
            yield replace(request, context=replace(context, source=source, card=card))


def report_and_findings(audit: Audit, options: Options, diff: Diff | None = None) -> Report:
    """Return the report, and write the outputs that hold every finding and not only the first hundred."""
    report, context = report_of(audit, options, diff), audit.plan.context
    if options.failures:
        uses = zip(audit.plan.request.review.waivers, report.waivers, strict=True)
        untried = {scope: use.reason for scope, use in uses if not use.was_tried and not use.matched}
        sizes = {file.name: file.size for file in context.source.files}
        write_failures(options.failures, audit.log, sizes, untried)
    if options.sdf:
        write_sdf(options.sdf, flagged_conformers(audit))
    return report
