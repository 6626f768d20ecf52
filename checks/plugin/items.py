"""The pytest items of an audit, and the code that runs them in each worker."""

import pickle
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import cloudpickle
import pytest

from checks.engine.claim import WIDESPREAD
from checks.engine.plan import Plan
from checks.engine.results import CheckResult
from checks.engine.tasks import Task, TaskResult, run_task
from checks.reports import wording
from threedcs_common.output import printable

TestOutcome = Literal["passed", "failed", "skipped"]

ROOT = "3dcs"
PLAN = "audit_plan"
TASK_RESULT = "audit_task_result"
"""The attribute of a test report that carries a task's result. A property would end up in JUnit files."""
FINDINGS_SHOWN = 10


class Case(NamedTuple):
    """One test: a check on one task. Without a task it is the whole check, which is judged at the end."""

    check: str
    task: int | None
    name: str


def cases_of(plan: Plan) -> list[Case]:
    """Return the tests of a plan. Those of one task are adjacent, and every process gets the same order."""
    cases = []
    for index, task in enumerate(plan.tasks):
        for check in task.checks:
            if not check.judged_at_end:
                label = task.name.removeprefix(f"{check.config}-") if task.config else "files"
                cases.append(
                    Case(check.id, index, f"{check.id}[{'all' if label == check.config else label}]")
                )
    on_tasks = {case.check for case in cases}
    cases += [
        Case(c.id, None, f"{c.id}[{WIDESPREAD}]")
        for c in plan.checks.values()
        if c.widespread and c.id in on_tasks
    ]
    return cases + [Case(check_id, None, check_id) for check_id in plan.checks if check_id not in on_tasks]


def tasks_for(plan: Plan, cases: Iterable[Case]) -> list[Task]:
    """Return the plan's tasks, each reduced to the checks that the selected tests need."""
    wanted = {(case.check, case.task) for case in cases}
    return [
        task.keeping([name for name in plan.checks if (name, index) in wanted or (name, None) in wanted])
        for index, task in enumerate(plan.tasks)
    ]


def judge(result: CheckResult, could_not_run: bool) -> tuple[TestOutcome, str]:
    if result.status == "failed":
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


def judge_at_end(case: Case, result: CheckResult, could_not_run: bool) -> tuple[TestOutcome, str]:
    """Judge a check as a whole. If its parts had their own tests, this one fails only for `widespread`."""
    is_widespread = any((cause.kind, cause.code) == ("error", WIDESPREAD) for cause in result.by_cause)
    if case.name == case.check or is_widespread:
        return judge(result, could_not_run)
    return (
        ("passed", "")
        if result.is_complete
        else ("skipped", printable(f"not examined in full: {result.reason}"))
    )


class CheckFailed(Exception):
    """A check failed. The message is all that pytest shows, without a traceback."""


class AuditItem(pytest.Item):
    def __init__(self, *, case: Case, runner: "Runner", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, self.runner = case, runner

    def runtest(self) -> None:
        assert self.case.task is not None
        recorder = self.runner.result(self.case.task).recorders[self.case.check]
        # A step may only look for faults while another counts the units. With no finding, it simply passes.
        if (
            recorder.examined
            or recorder.unexamined
            or recorder.why_not_run
            or recorder.problems
            or recorder.counts.total()
        ):
            outcome, text = judge(recorder.result(), bool(recorder.problems))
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
    """The half of the plugin that collects and runs the tests, in each worker or in the only process."""

    plan: Plan

    def __init__(self) -> None:
        self._tasks: list[Task] = []
        self._latest: dict[int, TaskResult] = {}
        self._unsent: dict[int, bytes] = {}

    @classmethod
    def from_bytes(cls, pickled_plan: bytes) -> "Runner":
        runner = cls()
        runner.plan = pickle.loads(pickled_plan)
        return runner

    def result(self, index: int) -> TaskResult:
        """Return a task's result. Its tests are adjacent, so only the latest result is held."""
        if index not in self._latest:
            self._latest = {index: run_task(self.plan.context, self._tasks[index])}
            self._unsent[index] = cloudpickle.dumps(self._latest[index])
        return self._latest[index]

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
        """Do not run a whole-check test here. It is collected so that `-k` applies, but the controller
        reports it.
        """
        return True if isinstance(item, AuditItem) and item.case.task is None else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, AuditItem) and item.case.task in self._unsent:
            setattr(report, TASK_RESULT, (item.case.task, self._unsent.pop(item.case.task)))
        return report
