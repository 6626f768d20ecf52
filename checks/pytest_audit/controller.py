"""The half of the plugin that plans the audit once, gathers the workers' results and makes the report."""

import pickle
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import cloudpickle
import pytest

from checks.engine.collector import Collector
from checks.engine.executor import Executor
from checks.engine.report import Report
from checks.engine.tasks import TaskResult, run_task
from checks.options import as_options, outputs_of
from checks.pytest_audit.items import (
    PLAN,
    ROOT,
    TASK_RESULT,
    Case,
    Runner,
    TestOutcome,
    cases_of,
    judge_at_end,
    tasks_for,
)
from checks.runs.request import Request, planned
from schemas.errors import CannotRun
from schemas.support.command import CANNOT_RUN
from schemas.support.output import printable, refuse_unwritable, write_text

NO_RESULT = "some tests gave no result: a worker died, or the run was stopped"


def _name(node_id: str) -> str | None:
    """Return the name of one of our tests, without the `@group` that xdist appends, or None for any other."""
    root, _, name = node_id.partition("::")
    return name.partition("@")[0] if root == ROOT else None


class Controller:
    def __init__(self, config: pytest.Config, runner: Runner, alone: bool) -> None:
        self.config, self.runner, self.alone = config, runner, alone
        self.resources = ExitStack()
        self.selected: list[Case] = []
        self.answered: set[str | None] = set()
        self.results: dict[int, TaskResult] = {}
        self.report: Report | None = None
        self.write_error: str | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        given = {
            name.removeprefix("audit_"): value
            for name, value in vars(self.config.option).items()
            if name.startswith("audit_")
        }
        # `--strict` is pytest's own flag, which version 9 turns into an ini setting.
        settings = self.config.option.override_ini or ()
        given["strict"] = "strict=true" in settings or bool(self.config.getoption("strict", False))
        request = Request(given["source"], as_options(given))
        try:
            for path in outputs_of(request.options).values():
                refuse_unwritable(path)
            self.runner.plan = self.resources.enter_context(planned(request))
        except CannotRun as error:
            pytest.exit(printable(f"3dcs-check: {error}"), CANNOT_RUN)
        self.collector = Collector(self.runner.plan)

    def pytest_unconfigure(self) -> None:
        self.resources.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN] = cloudpickle.dumps(self.runner.plan)

    def _select(self, node_ids: Iterable[str]) -> None:
        names = set(map(_name, node_ids))
        self.selected = [case for case in cases_of(self.runner.plan) if case.name in names]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._select(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self.answered.add(_name(report.nodeid))
        if pickled := report.__dict__.pop(TASK_RESULT, None):
            index, result = pickle.loads(pickled)
            self.results[index] = result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        finished = False
        try:
            result = yield
            finished = True
            return result
        finally:
            if self.selected and not self.config.option.collectonly:
                self._conclude(finished)

    def _conclude(self, finished: bool) -> None:
        plan, option = self.runner.plan, self.config.option
        tasks = tasks_for(plan, self.selected)
        silent = {
            case.task for case in self.selected if case.task is not None and case.name not in self.answered
        }
        if finished and not silent:
            # A task that only whole-check tests need has no test of its own, so no worker has run it.
            left = [index for index, task in enumerate(tasks) if task.checks and index not in self.results]
            results: list[TaskResult] = []
            try:
                costs = [tasks[index].cost for index in left]
                Executor().run(
                    "", partial(run_task, plan.context), [tasks[i] for i in left], costs, results.append
                )
            except CannotRun:
                pass  # What is missing is counted below.
            self.results |= dict(zip(left, results, strict=False))

        collector = self.collector
        collector.leave_out(set(plan.checks) - {case.check for case in self.selected}, "deselected")
        for index, task in enumerate(tasks):
            if task.checks and (index not in self.results or index in silent):
                collector.add_partial(self.results.get(index), NO_RESULT)
            else:
                collector.add(self.results.get(index, TaskResult()))
        collector.conclude()
        self.report = collector.report()
        for case in (case for case in self.selected if case.task is None):
            could_not_run = bool(collector.recorders[case.check].problems)
            self._announce(case, *judge_at_end(case, self.report[case.check], could_not_run))
        if option.audit_json:
            try:
                write_text(option.audit_json, self.report.to_json())
            except CannotRun as error:
                self.write_error = str(error)

    def _announce(self, case: Case, outcome: TestOutcome, text: str) -> None:
        hook, node_id, location = self.config.hook, f"{ROOT}::{case.name}", (ROOT, 0, case.name)
        details = (ROOT, 1, f"Skipped: {text}") if outcome == "skipped" else text or None
        hook.pytest_runtest_logstart(nodeid=node_id, location=location)
        phase = partial(pytest.TestReport, node_id, location, {})
        hook.pytest_runtest_logreport(report=phase("passed", None, "setup"))
        hook.pytest_runtest_logreport(report=phase(outcome, details, "call"))
        hook.pytest_runtest_logreport(report=phase("passed", None, "teardown"))
        hook.pytest_runtest_logfinish(nodeid=node_id, location=location)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        code = (self.report.exit_code if self.report else 0) or (CANNOT_RUN if self.write_error else 0)
        if code and (self.alone or not session.exitstatus):
            session.exitstatus = code

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.report:
            terminalreporter.section("3dcs-check")
            terminalreporter.line(str(self.report))
        if self.write_error:
            terminalreporter.line(printable(f"3dcs-check: {self.write_error}"), red=True)
