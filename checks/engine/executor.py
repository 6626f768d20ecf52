"""Run any work in this process, in local workers or on a cluster, and report its progress."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from schemas.support.parallel import map_tasks, worker_count

Work = TypeVar("Work")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""A callback that takes a label for the work, the amount that is done, and the total amount."""

SERIAL_SECONDS = 4.0
"""Work that takes less than this is run serially, because starting workers would take longer."""


@dataclass(frozen=True)
class Executor:
    """Runs tasks with a number of local workers or on a Dask scheduler, and reports the progress."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress = lambda *_: None

    def __post_init__(self) -> None:
        worker_count(self.jobs)

    def run(
        self,
        doing: str,
        function: Callable[[Work], Result],
        work: Sequence[Work],
        costs: Sequence[float],
    ) -> Generator[Result, None, None]:
        """Yield the function's results in order. `costs` has the estimated seconds of each piece of work."""
        done, total = 0.0, sum(costs)
        jobs = (
            1
            if self.jobs is None and total < SERIAL_SECONDS
            else min(worker_count(self.jobs), len(work) or 1)
        )
        self.progress(doing, done, total)
        with closing(map_tasks(function, work, jobs=jobs, scheduler=self.scheduler)) as results:
            for result, cost in zip(results, costs, strict=True):
                yield result
                done += cost
                self.progress(doing, done, total)
