"""Merge the results of a plan's tasks into an audit, and run the steps that need all rows of a config."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from checks.engine.audit import Audit
from checks.engine.batch import ValidatedRows
from checks.engine.check import Check
from checks.engine.findings import Findings
from checks.engine.identity import Identity
from checks.engine.plan import Plan
from checks.engine.signatures import ConfigSignatures
from checks.engine.tally import Problem, Tally
from checks.engine.tasks import Task, TaskResult, cannot_be_decoded, run_step, why_reading_failed
from checks.engine.widespread import report_widespread
from schemas.loading.content import Undecodable
from threedcs_common.errors import CannotRun
from threedcs_common.memory import release_unused_memory

Listener = Callable[[Task, Check, Tally], None]
"""A function that is given each check's tally of each task, as soon as that is known."""


class Interrupted(KeyboardInterrupt):
    """Raised for Ctrl-C after the checks have started. It carries what was found so far."""

    def __init__(self, audit: Audit) -> None:
        self.audit = audit


class Collector:
    """Takes the tasks in the plan's order, so that every way of running them gives the same report."""

    def __init__(self, plan: Plan, identity: Identity, listener: Listener | None = None) -> None:
        self._plan, self._listener = plan, listener
        tallies = {check.id: _first_tally(plan, check) for check in plan.checks.values()}
        signatures = {config: ConfigSignatures() for config in plan.needs.signatures}
        self._audit = Audit(plan, tallies, identity, signatures=signatures)
        self._added, self._started = 0, time.monotonic()
        self._problem: str | None = None
        self._cpu_seconds: defaultdict[str, float] = defaultdict(float)

    def collect(self, results: Iterator[TaskResult]) -> Audit:
        """Return the audit. `results` has one result for each of the tasks for workers."""
        try:
            for task in self._plan.tasks:
                self._add(task, next(results) if task.is_for_a_worker else self._run_here(task))
        except CannotRun as error:
            return self.abandoned(str(error))
        except KeyboardInterrupt:
            raise Interrupted(self.abandoned("interrupted")) from None
        return self._timed()

    def abandoned(self, problem: str) -> Audit:
        """End the run early. No check that has tasks left can then pass."""
        for task in self._plan.tasks[self._added :]:
            self._add(task, TaskResult(problem=problem))
        return replace(self._timed(), abandoned=problem)

    def _timed(self) -> Audit:
        return replace(self._audit, timings={"wall": time.monotonic() - self._started, **self._cpu_seconds})

    def _add(self, task: Task, result: TaskResult) -> None:
        self._keep_extracts(task, result)
        self._problem = self._problem or result.problem
        self._cpu_seconds[task.config or "release"] += result.cpu_seconds
        for check in (*task.checks, *task.left_out):
            tally = self._audit.tallies[check.id]
            if result.problem and check in task.checks:
                tally.add_problem(Problem(result.problem))
            if check.id in result.tallies:
                self._merge(task, check, result.tally_of(check, task.part))
            elif task.stage != "end":
                tally.gaps["some of its tasks were not run"] += (
                    task.part.rows if task.part and check.config else 1
                )
        self._added += 1  # This comes last, so that a task that is interrupted half way counts as not added.

    def _merge(self, task: Task, check: Check, tally: Tally) -> None:
        for findings in tally.packed:
            self._audit.log.append(findings)
        self._audit.tallies[check.id].merge(tally)
        if self._listener:
            self._listener(task, check, tally)

    def _keep_extracts(self, task: Task, result: TaskResult) -> None:
        if task.part is None:
            return
        audit, span = self._audit, task.part.spans[0]
        for check_id, totals in result.totals.items():
            audit.part_totals.keep(check_id, task.part, totals)
        for what in task.takes & result.taken.keys():
            if what == "sha256":
                audit.identity.known_sha256[span.file.name] = result.taken[what]
            elif what == "signatures":
                for signatures in result.taken[what]:
                    audit.signatures[span.file.config].append(signatures)
            else:
                audit.identity.extracts.keep(what, span, result.taken[what])

    def _run_here(self, task: Task) -> TaskResult:
        if self._problem:  # What an earlier task did not take would have to be fetched again.
            return TaskResult(problem=self._problem)
        started, tallies = time.thread_time(), {}
        release_unused_memory()
        if task.stage == "content":
            with suppress(Undecodable):
                self._audit.identity.content(f"{task.config}")
        elif task.stage == "index" and task.checks:
            tallies = self._check_index(task)
        elif task.stage == "end":
            tallies = self._conclude(task)
        return TaskResult(tallies, cpu_seconds=time.thread_time() - started)

    def _check_index(self, task: Task) -> dict[str, Tally]:
        recorders = {check.id: self._audit.recorder(check) for check in task.checks}
        try:
            rows, lost = self._audit.identity.extracts.index(
                self._plan.context.source.configs[f"{task.config}"]
            )
        except Exception as error:  # noqa: BLE001  (the other tasks go on, and these checks cannot pass)
            for out in recorders.values():
                out.cannot_run(why_reading_failed(task, error))
        else:
            validated = ValidatedRows(rows, recorders, across_rows=True)
            for check, out in zip(task.checks, recorders.values(), strict=True):
                run_step(check.index_step, validated, out)
                for piece in lost:
                    out.count_unexamined(piece.span.rows, cannot_be_decoded(piece.span.file.name))
        return {check_id: out.finished() for check_id, out in recorders.items()}

    def _conclude(self, task: Task) -> dict[str, Tally]:
        """Run a check's last step, and then judge whether its warnings are widespread."""
        (check,), audit = task.checks, self._audit
        if audit.tallies[check.id].problems:
            return {}
        run_step(check.end_step, audit.gathered(check), out := audit.recorder(check))
        self._merge(task, check, out.finished())
        report_widespread(audit.tallies[check.id], out := audit.recorder(check))
        return {check.id: out.finished()}


def _first_tally(plan: Plan, check: Check) -> Tally:
    """Return the tally with which a check starts. It holds what is known before any task runs."""
    tally = Tally(Findings(tuple(plan.context.card.shape.configs)), why_not_run=plan.not_run.get(check.id))
    if check.config and not tally.why_not_run and not check.counts_lost_rows:
        files = plan.context.source.configs[check.config]
        if files.shortfall and not files.is_excerpt:
            tally.gaps[files.shortfall] = 1  # The number of lost rows is unknown, so they count as one.
    return tally
