"""Run a plan's tasks, and merge their results into an audit."""

import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from checks.engine.audit import Audit, SharedParts, shared_work
from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.plan import Plan, Selection, make_plan
from checks.engine.row_digests import RowDigests
from checks.engine.signatures import ConfigSignatures
from checks.engine.tasks import TaskResult, run_step, run_task
from schemas.loading.parts import Undecodable
from threedcs_common.errors import CannotRun
from threedcs_common.parallel import Executor


class Interrupted(KeyboardInterrupt):
    """Raised for Ctrl-C after the checks have started. It carries what was found so far."""

    def __init__(self, audit: Audit) -> None:
        self.audit = audit


class Collector:
    """Merges the results of a plan's tasks.

    They must be added in the plan's order, so that serial and parallel runs give the same report.
    """

    def __init__(self, plan: Plan, identity: Identity, *, shares: bool = False) -> None:
        """With `shares`, the results of the parts in shared files are kept for the other revision's audit."""
        row_digests = RowDigests(plan.context.source)
        recorders = {name: plan.first_recorder(check, row_digests) for name, check in plan.checks.items()}
        signatures = {config: ConfigSignatures() for config in plan.context.kept.signatures}
        self.plan, self.added, self._shares = plan, 0, shares
        self._audit = Audit(plan, recorders, identity, signatures=signatures)
        self._cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self._started = time.monotonic()

    def add(self, result: TaskResult) -> None:
        task, audit = self.plan.tasks[self.added], self._audit
        if self._shares and (work := shared_work(task, self.plan.context, audit.identity)):
            audit.shared_parts.keep(work, result)
        if task.part and result.content is not None:
            audit.identity.keep_content(task.part.spans[0], result.content)
        for signatures in result.signatures:
            audit.signatures[f"{task.config}"].append(signatures)
        self._cpu_seconds[task.config or "release"] += result.cpu_seconds
        for check in task.checks:
            if check.id in result.recorders:
                audit.log_findings(result.recorders[check.id])
                audit.recorders[check.id].merge(result.recorders[check.id])
            else:
                units = task.part.rows if task.part and check.config else 1
                audit.recorders[check.id].count_unexamined(units, "some of its tasks were not run")
        self.added += 1  # This comes last, so that a task that is interrupted half way counts as not added.

    def add_partial(self, result: TaskResult | None, problem: str) -> None:
        """Add the next task, which ended abnormally. Its findings count, but none of its checks can pass."""
        for check in self.plan.tasks[self.added].checks:
            self._audit.recorders[check.id].cannot_run(problem)
        self.add(result or TaskResult())

    def abandoned(self, problem: str) -> Audit:
        """End the run early. No check that has tasks left, or that is judged at the end, can then pass."""
        while self.added < len(self.plan.tasks):
            self.add_partial(None, problem)
        for check in self.plan.checks.values():
            if check.judged_at_end and check.id not in self.plan.not_run:
                self._audit.recorders[check.id].cannot_run(problem)
        return replace(self._timed(), abandoned=problem)

    def concluded(self) -> Audit:
        """Run the steps that need the totals of all tasks, or the digests of the source."""
        assert self.added == len(self.plan.tasks), "a task without a result must be abandoned, not forgotten"
        audit = self._audit
        for check in self.plan.checks.values():
            recorder = audit.recorders[check.id]
            if check.id not in self.plan.not_run and not recorder.problems:
                run_step(check.end_step, self.plan.context, recorder)
                run_step(check.identity_step, audit.identity, recorder)
                recorder.report_widespread()
            audit.log_findings(recorder)
        for config in sorted(self.plan.context.kept.content):
            with suppress(Undecodable):
                audit.identity.content(config)
        return self._timed()

    def _timed(self) -> Audit:
        return replace(self._audit, timings={"wall": time.monotonic() - self._started, **self._cpu_seconds})


def run_plan(plan: Plan, identity: Identity, other: Audit | None = None) -> Audit:
    """Run the plan with the identity's executor.

    A part that the audit of the `other` revision has checked, in a file of the same bytes, is not run again.
    """
    collector = Collector(plan, identity, shares=other is None)
    known = other.shared_parts if other else SharedParts()
    works = [shared_work(task, plan.context, identity) for task in plan.tasks]
    new = [task for task, work in zip(plan.tasks, works, strict=True) if work not in known]
    doing = "auditing the baseline" if other else "auditing"
    results = identity.executor.run(doing, partial(run_task, plan.context), new, [task.cost for task in new])
    try:
        with closing(results):
            for task, work in zip(plan.tasks, works, strict=True):
                if task.part and work in known:
                    collector.add(known.result_for(work, task.part.spans[0].file))
                else:
                    collector.add(next(results))
            next(results, None)  # This lets the executor report that it is done.
        return collector.concluded()
    except CannotRun as error:
        return collector.abandoned(str(error))
    except KeyboardInterrupt:
        raise Interrupted(collector.abandoned("interrupted")) from None


def run_checks(context: Context, selection: Selection, executor: Executor) -> Audit:
    return run_plan(make_plan(context, selection), Identity(context.source, executor))
