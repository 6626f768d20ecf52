"""Hand the tasks of one or two plans to workers, and yield their results in order."""

import pickle
from collections import Counter
from collections.abc import Generator, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from checks.engine.audit import Audit
from checks.engine.check import Check
from checks.engine.collector import Collector, Listener
from checks.engine.context import Context
from checks.engine.feeding import Job, run_jobs
from checks.engine.identity import Identity
from checks.engine.plan import Plan, Request, make_plan
from checks.engine.review import Review
from checks.engine.spill import SpilledBytes
from checks.engine.tally import Tally
from checks.engine.tasks import Task, TaskResult, run_task
from molblocks.fast_grammar import read_headers
from molblocks.jit import is_compiled
from threedcs_common.parallel import Executor

COMPILING = "Compiling the checks for this machine. That takes about half a minute, and is done only once."
LONGEST_ANNOUNCEMENT = 420


class _Work(NamedTuple):
    context: Context
    review: Review
    task: Task


def run_job(job: Job[_Work]) -> TaskResult:
    context, review, task = job.work
    return run_task(context, review, task.at(job.file))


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
    jobs: dict[Hashable, Job[_Work]] = {}
    works = []
    for plan in plans:
        for task in (task for task in plan.tasks if task.is_for_a_worker):
            work = _work_of(task, plan.request)
            # Any other extract can still be read when it is asked for.
            if work in jobs and "signatures" in task.takes - jobs[work].work.task.takes:
                work = object()
            jobs.setdefault(work, Job(_Work(plan.context, plan.request.review, task), task.file, task.cost))
            works.append(work)
    uses, kept, numbers = Counter(works), SpilledBytes(), dict[Hashable, int]()
    if any(job.work.task.reads_molblocks for job in jobs.values()) and not is_compiled(read_headers):
        executor.announce(COMPILING)
    with closing(run_jobs(executor, "auditing", run_job, list(jobs.values()))) as results:
        for position, work in enumerate(works, 1):
            result = pickle.loads(kept.read(numbers[work])) if work in numbers else next(results)
            if uses[work] > 1 and work not in numbers:
                numbers[work] = len(kept)
                kept.append(pickle.dumps(replace(result, cpu_seconds=0.0)))
            if position == len(works):
                next(results, None)  # This stops the workers, whose memory the last steps may need.
            yield result


def announcing_first_errors(executor: Executor) -> Listener:
    """Return a listener that shows the first error of each check, so that a user can stop a long run."""
    shown = set()

    def listen(_: Task, check: Check, tally: Tally) -> None:
        errors = (one for one in tally.findings.first if one.level == "error" and not one.waiver)
        if check.id not in shown and (error := next(errors, None)):
            shown.add(check.id)
            executor.announce(f"First error of {check.id}: {error!s:.{LONGEST_ANNOUNCEMENT}} [{error.code}]")

    return listen


def run_plan(plan: Plan, identity: Identity, *, quietly: bool = False) -> Audit:
    """Run the plan with the identity's executor. Unless `quietly`, its first errors are announced."""
    with closing(task_results([plan], identity.executor)) as results:
        listener = None if quietly else announcing_first_errors(identity.executor)
        return Collector(plan, identity, listener).collect(results)


def run_checks(request: Request, executor: Executor, *, quietly: bool = False) -> Audit:
    return run_plan(make_plan(request), Identity(request.context.source, executor), quietly=quietly)
