"""The independent units of work, and how one is run. Serial, parallel, pytest and Dask runs share them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from checks.context import Context
from checks.declaration import Stage
from checks.registry import CHECKS
from checks.subjects import Batch, Columns, HashedFile
from checks.tally import Tally
from schemas.parts import Lost, read_narrow, read_span
from schemas.rows import Rows, Span, concatenate
from schemas.sources.files import DataFile, brief

PART_STAGES = (Stage.BATCH, Stage.ROWS, Stage.DAMAGE)
ROWS_PER_VALIDATION = 100_000
"""Pandera has a fixed cost per call, so a part's rows are gathered, less their MolBlocks."""
MAX_GATHERED_BYTES = 64 << 20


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
    tallies = {
        name: Tally(CHECKS[name].id, context.waivers, context.keep_all_findings) for name in task.checks
    }
    digests = {}

    def run(stage: Stage, subject: Any) -> None:
        for tally in tallies.values():
            run_step(tally, stage, subject)

    def miss(lost: Lost) -> None:
        for tally in tallies.values():
            if Stage.DAMAGE not in tally.check.steps:
                tally.miss(lost.span.rows, f"some rows of {lost.span.file.name} cannot be decoded")

    if isinstance(task.subject, Span):
        gathered: list[Rows] = []
        rows = size = 0
        for piece in read_span(task.subject):
            if isinstance(piece, Lost):
                run(Stage.DAMAGE, piece)
                miss(piece)
                continue
            run(Stage.BATCH, Batch(context, piece))
            gathered.append(piece.without_text())
            rows, size = rows + len(piece), size + gathered[-1].table.nbytes
            if rows >= ROWS_PER_VALIDATION or size >= MAX_GATHERED_BYTES:
                run(Stage.ROWS, Columns(concatenate(gathered), task.checks, across_rows=False))
                gathered, rows, size = [], 0, 0
        if gathered:
            run(Stage.ROWS, Columns(concatenate(gathered), task.checks, across_rows=False))
    elif task.subject:
        hashed = HashedFile(context, task.subject)
        run(Stage.FILE, hashed)
        digests = {task.subject.name: hashed.sha256} if hashed.sha256 else {}
    elif task.config:
        narrow, losses = read_narrow(context.source.configs[task.config])
        run(Stage.CONFIG, Columns(narrow, task.checks, across_rows=True))
        for lost in losses:
            miss(lost)
    else:
        run(Stage.RELEASE, context)

    for tally in tallies.values():
        tally.compact()
    return Outcome(tallies, digests, time.process_time() - started)
