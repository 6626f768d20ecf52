"""The pytest items of an audit, and the code that runs them in each worker."""

import pickle
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import cloudpickle
import pytest

from checks.engine.check import Check
from checks.engine.claim import WIDESPREAD
from checks.engine.plan import Plan, make_plan
from checks.engine.results import CheckResult
from checks.engine.tally import Tally
from checks.engine.tasks import Task, TaskResult, run_task
from checks.plugin.arrivals import Arrivals
from checks.reports import wording
from threedcs_common.errors import CannotRun
from threedcs_common.output import printable

TestOutcome = Literal["passed", "failed", "skipped"]

ROOT = "3dcs"
PLAN = "audit_plan"
TASK_RESULT = "audit_task_result"
"""The attribute of a test report that carries a task's result. A property would end up in JUnit files."""
FINDINGS_SHOWN = 10
LABELS = {"release": "files", "index": "all"}


class Case(NamedTuple):
    """One test: a check on the task of this name. Without a task it is the whole check."""

    check: str
    task: str | None
    name: str
    is_for_a_worker: bool = False
    """If not, the controller reports the test once the workers are done."""


def cases_of(plan: Plan) -> list[Case]:
    """Return the tests of a plan. Those of one task are adjacent, and every process gets the same order."""
    cases = []
    for task in (task for task in plan.tasks if task.stage != "end"):
        for check in (check for check in task.checks if not check.judged_at_end):
            label = LABELS.get(task.stage) or task.name.removeprefix(f"{check.config}-")
            cases.append(Case(check.id, task.name, f"{check.id}[{label}]", task.is_for_a_worker))
    on_tasks = {case.check for case in cases}
    cases += [
        Case(c.id, None, f"{c.id}[{WIDESPREAD}]")
        for c in plan.checks.values()
        if c.widespread and c.id in on_tasks
    ]
    return cases + [Case(check_id, None, check_id) for check_id in plan.checks if check_id not in on_tasks]


def narrowed(plan: Plan, cases: Sequence[Case]) -> Plan:
    """Return the plan that does only what these selected tests need."""
    wanted = {(case.check, case.task) for case in cases}
    selection = plan.request.selection.without(
        plan.checks.keys() - {case.check for case in cases}, "deselected"
    )
    return make_plan(
        replace(plan.request, selection=selection),
        lambda check, task: (check.id, task.name) in wanted or (check.id, None) in wanted,
    )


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


def judge_task(check: Check, tally: Tally, strict: bool) -> tuple[TestOutcome, str]:
    """Judge one task's tally. A step may only look for faults while another counts the units."""
    return ("passed", "") if tally.is_blank else judge(tally.result(check, strict), bool(tally.problems))


def judge_at_end(case: Case, result: CheckResult, could_not_run: bool) -> tuple[TestOutcome, str]:
    """Judge a check as a whole. If its parts had their own tests, only an error without a row fails it."""
    errors = (cause.example for cause in result.by_cause if cause.kind == "error")
    if case.name == case.check or any(error and error.file_row is None for error in errors):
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
        plan, task = self.runner.plan, self.runner.tasks[f"{self.case.task}"]
        result = self.runner.result(task)
        if result.problem:
            raise CheckFailed(printable(result.problem))
        if check := plan.checks.get(self.case.check):
            outcome, text = judge_task(check, result.tally_of(check, task.part), plan.context.strict)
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
            if case.is_for_a_worker and self.config.pluginmanager.hasplugin("xdist"):
                item.add_marker(pytest.mark.xdist_group(case.task))
            yield item


class Runner:
    """The half of the plugin that collects and runs the tests, in each worker or in the only process."""

    plan: Plan
    arrivals: Arrivals
    parent: AuditCollector

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        """The tasks that the selected tests need of the workers, by name."""
        self._latest: dict[str, TaskResult] = {}
        self._unsent: dict[str, bytes] = {}

    @classmethod
    def from_bytes(cls, pickled_plan: bytes) -> "Runner":
        runner = cls()
        runner.plan, runner.arrivals = pickle.loads(pickled_plan)
        return runner

    def result(self, task: Task) -> TaskResult:
        """Return a task's result. Its tests are adjacent, so only the latest result is held."""
        if task.name not in self._latest:
            try:
                arrived = task.at(self.arrivals.awaited(task.file))
                self._latest = {task.name: run_task(self.plan.context, self.plan.request.review, arrived)}
            except CannotRun as error:
                self._latest = {task.name: TaskResult(problem=str(error))}
            self._unsent[task.name] = cloudpickle.dumps(self._latest[task.name])
        return self._latest[task.name]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            self.parent = AuditCollector.from_parent(collector, name=ROOT, nodeid=ROOT, runner=self)
            report.result.append(self.parent)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """Once the tests are selected, put ours in the plan's order, and give every needed task a test."""
        yield
        ours = [item for item in items if isinstance(item, AuditItem)]
        plan = narrowed(self.plan, [item.case for item in ours])
        self.tasks = {task.name: task for task in plan.tasks if task.is_for_a_worker and ours}
        by_task = defaultdict(list)
        for item in ours:
            by_task[item.case.task if item.case.is_for_a_worker else None].append(item)
        items[:] = [item for item in items if not isinstance(item, AuditItem)]
        for name in self.tasks:
            reading = Case("", name, f"read[{name}]", is_for_a_worker=True)
            items += by_task[name] or [
                AuditItem.from_parent(self.parent, name=reading.name, case=reading, runner=self)
            ]
        items += by_task[None]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Do not run the tests that the controller reports. They are collected so that `-k` applies."""
        return True if isinstance(item, AuditItem) and not item.case.is_for_a_worker else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, AuditItem) and item.case.task in self._unsent:
            setattr(report, TASK_RESULT, (item.case.task, self._unsent.pop(item.case.task)))
        return report
