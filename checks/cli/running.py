"""Around a run: the progress bar, the report files, the summary and the exit code."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console

from checks.engine.executor import Executor, Interrupted
from checks.engine.report import Report
from checks.options import Options, outputs_of
from checks.reports.junit import render_junit
from checks.reports.manifest import render_manifest
from checks.reports.markdown import render_markdown
from checks.reports.terminal import print_summary
from schemas.errors import CannotRun
from schemas.support.output import printable, refuse_unwritable, write_text
from schemas.support.progress import showing_progress


def _render_html(report: Report) -> str:
    from checks.reports.html import render_html  # Jinja and RDKit's drawing are slow to import.

    return render_html(report)


RENDERERS: dict[str, Callable[[Report], str]] = {
    "json": Report.to_json,
    "html": _render_html,
    "junit": render_junit,
    "markdown": render_markdown,
    "manifest": render_manifest,
}


@contextmanager
def executor_with_progress(jobs: int | None, scheduler: str | None = None) -> Iterator[Executor]:
    with showing_progress() as show:
        yield Executor(jobs, scheduler, show)


def _refuse_bad_outputs(outputs: Mapping[str, Path]) -> None:
    """Refuse an output that cannot be written now, rather than after the run."""
    seen: dict[str, str] = {}
    for name, path in outputs.items():
        refuse_unwritable(path)
        if (other := seen.setdefault(os.path.realpath(path), name)) != name and not path.is_char_device():
            raise CannotRun(f"--{other} and --{name} both name {path}")


def _command_flags(options: Options) -> tuple[str, ...]:
    values = {**outputs_of(options), "jobs": options.get("jobs"), "scheduler": options.get("scheduler")}
    return tuple(f"--{name}={value}" for name, value in values.items() if value is not None)


def run_and_report(run: Callable[[Executor], Report], options: Options) -> NoReturn:
    """Do the run, write its reports, print its summary and exit with its exit code."""
    outputs = outputs_of(options)
    _refuse_bad_outputs(outputs)
    try:
        with executor_with_progress(options.get("jobs"), options.get("scheduler")) as executor:
            report = replace(run(executor), command_flags=_command_flags(options))
    except Interrupted as interrupted:
        # An older report left in place would pass for this run's.
        _write(interrupted.report, outputs)
        raise
    written = _write(report, outputs)
    print_summary(report, Console(highlight=False))
    if "manifest" in outputs and (report.exit_code or not written):
        stale = f"; {outputs['manifest']} is from an earlier run" if outputs["manifest"].exists() else ""
        _complain(f"no manifest was written{stale}")
    raise typer.Exit(report.exit_code or (0 if written else 2))


def _write(report: Report, outputs: Mapping[str, Path]) -> bool:
    """One file that cannot be written does not cost the others, nor the summary."""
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
