"""Let the baseline's audit reuse what the candidate's audit found in byte-identical files.

The result of a part depends only on the bytes of its file. It does, however, name that file and number its
rows, and the baseline may have the file under another name or after another number of rows.
"""

import io
import pickle
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.context import Context
from checks.engine.plan import Plan
from checks.engine.recorder import Recorder
from checks.engine.report import Finding
from checks.engine.spill import SpilledBytes, packed, unpacked
from checks.engine.tasks import Part, Task, TaskResult
from schemas.loading.rows import Place, Span, place_in
from schemas.sources.files import DataFile


class PartResults:
    """The results of the candidate's parts in shared files. They wait on disk until the run ends."""

    def __init__(self, candidate: Context, configs: Collection[str]) -> None:
        """Only the results of these configs are kept."""
        self._candidate, self._configs = candidate, configs
        self._pickles = SpilledBytes()
        self._numbers: dict[object, int] = {}

    def keep(self, task: Task, result: TaskResult) -> None:
        """Store a result. This must happen before it is merged, which takes its findings away."""
        span = _span_of(task)
        if span and task.config in self._configs and span.file.name in self._candidate.shared_files:
            stream = io.BytesIO()
            _PlacelessPickler(stream, span.file).dump(result)
            self._numbers[_work_of(task, span, self._candidate)] = len(self._pickles)
            self._pickles.append(stream.getvalue())

    def known_results(self, plan: Plan) -> dict[int, Callable[[], TaskResult]]:
        """Return a loader for each task of the baseline's plan that the candidate has run, by task number."""
        return {
            number: partial(self._load, self._numbers[work], span.file)
            for number, task in enumerate(plan.tasks)
            if (span := _span_of(task)) and (work := _work_of(task, span, plan.context)) in self._numbers
        }

    def _load(self, number: int, file: DataFile) -> TaskResult:
        result: TaskResult = _PlacingUnpickler(io.BytesIO(self._pickles.read(number)), file).load()
        for recorder in result.recorders.values():
            _move_findings(recorder, file)
        return replace(result, cpu_seconds=0.0, content=None)


def _work_of(task: Task, span: Span, context: Context) -> object:
    """Return a value that is equal for two tasks only if they run the same checks on the same bytes."""
    file, checks = span.file, tuple(check.id for check in task.checks)
    # A waiver that names a file applies to these bytes under that name only.
    name = file.name if file.name in context.waived_files else None
    return task.config, checks, file.shape, name, context.known_sha256.get(file.name), span.start, span.stop


def _span_of(task: Task) -> Span | None:
    """Return the rows of a task that checks a part of one file, or None for any other task."""
    spans = task.subject.spans if isinstance(task.subject, Part) else ()
    return spans[0] if len(spans) == 1 else None


class _PlacelessPickler(pickle.Pickler):
    """Leaves out the file's name and the rows' numbers in the config, wherever a check's totals hold them."""

    def __init__(self, stream: io.BytesIO, file: DataFile) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._name = file.name

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, Place) and value.file == self._name and value.file_row is not None:
            return value.file_row, value.key
        return () if isinstance(value, str) and value == self._name else None


class _PlacingUnpickler(pickle.Unpickler):
    """Fills in the name and the row numbers of another file that has the same bytes."""

    def __init__(self, stream: io.BytesIO, file: DataFile) -> None:
        super().__init__(stream)
        self._file = file

    def persistent_load(self, place: tuple[Any, ...]) -> Place | str:
        return place_in(self._file, *place) if place else self._file.name


def _move_findings(recorder: Recorder, file: DataFile) -> None:
    """Give the recorder's findings the file's name and row numbers."""
    name = file.name.encode(errors="backslashreplace").decode()
    for table in map(unpacked, recorder.take_packed()):
        names = pc.if_else(table["file"].is_valid(), name, None)
        rows = pc.add(table["file_row"], pa.scalar(file.first_row, pa.int64()))
        for column, values in (("file", names), ("row", rows)):
            table = table.set_column(table.schema.get_field_index(column), column, values)
        recorder.add_packed(packed(table, "zstd"))
    for findings in recorder.first.values():
        findings[:] = [_moved(finding, file) for finding in findings]


def _moved(finding: Finding, file: DataFile) -> Finding:
    return finding if finding.file_row is None else replace(finding, row=place_in(file, finding.file_row).row)
