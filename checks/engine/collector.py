"""Merge the results of a plan's tasks, and turn them into the report."""

import platform
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from importlib import metadata

from checks.engine.claim import skipped
from checks.engine.finding_log import FindingLog
from checks.engine.identity import Identity
from checks.engine.plan import Plan
from checks.engine.recorder import Recorder
from checks.engine.report import CheckResult, Diff, Report, Verdict, WaiverUse
from checks.engine.row_digests import RowDigests
from checks.engine.tasks import Part, TaskResult, run_step

LIBRARIES = ("3dcs-check", "pandera", "pyarrow", "rdkit", "numpy", "numba", "huggingface_hub")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "unknown"
    return found


class Collector:
    """Merges the results of a plan's tasks.

    They must be added in the plan's order, so that serial and parallel runs give the same report.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.log = plan, FindingLog()
        self._row_digests = RowDigests(plan.context.source)
        self.recorders = {
            name: plan.first_recorder(check, self._row_digests) for name, check in plan.checks.items()
        }
        self.identity = Identity(plan.context)
        self.added = 0
        self._concluded = False
        self._cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self._started = time.monotonic()

    def add(self, result: TaskResult) -> None:
        task = self.plan.tasks[self.added]
        self.identity.sha256 |= result.digests
        if task.config and isinstance(task.subject, Part) and result.content is not None:
            self.identity.add_rows(task.config, task.subject.rows, result.content)
        self._cpu_seconds[task.config or "release"] += result.cpu_seconds
        for check in task.checks:
            if check.id in result.recorders:
                self.drain(result.recorders[check.id])
                self.recorders[check.id].merge(result.recorders[check.id])
            else:
                units = task.subject.rows if isinstance(task.subject, Part) and check.config else 1
                self.recorders[check.id].count_unexamined(units, "some of its tasks were not run")
        self.added += 1  # This comes last, so that a task that is interrupted half way counts as not added.

    def add_partial(self, result: TaskResult | None, problem: str) -> None:
        """Add the next task, which ended abnormally. Its findings count, but none of its checks can pass."""
        for check in self.plan.tasks[self.added].checks:
            self.recorders[check.id].cannot_run(problem)
        self.add(result or TaskResult())

    def leave_out(self, check_ids: Collection[str], reason: str) -> None:
        """Skip these checks too. This must be called before any result is added."""
        plan = self.plan
        self.plan = replace(
            plan,
            tasks=tuple(task.keeping(plan.checks.keys() - check_ids) for task in plan.tasks),
            not_run={**plan.not_run, **dict.fromkeys(check_ids, skipped(reason))},
            skip=tuple(name for name in plan.checks if name in check_ids or name in plan.skip),
        )
        self.recorders |= {
            name: self.plan.first_recorder(plan.checks[name], self._row_digests) for name in check_ids
        }

    def abandon(self, problem: str) -> None:
        """End the run early. No check that has tasks left, or that is judged at the end, can then pass."""
        while self.added < len(self.plan.tasks):
            self.add_partial(None, problem)
        for check in self.plan.checks.values():
            if check.judged_at_end and check.id not in self.plan.not_run and not self._concluded:
                self.recorders[check.id].cannot_run(problem)

    def conclude(self) -> None:
        """Run the steps that need the totals of all tasks."""
        for check in self.plan.checks.values():
            recorder = self.recorders[check.id]
            if check.id not in self.plan.not_run and not recorder.problems:
                run_step(check.end_step, self.plan.context, recorder)
                run_step(check.identity_step, self.identity, recorder)
                recorder.report_widespread()
            self.drain(recorder)
        for config in self.plan.context.content_wanted:
            self.identity.content(config)  # The tasks cannot give it if the files are served out of order.
        self._concluded = True

    def report(self, diff: Diff | None = None) -> Report:
        assert self.added == len(self.plan.tasks), "a task without a result must be abandoned, not forgotten"
        context = self.plan.context
        results = tuple(
            recorder.result() for name, recorder in self.recorders.items() if self.plan.checks[name].is_listed
        )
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
            command=context.command,
            require_complete=context.require_complete,
            source=context.source.label,
            commit=context.source.commit,
            files={name: tuple(file.name for file in c.files) for name, c in context.source.configs.items()},
            card=context.card.name,
            synthetic=context.card.synthetic,
            rmd17=context.reference.label if context.reference else None,
            skip=self.plan.skip,
            problems=tuple(
                dict.fromkeys(
                    text for recorder in self.recorders.values() for text in recorder.problems.values()
                )
            ),
            waivers=tuple(self._waiver_uses(results)),
            digests=dict(self.identity.sha256),
            content=dict(self.identity.contents),
            like={config.name: config.like for config in context.card.shape.declared_configs},
            diff=diff,
            unknown_files={file.name: self.identity.sha256.get(file.name) for file in context.source.unknown},
            options=context.options,
            strict=context.strict,
            versions=versions(),
            timings={
                name: round(seconds, 3)
                for name, seconds in {"wall": time.monotonic() - self._started, **self._cpu_seconds}.items()
            },
        )

    def _waiver_uses(self, results: Iterable[CheckResult]) -> Iterator[WaiverUse]:
        context = self.plan.context
        has_every_config = set(context.source.configs) == set(context.card.shape.configs)
        tried = {
            result.id
            for result in results
            if result.status != "skipped"
            and result.is_complete
            and (has_every_config or self.plan.checks[result.id].config)
        }
        for scope, reason in context.waivers.items():
            matched = self.recorders[scope.check].waivers_used[scope]
            yield WaiverUse(*scope[:3], reason, matched, *scope[3:], was_tried=scope.check in tried)

    def drain(self, recorder: Recorder) -> None:
        """Move the recorder's findings into the log. A recorder keeps all of them only if the run
        needs that.
        """
        for packed in recorder.take_packed():
            self.log.append(packed)
