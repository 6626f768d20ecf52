"""The tests of an audit, and how they run wherever pytest sends them."""

import pickle
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import pytest

from checks.planning import Plan
from checks.registry import CHECKS
from checks.report import CheckResult
from checks.reports import wording
from checks.tasks import Outcome, Task, run_task
from schemas.support.output import printable

Result = Literal["passed", "failed", "skipped"]

ROOT = "3dcs"
PLAN = "audit_plan"
OUTCOME = "audit_outcome"
"""An attribute of a test's report. Unlike `record_property`, it stays out of JUnit files."""
FINDINGS_SHOWN = 10


class Case(NamedTuple):
    """A check on one task; with no task, the check as a whole, which the controller judges at the end."""

    check: str
    task: int | None
    name: str


def cases_of(plan: Plan) -> list[Case]:
    """A task's cases are adjacent, and the order is the same in every process."""
    cases = []
    for index, task in enumerate(plan.tasks):
        for check in (CHECKS[check_id] for check_id in task.checks):
            if not check.gathers:
                label = task.name.removeprefix(f"{check.config}-") if task.config else "files"
                cases.append(
                    Case(check.id, index, f"{check.id}[{'all' if label == check.config else label}]")
                )
    on_tasks = {case.check for case in cases}
    return cases + [Case(check_id, None, check_id) for check_id in CHECKS if check_id not in on_tasks]


def tasks_for(plan: Plan, cases: Iterable[Case]) -> list[Task]:
    """The plan's tasks, each cut down to the checks that the selected cases need of it."""
    wanted = {(case.check, case.task) for case in cases}
    return [
        replace(task, checks=tuple(c for c in task.checks if (c, index) in wanted or (c, None) in wanted))
        for index, task in enumerate(plan.tasks)
    ]


def judge(result: CheckResult, could_not_run: bool) -> tuple[Result, str]:
    if result.errors:
        lines = (f"{result.id}: {wording.coverage(result)}", *wording.check_details(result, FINDINGS_SHOWN))
        return "failed", "\n".join(map(printable, lines))
    if could_not_run:
        return "failed", printable(f"{result.id} could not run: {result.reason}")
    if result.status == "skipped":
        return "skipped", printable(f"skipped: {result.reason}")
    if not result.is_complete:
        state = "not_run" if result.status == "not_run" else f"{result.unexamined:,} {result.unit} unexamined"
        return "skipped", printable(f"{state}: {result.reason}")
    return "passed", ""


class CheckFailed(Exception):
    """Carries the text of a failure."""


class AuditItem(pytest.Item):
    def __init__(self, *, case: Case, runner: "Runner", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, self.runner = case, runner

    def runtest(self) -> None:
        assert self.case.task is not None
        tally = self.runner.outcome(self.case.task).tallies[self.case.check]
        # A step that only looks for faults, beside another that counts the units, has nothing to show.
        if tally.examined or tally.unexamined or tally.omission or tally.problems or tally.counts.total():
            outcome, text = judge(tally.result(), bool(tally.problems))
            if outcome == "failed":
                raise CheckFailed(text)
            if outcome == "skipped":
                pytest.skip(text)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return (
            str(excinfo.value)
            if isinstance(excinfo.value, CheckFailed)
            else super().repr_failure(excinfo, style)
        )

    def reportinfo(self) -> tuple[str, int, str]:
        return ROOT, 0, self.name


class AuditCollector(pytest.Collector):
    def __init__(self, *, runner: "Runner", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.runner = runner

    def collect(self) -> Iterator[AuditItem]:
        for case in cases_of(self.runner.plan):
            item = AuditItem.from_parent(self, name=case.name, case=case, runner=self.runner)
            if case.task is not None and self.config.pluginmanager.hasplugin("xdist"):
                item.add_marker(pytest.mark.xdist_group(f"task{case.task}"))
            yield item


class Runner:
    """The plugin's half that collects and runs: in each worker, or in the only process."""

    plan: Plan

    def __init__(self) -> None:
        self._tasks: list[Task] = []
        self._outcomes: dict[int, Outcome] = {}
        self._unsent: dict[int, bytes] = {}

    @classmethod
    def from_bytes(cls, pickled_plan: bytes) -> "Runner":
        runner = cls()
        runner.plan = pickle.loads(pickled_plan)
        return runner

    def outcome(self, index: int) -> Outcome:
        if index not in self._outcomes:
            self._outcomes[index] = run_task(self.plan.context, self._tasks[index])
            self._unsent[index] = pickle.dumps((index, self._outcomes[index]))
        return self._outcomes[index]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(AuditCollector.from_parent(collector, name=ROOT, nodeid=ROOT, runner=self))
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._tasks = tasks_for(
            self.plan, (item.case for item in session.items if isinstance(item, AuditItem))
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """A whole-check test is collected here, so that `-k` applies, but reported by the controller."""
        return True if isinstance(item, AuditItem) and item.case.task is None else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, AuditItem) and item.case.task in self._unsent:
            setattr(report, OUTCOME, self._unsent.pop(item.case.task))
        return report
