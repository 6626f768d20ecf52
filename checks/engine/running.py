"""Hand the tasks of one or two plans to workers, and yield their results in order."""

import pickle
from collections import Counter
from collections.abc import Generator, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from checks.engine.audit import Audit
from checks.engine.collector import Collector, Listener
from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.plan import Plan, Request, make_plan
from checks.engine.review import Review
from checks.engine.spill import SpilledBytes
from checks.engine.tasks import Task, TaskResult, run_task
from threedcs_common.parallel import Executor


class _Job(NamedTuple):
    context: Context
    review: Review
    task: Task


def run_job(job: _Job) -> TaskResult:
    return run_task(*job)


def _work_of(task: Task, request: Request) -> Hashable:
    """Return a value that two tasks share only if they do the same to the same bytes."""
    if not task.part or task.part.spans[0].file.name not in request.shared:
        return object()
    ((file, start, stop),), checks = task.part.spans, tuple(check.id for check in task.checks)
    # A waiver that names a file applies to these bytes under that name only.
    name = file.name if file.name in request.review.waived_files else None
    shape = replace(file.shape, columns=tuple(one for one in file.shape.columns if one.config == file.config))
    return task.stage, task.config, checks, shape, name, request.shared[file.name], start, stop


def task_results(plans: Sequence[Plan], executor: Executor) -> Generator[TaskResult, None, None]:
    """Yield the result of each task for workers, one plan after the other.

    The same workers serve all plans, and the tasks of a file that two revisions share are run only once.
    """
    jobs: dict[Hashable, _Job] = {}
    works = []
    for plan in plans:
        for task in (task for task in plan.tasks if task.is_for_a_worker):
            work = _work_of(task, plan.request)
            if work in jobs and not task.takes <= jobs[work].task.takes:
                work = object()
            jobs.setdefault(work, _Job(plan.context, plan.request.review, task))
            works.append(work)
    uses, kept, numbers = Counter(works), SpilledBytes(), dict[Hashable, int]()
    costs = [job.task.cost for job in jobs.values()]
    with closing(executor.run("auditing", run_job, list(jobs.values()), costs)) as results:
        for position, work in enumerate(works, 1):
            result = pickle.loads(kept.read(numbers[work])) if work in numbers else next(results)
            if uses[work] > 1 and work not in numbers:
                numbers[work] = len(kept)
                kept.append(pickle.dumps(replace(result, cpu_seconds=0.0)))
            if position == len(works):
                next(results, None)  # This stops the workers, whose memory the last steps may need.
            yield result


def run_plan(plan: Plan, identity: Identity, listener: Listener = lambda *_: None) -> Audit:
    """Run the plan with the identity's executor."""
    with closing(task_results([plan], identity.executor)) as results:
        return Collector(plan, identity, listener).collect(results)


def run_checks(request: Request, executor: Executor) -> Audit:
    return run_plan(make_plan(request), Identity(request.context.source, executor))
