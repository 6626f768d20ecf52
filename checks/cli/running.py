"""What every reporting command does around its run: show progress, write the reports and exit."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console

from checks.engine.collector import Interrupted
from checks.options import Options
from checks.reports.junit import render_junit
from checks.reports.manifest import render_manifest
from checks.reports.markdown import render_markdown
from checks.reports.report import Report, report_of
from checks.reports.terminal import print_summary
from schemas.sources.network import announce
from threedcs_common.errors import CannotRun
from threedcs_common.output import STANDARD_OUTPUT, printable, write_text
from threedcs_common.parallel import Executor
from threedcs_common.progress import showing_progress


def _render_html(report: Report) -> str:
    from checks.reports.html import render_html  # Jinja and RDKit's drawing are slow to import.

    return render_html(report)


RENDERERS: dict[str, Callable[[Report], str]] = {
    "json_file": Report.to_json,
    "html": _render_html,
    "junit": render_junit,
    "markdown": render_markdown,
    "manifest": render_manifest,
}


@contextmanager
def executor_with_progress(options: Options) -> Iterator[Executor]:
    with showing_progress() as show:
        yield Executor(options.jobs, options.scheduler, show, announce)


def run_and_report(run: Callable[[Options, Executor], Report], options: Options) -> NoReturn:
    """Do the run, write its reports, print its summary and exit with its exit code."""
    outputs = options.outputs
    try:
        with executor_with_progress(options) as executor:
            report = run(options, executor)
    except Interrupted as interrupted:
        # The reports are written anyway, so that nobody takes an older one for the result of this run.
        _write(report_of(interrupted.audit, options), outputs)
        raise
    written = _write(report, outputs)
    is_output_taken = any(path in STANDARD_OUTPUT for path in outputs.values())
    print_summary(report, Console(highlight=False, stderr=is_output_taken))
    if "manifest" in outputs and (report.exit_code or not written):
        stale = f"; {outputs['manifest']} is from an earlier run" if outputs["manifest"].exists() else ""
        _complain(f"no manifest was written{stale}")
    raise typer.Exit(report.exit_code or (0 if written else 2))


def _write(report: Report, outputs: Mapping[str, Path]) -> bool:
    """Write each report that can be written, complain about the others, and say whether all were written."""
    written = True
    for name, render in RENDERERS.items():
        if name in outputs and (name != "manifest" or (written and report.exit_code == 0)):
            try:
                write_text(outputs[name], render(report))
            except CannotRun as error:
                _complain(str(error))
                written = False
    return written


def _complain(message: str) -> None:
    print(f"3dcs-check: {printable(message)}", file=sys.stderr)
