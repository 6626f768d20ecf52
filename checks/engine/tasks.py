"""Tasks are the independent units of work. Serial, parallel, pytest and Dask runs all use the same ones."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from checks.engine.batch import Batch, ValidatedRows
from checks.engine.check import Check, Step
from checks.engine.context import Context
from checks.engine.recorder import Recorder, TotalsT
from checks.engine.row_digests import RowDigests
from checks.engine.signatures import BatchSignatures, signatures_of
from schemas.loading.parts import Lost, read_index, read_spans
from schemas.loading.rows import Rows, Span, gathered
from schemas.sources.files import brief
from threedcs_common.errors import CannotRun

Input = TypeVar("Input")

BYTES_PER_VALIDATION = 16 << 20
"""Pandera has a fixed cost for each call, so this many bytes of rows, without MolBlocks, go into one."""


@dataclass(frozen=True)
class Part:
    """The rows that one task checks. They are of one file, unless the files are tiny."""

    spans: tuple[Span, ...]

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


@dataclass(frozen=True)
class Task:
    name: str
    checks: tuple[Check, ...]
    config: str | None = None
    part: Part | None = None
    """Without a part, the task covers the index columns of its config or, without that, the whole release."""
    cost: float = 0.01
    """The estimated time in seconds, for the progress bar and for deciding whether to start workers."""

    def keeping(self, check_ids: Collection[str]) -> "Task":
        return replace(self, checks=tuple(check for check in self.checks if check.id in check_ids))


@dataclass(frozen=True)
class TaskResult:
    """What a task found. That of a part depends only on the file's bytes, the rows and the checks."""

    recorders: Mapping[str, Recorder] = field(default_factory=dict)
    cpu_seconds: float = 0.0
    content: bytes | None = None
    """What a part adds to its config's content digest, if the run wants that and every row was decoded."""
    signatures: Sequence[BatchSignatures] = ()


def run_step(step: Step[Input, TotalsT] | None, given: Input, out: Recorder[TotalsT]) -> None:
    try:
        if step:
            step(given, out)
    except CannotRun as error:
        out.cannot_run(str(error))
    except Exception as error:  # noqa: BLE001  (a crash must spoil this check alone, and never pass)
        out.cannot_run(f"{out.id} crashed: {type(error).__name__}: {brief(error)}")


def run_task(context: Context, task: Task) -> TaskResult:
    """Run the task's checks. A crash is recorded against those checks, and is never raised."""
    started, row_digests = time.process_time(), RowDigests(context.source)
    signatures: list[BatchSignatures] = []
    content: list[bytes] = []
    rows_hashed = 0
    recorders = {check.id: check.recorder(context, row_digests) for check in task.checks}

    def run(step_of: Callable[[Check], Step[Input] | None], given: Input) -> None:
        for check in task.checks:
            run_step(step_of(check), given, recorders[check.id])

    def count_lost(lost: Lost) -> None:
        for check in (check for check in task.checks if not check.damage_step):
            reason = f"some rows of {lost.span.file.name} cannot be decoded"
            recorders[check.id].count_unexamined(lost.span.rows, reason)

    def batches_checked(part: Part) -> Iterator[Rows]:
        nonlocal rows_hashed
        for piece in read_spans(part.spans):
            if isinstance(piece, Lost):
                run(lambda check: check.damage_step, piece)
                count_lost(piece)
            else:
                row_digests.batch = piece
                run(lambda check: check.batch_step, batch := Batch(context, piece))
                if task.config in context.kept.signatures:
                    signatures.append(signatures_of(batch))
                del batch  # Its arrays must be freed before the next rows are decoded.
                if task.config in context.kept.content:
                    content.extend(digests.content for digests in piece.digests)
                    rows_hashed += len(piece)
                yield piece.without_text()

    try:
        if task.part:
            for rows in gathered(batches_checked(task.part), BYTES_PER_VALIDATION):
                run(lambda check: check.rows_step, ValidatedRows(rows, recorders, across_rows=False))
        elif task.config:
            index, losses = read_index(context.source.configs[task.config])
            run(lambda check: check.index_step, ValidatedRows(index, recorders, across_rows=True))
            for lost in losses:
                count_lost(lost)
        else:
            run(lambda check: check.release_step, context)
    except Exception as error:  # noqa: BLE001  (the other tasks go on, and these checks cannot pass)
        crash = f"reading {task.name} crashed: {type(error).__name__}: {brief(error)}"
        for recorder in recorders.values():
            recorder.cannot_run(str(error) if isinstance(error, CannotRun) else crash)
    for recorder in recorders.values():
        recorder.compact()
    whole_content = b"".join(content) if task.part and rows_hashed == task.part.rows else None
    return TaskResult(recorders, time.process_time() - started, whole_content, signatures)
