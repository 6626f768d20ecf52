"""Decide which checks run on a source, and split them into tasks, regardless of the number of workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.extracts import Extract, Needs
from checks.engine.part import Part
from checks.engine.review import Review
from checks.engine.tasks import Task
from schemas.kinds import stands_alone
from schemas.loading.groups import MB
from schemas.loading.parts import plan_parts
from schemas.loading.rows import Span
from schemas.models import model_for
from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles

SECONDS_PER_PART = 1.2
SECONDS_PER_INDEX_ROW = 3e-7
SECONDS_PER_HASHED_BYTE = 1e-9


class Selection(NamedTuple):
    checks: Mapping[str, Check]
    """All checks of a run by id, whether they are left out or not, in the order of the report."""
    left_out: Mapping[str, str]
    """The reason for each check that the user does not want."""

    @classmethod
    def of(cls, checks: Iterable[Check]) -> "Selection":
        return cls({check.id: check for check in checks}, {})

    def without(self, check_ids: Iterable[str], reason: str) -> "Selection":
        return Selection(self.checks, {**self.left_out, **dict.fromkeys(check_ids, reason)})


@dataclass(frozen=True)
class Request:
    """All that a plan is made from."""

    context: Context
    selection: Selection
    review: Review = field(default_factory=Review)
    needs: Needs = field(default_factory=Needs)
    """What the caller will ask for after the run, beyond what the checks need."""
    hashed: frozenset[str] = frozenset()
    """The names of the files whose SHA-256 is known already."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that the other revision of a gate has too, by name."""


@dataclass(frozen=True)
class Plan:
    request: Request
    tasks: tuple[Task, ...]
    not_run: Mapping[str, WhyNotRun]
    needs: Needs = field(default_factory=Needs)

    @property
    def context(self) -> Context:
        return self.request.context

    @property
    def checks(self) -> Mapping[str, Check]:
        """All checks by id, whether they run or not, in the order of the report."""
        return self.request.selection.checks

    @property
    def skip(self) -> tuple[str, ...]:
        """The checks that the user left out."""
        return tuple(name for name in self.checks if name in self.request.selection.left_out)


def why_absent(context: Context, config: str) -> WhyNotRun:
    """Describe a check that needs a config which the source lacks. That is no gap if nothing calls for it."""
    return WhyNotRun(f"the source has no {config}", lacks_input=config in context.called_for)


def make_plan(request: Request, is_wanted: Callable[[Check, Task], bool] = lambda *_: True) -> Plan:
    """Plan a run. `is_wanted` may leave a check out of some of its tasks, as pytest's `-k` does."""
    context, (checks, left_out), not_run = request.context, request.selection, {}
    for check in checks.values():
        if check.id in left_out:
            not_run[check.id] = skipped(left_out[check.id])
        elif check.config and check.config not in context.source.configs:
            not_run[check.id] = why_absent(context, check.config)
        elif check.unless and (why := check.unless(context, check.subject)):
            not_run[check.id] = why
    planner = _Planner(request, [check for check in checks.values() if check.id not in not_run], is_wanted)
    return Plan(request, tuple(task for task in planner.tasks() if not task.is_empty), not_run, planner.needs)


class _Planner:
    """Puts the tasks in order. Small configs come first, so that their errors are known soon.

    All tasks of one file are adjacent, so that a file which is being streamed is needed only briefly.
    """

    def __init__(
        self, request: Request, active: Sequence[Check], is_wanted: Callable[[Check, Task], bool]
    ) -> None:
        self.request, self.active, self.is_wanted = request, active, is_wanted
        self.needs_by_check = {check.id: check.needs_in(request.context) for check in active}
        self.needs = reduce(or_, self.needs_by_check.values(), request.needs)

    def tasks(self) -> Iterator[Task]:
        context = self.request.context
        for check in (check for check in self.active if check.release_step):
            yield self._with_checks(Task(f"release-{check.id}", "release"), [check])
        unread = {name: files for name, files in context.source.configs.items() if name in context.configs}
        unfinished = [check for check in self.active if check.end_step or check.widespread]
        for files in sorted(unread.values(), key=lambda files: sum(file.size for file in files.files)):
            yield from self._tasks_of_config(files)
            del unread[files.config]
            for check in [check for check in unfinished if self._has_all_it_needs(check, unread)]:
                unfinished.remove(check)
                yield Task(f"end-{check.id}", "end", (check,), check.config)
        yield from (Task(f"end-{check.id}", "end", (check,), check.config) for check in unfinished)

    def _has_all_it_needs(self, check: Check, unread: Iterable[str]) -> bool:
        return bool(check.config) and {check.config, *self.needs_by_check[check.id].configs}.isdisjoint(
            unread
        )

    def _with_checks(self, task: Task, checks: Sequence[Check]) -> Task:
        wanted = tuple(check for check in checks if self.is_wanted(check, task))
        return replace(task, checks=wanted, left_out=tuple(one for one in checks if one not in wanted))

    def _tasks_of_config(self, files: ConfigFiles) -> Iterator[Task]:
        config, parts_by_file = files.config, defaultdict(list)
        on_index = [check for check in self.active if check.config == config and check.index_step]
        index = self._with_checks(Task(config, "index", config=config), on_index)
        for task in self._part_tasks(files, is_indexed=bool(index.checks)):
            parts_by_file[task.part and task.part.spans[0].file.name].append(task)
        # The collector can judge the index while the workers are busy with the last file's parts, unless its
        # findings need the digests that those parts give.
        is_judged_early = bool(files.files) and not self.request.review.needs_digests
        for number, file in enumerate(files.files):
            yield self._file_task(file, number, takes_index=bool(index.checks) or config in self.needs.index)
            if is_judged_early and file is files.files[-1]:
                yield index
            yield from parts_by_file[file.name]
        if not is_judged_early:
            yield index
        if config in self.needs.content:
            yield Task(f"{config}-content", "content", config=config)

    def _file_task(self, file: DataFile, number: int, *, takes_index: bool) -> Task:
        takes, cost = set[Extract](), 0.0
        if takes_index:
            takes.add("index")
            cost += file.rows * SECONDS_PER_INDEX_ROW
        if file.config in self.needs.sha256 and file.name not in self.request.hashed:
            takes.add("sha256")
            cost += file.size * SECONDS_PER_HASHED_BYTE
        whole_file = Part((Span(file, 0, file.rows),))
        return Task(
            f"{file.config}-file{number}", "file", (), file.config, whole_file, frozenset(takes), cost
        )

    def _part_tasks(self, files: ConfigFiles, *, is_indexed: bool) -> Iterator[Task]:
        config, usual_bytes = files.config, model_for(files.config, files.shape).traits().part_megabytes * MB
        on_parts = [
            check
            for check in self.active
            if (check.config in (None, config) or config in self.needs_by_check[check.id].batches)
            and (check.batch_step or check.rows_step or check.damage_step)
        ]
        for number, part in enumerate(_parts(files, usual_bytes)):
            cost = SECONDS_PER_PART * sum(span.stored_bytes for span in part.spans) / usual_bytes
            task = self._with_checks(
                Task(f"{config}-part{number}", "part", (), config, part, cost=cost), on_parts
            )
            is_decoded = bool(task.checks) or config in self.needs.signatures
            # The findings on an index get their rows' digests too, even if no check looks at the parts.
            is_decoded |= is_indexed and self.request.review.needs_digests
            yield replace(task, takes=frozenset(self._taken_from_parts(part.spans[0].file, is_decoded)))

    def _taken_from_parts(self, file: DataFile, is_decoded: bool) -> Iterator[Extract]:
        # A local file is read again if a finding calls for that, but one from the Hub may be gone by then.
        may_be_gone = file.remote is not None and is_decoded
        if file.config in self.needs.content or may_be_gone:
            yield "digests"
        if file.config in self.needs.flagged and may_be_gone:
            yield "flagged"
        if file.config in self.needs.signatures:
            yield "signatures"
            if file.name not in self.request.shared:
                yield "cells"


def _parts(files: ConfigFiles, usual_bytes: float) -> Iterator[Part]:
    """Yield the config's parts. Small files outside a release, such as molfiles, share a part."""
    pending, size = [], 0.0
    for span in plan_parts(files):
        pending.append(span)
        size += span.stored_bytes
        if size >= usual_bytes / 2 or not stands_alone(files.config):
            yield Part(tuple(pending))
            pending, size = [], 0.0
    if pending:
        yield Part(tuple(pending))
