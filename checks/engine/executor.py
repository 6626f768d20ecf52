"""Run a plan's tasks in this process, in local workers or on a cluster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from checks.engine.collector import Collector
from checks.engine.report import Report
from checks.engine.tasks import Task, TaskResult, run_task
from schemas.errors import CannotRun
from schemas.support.parallel import map_tasks, worker_count

Work = TypeVar("Work")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""A callback that takes a label for the work, the amount that is done, and the total amount."""

SERIAL_SECONDS = 4.0
"""Work that takes less than this is run serially, because starting workers would take longer."""


class Interrupted(KeyboardInterrupt):
    """Raised for Ctrl-C after the checks have started. It carries the report of what was found so far."""

    def __init__(self, report: Report) -> None:
        self.report = report


@dataclass(frozen=True)
class Executor:
    """Runs tasks with a number of local workers or on a Dask scheduler, and reports the progress."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        worker_count(self.jobs)

    def run(
        self,
        doing: str,
        function: Callable[[Work], Result],
        work: Sequence[Work],
        costs: Sequence[float],
        accept: Callable[[Result], None],
    ) -> None:
        done, total = 0.0, sum(costs)
        jobs = (
            1
            if self.jobs is None and total < SERIAL_SECONDS
            else min(worker_count(self.jobs), len(work) or 1)
        )
        progress = self.progress or (lambda *_: None)
        progress(doing, done, total)
        with closing(map_tasks(function, work, jobs=jobs, scheduler=self.scheduler)) as results:
            for result, cost in zip(results, costs, strict=True):
                accept(result)
                done += cost
                progress(doing, done, total)


def run_plan(
    collector: Collector,
    executor: Executor,
    doing: str = "auditing",
    *,
    conclude: bool = True,
    known: Mapping[int, Callable[[], TaskResult]] | None = None,
    keep: Callable[[Task, TaskResult], None] | None = None,
) -> bool:
    """Run the collector's plan, add the results to it, and say whether every task ran.

    The tasks whose numbers are in `known` are not run, and their results are loaded from there. `keep` is
    shown every new result before the collector takes it. Without `conclude`, the steps that need the
    totals of all tasks are left out.
    """
    plan, known = collector.plan, known or {}

    def add_known() -> None:
        while collector.added in known:
            collector.add(known[collector.added]())

    def add(result: TaskResult) -> None:
        if keep:
            keep(plan.tasks[collector.added], result)
        collector.add(result)
        add_known()

    try:
        add_known()
        tasks = [task for number, task in enumerate(plan.tasks) if number not in known]
        executor.run(doing, partial(run_task, plan.context), tasks, [task.cost for task in tasks], add)
        if conclude:
            collector.conclude()
    except CannotRun as error:
        collector.abandon(str(error))
        return False
    except KeyboardInterrupt:
        raise interrupted(collector) from None
    return True


def interrupted(collector: Collector) -> Interrupted:
    collector.abandon("interrupted")
    return Interrupted(collector.report())
