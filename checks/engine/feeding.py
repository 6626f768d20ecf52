"""Give the workers each job as soon as its file has arrived, and release the file when its jobs are done."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from schemas.sources.files import DataFile
from schemas.sources.supply import Supply
from threedcs_common.errors import CannotRun
from threedcs_common.parallel import Executor

Work = TypeVar("Work")
Result = TypeVar("Result")


class Job(NamedTuple, Generic[Work]):
    work: Work
    file: DataFile | None
    cost: float


def run_jobs(
    executor: Executor,
    doing: str,
    function: Callable[[Job[Work]], Result],
    jobs: Sequence[Job[Work]],
) -> Generator[Result, None, None]:
    """Yield the function's result for each job, in order. It must read `job.file`, which has arrived."""
    finished = 0

    def when_ready() -> Iterator[Job[Work] | None]:
        started = 0
        while started < len(jobs):
            job = jobs[started]
            try:
                file = job.file and supply.arrived(job.file)
            except CannotRun:
                if finished == started:  # Until then, the results for the files that did arrive come first.
                    raise
                file = None
            is_ready = file is not None or job.file is None
            started += is_ready
            yield job._replace(file=file) if is_ready else None

    def progress(step: str, done: float, total: float) -> None:
        # On a terminal, the Hub's client draws bars of its own.
        if not (supply.is_fetching and sys.stderr.isatty()):
            executor.progress(step, done, total)

    # The workers of a cluster cannot see this machine's scratch folder.
    with Supply((job.file for job in jobs if job.file), may_stream=not executor.scheduler) as supply:
        costs = [job.cost for job in jobs]
        with closing(
            replace(executor, progress=progress).run(doing, function, when_ready(), costs)
        ) as results:
            for result, job in zip(results, jobs, strict=True):
                finished += 1
                if job.file:
                    supply.release(job.file)
                yield result
