"""The independent units of work, and how one is run. Serial, parallel, pytest and Dask runs share them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from checks.context import Context
from checks.declaration import Stage
from checks.registry import CHECKS
from checks.subjects import Batch, Columns, HashedFile
from checks.tally import Tally
from schemas.errors import CannotRun
from schemas.loading.parts import Lost, read_narrow, read_span
from schemas.loading.rows import Rows, Span, gathered
from schemas.sources.files import DataFile, brief

PART_STAGES = (Stage.BATCH, Stage.ROWS, Stage.DAMAGE)
BYTES_PER_VALIDATION = 16 << 20
"""Pandera has a fixed cost per call, so a part's rows are gathered, less their MolBlocks."""


@dataclass(frozen=True)
class Task:
    name: str
    checks: tuple[str, ...]
    config: str | None = None
    subject: Span | DataFile | None = None
    """A part or a file. With neither: the narrow columns of the config or, with no config, the release."""
    cost: float = 0.01
    """Rough seconds, for the progress bar and for choosing a serial run."""


@dataclass(frozen=True)
class Outcome:
    tallies: Mapping[str, Tally]
    digests: Mapping[str, str]
    cpu_seconds: float


def run_step(tally: Tally, stage: Stage, subject: Any) -> None:
    step = tally.check.steps.get(stage)
    if step is None:
        return
    try:
        step(subject, tally)
    except Exception as error:  # noqa: BLE001  (a crash must spoil this check alone, and never pass)
        tally.cannot_run(f"{tally.id} crashed: {type(error).__name__}: {brief(error)}")


def run_task(context: Context, task: Task) -> Outcome:
    started = time.process_time()
    tallies = [Tally(CHECKS[name].id, context.waivers, context.keep_all_findings) for name in task.checks]
    digests = {}
    try:
        if isinstance(task.subject, Span):
            _run_part(context, task.subject, tallies)
        elif task.subject:
            hashed = HashedFile(context, task.subject)
            _run_steps(tallies, Stage.FILE, hashed)
            digests = {task.subject.name: hashed.sha256} if hashed.sha256 else {}
        elif task.config:
            narrow, losses = read_narrow(context.source.configs[task.config])
            _run_steps(tallies, Stage.CONFIG, Columns(narrow, task.checks, across_rows=True))
            for lost in losses:
                _miss(tallies, lost)
        else:
            _run_steps(tallies, Stage.RELEASE, context)
    except Exception as error:  # noqa: BLE001  (the other tasks go on, and these checks cannot pass)
        crash = f"reading {task.name} crashed: {type(error).__name__}: {brief(error)}"
        for tally in tallies:
            tally.cannot_run(str(error) if isinstance(error, CannotRun) else crash)
    for tally in tallies:
        tally.compact()
    return Outcome({tally.id: tally for tally in tallies}, digests, time.process_time() - started)


def _run_steps(tallies: Sequence[Tally], stage: Stage, subject: Any) -> None:
    for tally in tallies:
        run_step(tally, stage, subject)


def _miss(tallies: Sequence[Tally], lost: Lost) -> None:
    for tally in tallies:
        if Stage.DAMAGE not in tally.check.steps:
            tally.miss(lost.span.rows, f"some rows of {lost.span.file.name} cannot be decoded")


def _run_part(context: Context, part: Span, tallies: Sequence[Tally]) -> None:
    def outlines() -> Iterator[Rows]:
        """Runs the steps on each batch, and hands on its rows without their text."""
        for piece in read_span(part):
            if isinstance(piece, Lost):
                _run_steps(tallies, Stage.DAMAGE, piece)
                _miss(tallies, piece)
            else:
                _run_steps(tallies, Stage.BATCH, Batch(context, piece))
                yield piece.without_text()

    for rows in gathered(outlines(), BYTES_PER_VALIDATION):
        _run_steps(tallies, Stage.ROWS, Columns(rows, [tally.id for tally in tallies], across_rows=False))
