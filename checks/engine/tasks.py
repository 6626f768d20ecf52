"""Tasks are the units of work. Serial, parallel, pytest and Dask runs all use the same ones."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import cloudpickle
import pyarrow as pa

from checks.engine.batch import Batch, ValidatedRows
from checks.engine.check import Check, Step
from checks.engine.context import Context
from checks.engine.extracts import Extract
from checks.engine.part import Part
from checks.engine.recorder import Recorder, Totals, TotalsT
from checks.engine.review import Review, Reviewer
from checks.engine.row_digests import RowDigests
from checks.engine.signatures import signatures_of
from checks.engine.spill import unpacked
from checks.engine.tally import Tally
from schemas.loading.content import digests_table, joined_digests
from schemas.loading.parts import Lost, excerpts_of, index_of, read_spans
from schemas.loading.rows import Rows, Span, gathered
from schemas.sources.files import DataFile, brief, sha256_of
from threedcs_common.errors import CannotRun

Input = TypeVar("Input")
Stage = Literal["release", "file", "part", "index", "content", "end"]
"""What a task covers.

Workers run the first three: the footers and the README, what is taken from a whole file, and a range of rows.
The collector runs the others on what those have gathered: a config's index, its content digest, and the last
step of a check.
"""

MAX_FLAGGED_ROWS = 5000
BYTES_PER_VALIDATION = 16 << 20
"""Pandera has a fixed cost for each call, so this many bytes of rows, without MolBlocks, go into one."""


@dataclass(frozen=True)
class Task:
    name: str
    stage: Stage
    checks: tuple[Check, ...] = ()
    config: str | None = None
    part: Part | None = None
    takes: frozenset[Extract] = frozenset()
    """What the task takes from its file for later steps."""
    cost: float = 0.01
    """The estimated time in seconds, for the progress bar and for deciding whether to start workers."""
    left_out: tuple[Check, ...] = ()
    """The checks that run on other tasks, but were deselected for this one."""

    @property
    def file(self) -> DataFile | None:
        """The file that has to be fetched for this task, if the source is on the Hub."""
        return self.part.spans[0].file if self.part else None

    def at(self, file: DataFile | None) -> "Task":
        """Return the task once its file has arrived."""
        return replace(self, part=self.part.at(file)) if self.part and file else self

    @property
    def reads_molblocks(self) -> bool:
        file = self.file if any(check.batch_step for check in self.checks) else None
        return bool(file and file.shape.kind_of(file.config).model.traits().mol_blocks)

    @property
    def is_empty(self) -> bool:
        return not (self.checks or self.takes or self.left_out or self.stage == "content")

    @property
    def is_for_a_worker(self) -> bool:
        return self.stage in ("release", "file", "part") and bool(self.checks or self.takes)


@dataclass(frozen=True)
class TaskResult:
    """What a task found. That of a file or a part depends only on the bytes, the rows and the checks."""

    tallies: Mapping[str, Tally] = field(default_factory=dict)
    totals: Mapping[str, bytes] = field(default_factory=dict)
    """The pickled totals of each check that has some."""
    taken: Mapping[Extract, Any] = field(default_factory=dict)
    lost_rows: Mapping[str, int] = field(default_factory=dict)
    """The number of rows that could not be decoded, by the file's number in the part."""
    cpu_seconds: float = 0.0
    problem: str | None = None
    """Why the task ended abnormally, if it did. Its findings count, but none of its checks can pass.

    Nor can any step that the collector would have run after it.
    """

    def tally_of(self, check: Check, part: Part | None) -> Tally:
        """Return a check's tally, with the names of the part's files and its rows' numbers."""
        if part is None:
            return self.tallies[check.id]
        tally = self.tallies[check.id].located(part)
        for number, rows in self.lost_rows.items() if loses_rows(check) else ():
            tally.gaps[cannot_be_decoded(part.file(number).name)] += rows
        return tally


def loses_rows(check: Check) -> bool:
    """Say whether the engine counts the rows that cannot be decoded as unexamined by this check."""
    return not check.damage_step and not check.counts_lost_rows


def cannot_be_decoded(file_name: str) -> str:
    return f"some rows of {file_name} cannot be decoded"


def run_step(step: Step[Input, TotalsT] | None, given: Input, out: Recorder[TotalsT]) -> None:
    try:
        if step:
            step(given, out)
    except CannotRun as error:
        out.cannot_run(str(error))
    except Exception as error:  # noqa: BLE001  (a crash must spoil this check alone, and never pass)
        out.cannot_run(f"{out.id} crashed: {type(error).__name__}: {brief(error)}")


def why_reading_failed(task: Task, error: Exception) -> str:
    crash = f"reading {task.name} crashed: {type(error).__name__}: {brief(error)}"
    return str(error) if isinstance(error, CannotRun) else crash


def run_task(context: Context, review: Review, task: Task) -> TaskResult:
    """Run one of the tasks for workers. A crash is recorded against its checks, and is never raised."""
    started, run = time.process_time(), _TaskRun(context, review, task)
    try:
        if task.stage == "release":
            run.steps(lambda check: check.release_step, context)
        elif task.stage == "file":
            run.take_from_file()
        else:
            run.check_part()
    except Exception as error:  # noqa: BLE001  (the other tasks go on, and these checks cannot pass)
        if not task.checks:
            return TaskResult(problem=why_reading_failed(task, error))
        for out in run.recorders.values():
            out.cannot_run(why_reading_failed(task, error))
    with_totals = (out for out in run.recorders.values() if task.part and type(out.totals) is not Totals)
    return TaskResult(
        {check_id: out.finished() for check_id, out in run.recorders.items()},
        {out.id: cloudpickle.dumps(out.totals) for out in with_totals},
        run.taken,
        run.lost_rows,
        time.process_time() - started,
    )


class _TaskRun:
    """The state of a task while it runs."""

    def __init__(self, context: Context, review: Review, task: Task) -> None:
        self.context, self.task = context, task
        self.spans: list[Span] = task.part.unnamed() if task.part else []
        files = [span.file for span in self.spans] if task.part else context.source.all_files
        self.reviewer = Reviewer(review, RowDigests(files), task.part)
        self.recorders = {check.id: check.recorder(context, self.reviewer) for check in task.checks}
        self.taken: dict[Extract, Any] = {}
        self.lost_rows: Counter[str] = Counter()

    def steps(self, step_of: Callable[[Check], Step[Input] | None], given: Input) -> None:
        for check in self.task.checks:
            run_step(step_of(check), given, self.recorders[check.id])

    def take_from_file(self) -> None:
        (whole_file,) = self.spans
        if "sha256" in self.task.takes and (digest := sha256_of(whole_file.file.path)):
            self.taken["sha256"] = digest
        if "index" in self.task.takes:
            self.taken["index"] = index_of(whole_file)

    def check_part(self) -> None:
        for rows in gathered(self._checked_batches(), BYTES_PER_VALIDATION):
            self.steps(lambda check: check.rows_step, ValidatedRows(rows, self.recorders, across_rows=False))
        if "flagged" in self.task.takes:
            self._take_flagged_rows()

    def _take_flagged_rows(self) -> None:
        """Take the rows that have findings, for `--sdf`. Very many are fetched again instead."""
        tables = (unpacked(one) for out in self.recorders.values() for one in out.finished().packed)
        rows = {row for table in tables for row in table["file_row"].drop_null().unique().to_pylist()}
        if 0 < len(rows) <= MAX_FLAGGED_ROWS:
            self.taken["flagged"] = list(excerpts_of(self.spans[0].file, sorted(rows)))

    def _checked_batches(self) -> Iterator[Rows]:
        """Run the steps on batches, and yield the rows without their MolBlocks."""
        takes, signatures, digests = self.task.takes, [], list[pa.Table | Lost]()
        for piece in read_spans(self.spans):
            if isinstance(piece, Lost):
                self.steps(lambda check: check.damage_step, piece)
                self.lost_rows[piece.span.file.name] += piece.span.rows
                digests.append(piece)
                continue
            self.reviewer.row_digests.batch = piece
            self.steps(lambda check: check.batch_step, batch := Batch(self.context, piece))
            if "signatures" in takes:
                signatures.append(signatures_of(batch, with_cells="cells" in takes))
            del batch  # Its arrays must be freed before the next rows are decoded.
            if "digests" in takes:
                digests += [digests_table(one, self.spans[0].file) for one in piece.digests]
            yield piece.without_text()
        self.taken["signatures"] = signatures
        if "digests" in takes:
            self.taken["digests"] = joined_digests(digests)
