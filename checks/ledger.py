"""Add up the outcomes of a plan's tasks, and turn them into the report."""

import platform
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import metadata

from checks.declaration import Omission, Stage
from checks.failures import Sink, unpack
from checks.planning import Plan
from checks.registry import CHECKS
from checks.report import Diff, Report, Verdict, WaiverUse
from checks.tally import Tally
from checks.tasks import Outcome, Task, run_step
from schemas.loading.rows import Span

LIBRARIES = ("3dcs-check", "pandera", "pyarrow", "rdkit", "numpy", "numba", "huggingface_hub")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "unknown"
    return found


class Ledger:
    """Tasks must be added in the plan's order, so that every way of running gives one report."""

    def __init__(self, plan: Plan, sinks: Sequence[Sink] = ()) -> None:
        self.plan, self.sinks = plan, sinks
        self.tallies = {check_id: plan.opening_tally(check_id) for check_id in CHECKS}
        self.digests: dict[str, str] = {}
        self.added = 0
        self._concluded: set[Stage] = set()
        self._cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self._started = time.monotonic()

    def add(self, outcome: Outcome) -> None:
        task = self.plan.tasks[self.added]
        self.digests |= outcome.digests
        self._cpu_seconds[task.config or "release"] += outcome.cpu_seconds
        for check_id in task.checks:
            if check_id in outcome.tallies:
                self._drain(outcome.tallies[check_id])
                self.tallies[check_id].absorb(outcome.tallies[check_id])
            else:
                self._miss(check_id, task, "some of its tasks were not run")
        self.added += 1  # Last, so that a task interrupted half way counts as not added.

    def add_partial(self, outcome: Outcome | None, problem: str) -> None:
        """The next task did not end as it should. What it found counts, but none of its checks can pass."""
        for check_id in self.plan.tasks[self.added].checks:
            self.tallies[check_id].cannot_run(problem)
        self.add(outcome or Outcome({}, {}, 0.0))

    def leave_out(self, check_ids: Collection[str], reason: str) -> None:
        """Skip more checks, before any outcome is added."""
        plan = self.plan
        self.plan = replace(
            plan,
            tasks=tuple(
                replace(t, checks=tuple(c for c in t.checks if c not in check_ids)) for t in plan.tasks
            ),
            omitted={**plan.omitted, **dict.fromkeys(check_ids, Omission(False, reason))},
            skip=tuple(check_id for check_id in CHECKS if check_id in check_ids or check_id in plan.skip),
        )
        self.tallies |= {check_id: self.plan.opening_tally(check_id) for check_id in check_ids}

    def abandon(self, problem: str) -> None:
        """Stop here. Neither a check with tasks left nor one that is judged at the end can pass."""
        while self.added < len(self.plan.tasks):
            self.add_partial(None, problem)
        for check_id, tally in self.tallies.items():
            if (
                tally.check.gathers
                and check_id not in self.plan.omitted
                and Stage.FINISH not in self._concluded
            ):
                tally.cannot_run(problem)

    def conclude(self, stage: Stage, subject: object) -> None:
        """Run the steps that need the sums of all tasks."""
        for check_id, tally in self.tallies.items():
            if check_id not in self.plan.omitted and not tally.problems:
                run_step(tally, stage, subject)
            self._drain(tally)
        self._concluded.add(stage)

    def report(self, diff: Diff | None = None) -> Report:
        assert self.added == len(self.plan.tasks), "a task without a result must be abandoned, not forgotten"
        context = self.plan.context
        results = tuple(tally.result() for tally in self.tallies.values())
        verdict: Verdict = "pass"
        if any(result.status == "failed" for result in results):
            verdict = "fail"
        elif not all(result.is_complete for result in results) or not any(
            result.examined for result in results
        ):
            verdict = "incomplete"
        return Report(
            verdict,
            results,
            command="gate" if context.gating else "audit",
            require_complete=self.plan.require_complete,
            source=context.source.label,
            commit=context.source.commit,
            files={name: tuple(file.name for file in c.files) for name, c in context.source.configs.items()},
            card=context.card.name,
            synthetic=context.card.synthetic,
            rmd17=context.reference.label if context.reference else None,
            skip=self.plan.skip,
            problems=tuple(dict.fromkeys(text for tally in self.tallies.values() for text in tally.problems)),
            waivers=tuple(
                WaiverUse(*target, reason, self.tallies[target.check].waivers_used[target])
                for target, reason in context.waivers.items()
            ),
            digests=dict(self.digests),
            diff=diff,
            versions=versions(),
            timings={
                name: round(seconds, 3)
                for name, seconds in {"wall": time.monotonic() - self._started, **self._cpu_seconds}.items()
            },
        )

    def _miss(self, check_id: str, task: Task, reason: str) -> None:
        counts_rows = isinstance(task.subject, Span) and CHECKS[check_id].config
        self.tallies[check_id].miss(task.subject.rows if task.subject and counts_rows else 1, reason)

    def _drain(self, tally: Tally) -> None:
        for table in map(unpack, tally.take_packed()):
            for sink in self.sinks:
                sink(table)
