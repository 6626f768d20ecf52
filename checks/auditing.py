"""Run an audit."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from checks.declaration import Stage
from checks.failures import failures_file
from checks.ledger import Ledger
from checks.planning import Mirrors, PathLike, Request, planned
from checks.report import Report
from checks.tasks import run_task
from schemas.errors import CannotRun
from schemas.support.parallel import map_tasks, worker_count

Work = TypeVar("Work")
Result = TypeVar("Result")
Progress = Callable[[str, float, float], None]
"""Called with what is being done, how much of it is done, and the total."""

SERIAL_SECONDS = 4.0
"""Less work than this is done sooner than workers start."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C after the checks had started."""

    def __init__(self, report: Report) -> None:
        self.report = report


@dataclass(frozen=True)
class Executor:
    """Where tasks run."""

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


def run_plan(ledger: Ledger, executor: Executor, doing: str = "auditing") -> bool:
    """Fill the ledger, and say whether every task ran."""
    plan = ledger.plan
    try:
        costs = [task.cost for task in plan.tasks]
        executor.run(doing, partial(run_task, plan.context), plan.tasks, costs, ledger.add)
        ledger.conclude(Stage.FINISH, plan.context)
    except CannotRun as error:
        ledger.abandon(str(error))
        return False
    except KeyboardInterrupt:
        raise interrupted(ledger) from None
    return True


def interrupted(ledger: Ledger) -> Interrupted:
    ledger.abandon("interrupted")
    return Interrupted(ledger.report())


def run_audit(request: Request, executor: Executor, failures: PathLike | None = None) -> Report:
    with planned(request) as plan, failures_file(failures) as sinks:
        ledger = Ledger(plan, sinks)
        run_plan(ledger, executor)
        return ledger.report()


def audit(
    source: PathLike,
    *,
    configs: Iterable[str] | None = None,
    card: PathLike = "published",
    rmd17: PathLike | None = None,
    mirrors: Mirrors = (),
    only: Iterable[str] = (),
    skip: Iterable[str] = (),
    waivers: PathLike | None = None,
    require_complete: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike | None = None,
) -> Report:
    """Check a release against its card. The arguments are the flags of `3dcs-check audit`.

    Faulty data gives a report; `schemas.CannotRun` means that the checks could not start.
    """
    request = Request(
        source,
        configs,
        card,
        rmd17,
        mirrors,
        only,
        skip,
        waivers,
        require_complete,
        keep_all_findings=failures is not None,
        outputs=[failures] if failures else [],
    )
    return run_audit(request, Executor(jobs, scheduler), failures)
