"""What an axis hands to its caller: first a checked plan, then the scores."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from threadpoolctl import threadpool_limits

from schemas.support.parallel import map_tasks

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation. A metric that is undefined is NaN."""

    rows: pa.Table
    """One for each parent, each molecule and space, or each window."""
    summary: pa.Table
    """The columns of summary.csv, less `model`."""
    details: dict[str, Any]
    """What config.json records about the run: coverage, failed molecules, window starts."""


class Mean(NamedTuple):
    """A line of the table in the terminal."""

    metric: str
    value: float
    molecules: int


@dataclass(frozen=True)
class Workers:
    jobs: int = 1
    scheduler: str | None = None
    on_progress: Callable[[int, int], None] = lambda done, total: None

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task], total: int) -> Iterator[Result]:
        results = map_tasks(
            partial(_on_one_thread, function), tasks, jobs=self.jobs, scheduler=self.scheduler
        )
        self.on_progress(0, total)
        with closing(results):
            for done, result in enumerate(results, 1):
                self.on_progress(done, total)
                yield result


def _on_one_thread(function: Callable[[Task], Result], task: Task) -> Result:
    # A threaded matrix product may round differently, and scores must not depend on the core count.
    with threadpool_limits(1):
        return function(task)


class Evaluation(NamedTuple):
    """A run whose data and embeddings have been checked."""

    description: str
    score: Callable[[Workers], Scores]
    check_rest: Callable[[Workers], object] = lambda workers: None
    """For a dry run: validates the columns that a real run validates as it streams them."""
