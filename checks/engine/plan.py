"""Decide which checks run on a source, and split them into tasks, regardless of the number of workers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.engine.row_digests import RowDigests
from checks.engine.tasks import Part, Task
from schemas.kinds import stands_alone
from schemas.loading.groups import MB
from schemas.loading.parts import plan_parts
from schemas.models import model_for
from schemas.sources.source import ConfigFiles, Source

SECONDS_PER_PART = 1.2
SECONDS_PER_INDEX_ROW = 1e-6


class Selection(NamedTuple):
    checks: Mapping[str, Check]
    """All checks of a run by id, whether they are left out or not, in the order of the report."""
    left_out: Mapping[str, str]
    """The reason for each check that the user does not want."""

    @classmethod
    def of(cls, checks: Iterable[Check]) -> "Selection":
        return cls({check.id: check for check in checks}, {})


@dataclass(frozen=True)
class Plan:
    context: Context
    checks: Mapping[str, Check]
    """All checks by id, whether they run or not, in the order of the report."""
    tasks: tuple[Task, ...]
    not_run: Mapping[str, WhyNotRun]
    skip: tuple[str, ...]
    """The checks that the user left out."""

    def without(self, check_ids: Collection[str], reason: str) -> "Plan":
        """Return the plan with these checks left out too. The tasks keep their numbers."""
        return replace(
            self,
            tasks=tuple(task.keeping(self.checks.keys() - check_ids) for task in self.tasks),
            not_run={**self.not_run, **dict.fromkeys(check_ids, skipped(reason))},
            skip=tuple(name for name in self.checks if name in check_ids or name in self.skip),
        )

    def first_recorder(self, check: Check, row_digests: RowDigests) -> Recorder:
        """Return the recorder with which a check starts, holding what is known before any task runs."""
        recorder = check.recorder(self.context, row_digests)
        recorder.why_not_run = self.not_run.get(check.id)
        if check.config and not recorder.why_not_run:
            files = self.context.source.configs[check.config]
            if files.shortfall and not files.is_excerpt:
                # The number of lost rows is unknown, so they count as one.
                recorder.count_unexamined(1, files.shortfall)
        return recorder


def why_absent(context: Context, config: str) -> WhyNotRun:
    """Describe a check that needs a config which the source lacks. That is no gap if nothing calls for it."""
    return WhyNotRun(f"the source has no {config}", lacks_input=config in context.called_for)


def make_plan(context: Context, selection: Selection) -> Plan:
    (checks, left_out), not_run = selection, {}
    for check in checks.values():
        if check.id in left_out:
            not_run[check.id] = skipped(left_out[check.id])
        elif check.config and check.config not in context.source.configs:
            not_run[check.id] = why_absent(context, check.config)
        elif check.unless and (why := check.unless(context, check.subject)):
            not_run[check.id] = why
    active = [check for check in checks.values() if check.id not in not_run]
    tasks = tuple(
        task for task in _tasks(context.source, active) if task.checks or _keeps_rows(context, task)
    )
    return Plan(context, checks, tasks, not_run, tuple(name for name in checks if name in left_out))


def _keeps_rows(context: Context, task: Task) -> bool:
    """Say whether a part must be read even if no check looks at it."""
    return task.part is not None and task.config in context.kept.signatures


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


def _tasks(source: Source, active: Sequence[Check]) -> Iterator[Task]:
    def having(config: str, step_of: Callable[[Check], object]) -> tuple[Check, ...]:
        return tuple(check for check in active if check.config in (None, config) and step_of(check))

    yield from (Task(f"release-{check.id}", (check,)) for check in active if check.release_step)
    for config, files in source.configs.items():
        on_index = having(config, lambda check: check.index_step)
        yield Task(config, on_index, config, cost=files.rows * SECONDS_PER_INDEX_ROW)
    for config, files in source.configs.items():
        on_parts = having(config, lambda check: check.batch_step or check.rows_step or check.damage_step)
        usual_bytes = model_for(config, files.shape).traits().part_megabytes * MB
        for number, part in enumerate(_parts(files, usual_bytes)):
            cost = SECONDS_PER_PART * sum(span.stored_bytes for span in part.spans) / usual_bytes
            yield Task(f"{config}-part{number}", on_parts, config, part, cost)
