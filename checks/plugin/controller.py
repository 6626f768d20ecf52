"""The half of the plugin that plans the audit once, gathers the workers' results and makes the report."""

import pickle
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import pytest

from checks.auditing.audit import prepared_audit
from checks.engine.check import Check
from checks.engine.collector import Collector
from checks.engine.identity import Identity
from checks.engine.plan import Plan, make_plan
from checks.engine.spill import SpilledBytes
from checks.engine.tally import Tally
from checks.engine.tasks import Task, TaskResult
from checks.options import Options
from checks.plugin.arrivals import Arrivals
from checks.plugin.items import (
    PLAN,
    ROOT,
    TASK_RESULT,
    Case,
    Runner,
    TestOutcome,
    cases_of,
    judge_at_end,
    judge_task,
    narrowed,
)
from checks.reports.report import Report, report_of
from schemas.sources.files import DataFile
from schemas.sources.supply import Supply
from threedcs_common.command import CANNOT_RUN
from threedcs_common.errors import CannotRun
from threedcs_common.interrupts import handling_interrupts
from threedcs_common.options import refuse_repeats
from threedcs_common.output import printable, write_text
from threedcs_common.parallel import Executor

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
        self.results = SpilledBytes()
        """The tasks' pickled results, which wait on disk because they arrive in any order."""
        self.result_numbers: dict[str, int] = {}
        self.files: dict[str, DataFile] = {}
        """The file that each task reads, by the task's name."""
        self.supply = Supply(())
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
        if threading.current_thread() is threading.main_thread():  # No other thread may handle a signal.
            self.resources.enter_context(handling_interrupts())
        try:
            refuse_repeats(self.config.invocation_params.args, ["--source", "--card", "--rmd17", "--json"])
            self.options = Options.among(given)
            run = prepared_audit(given["source"], self.options)
            self.runner.plan = make_plan(self.resources.enter_context(run))
            scratch = self.resources.enter_context(
                TemporaryDirectory(prefix="3dcs-check-", ignore_cleanup_errors=True)
            )
            self.runner.arrivals = Arrivals(Path(scratch))
            self.runner.arrivals.prepare()
        except CannotRun as error:
            pytest.exit(printable(f"3dcs-check: {error}"), CANNOT_RUN)
        if any(file.remote for file in self.runner.plan.context.source.files):
            # The files arrive in the plan's order, and a test that ran earlier would wait for ever.
            self.config.option.loadscopereorder = False

    def pytest_unconfigure(self) -> None:
        self.resources.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN] = cloudpickle.dumps((self.runner.plan, self.runner.arrivals))

    def _select(self, node_ids: Iterable[str]) -> None:
        """Learn which tests were selected, and start to fetch their files. Each worker names the same."""
        if self.selected or self.config.option.collectonly:
            return
        names = set(map(_name, node_ids))
        self.selected = [case for case in cases_of(self.runner.plan) if case.name in names]
        tasks = narrowed(self.runner.plan, self.selected).tasks
        self.files = {task.name: task.file for task in tasks if task.is_for_a_worker and task.file}
        try:
            self.supply = self.resources.enter_context(Supply(self.files.values()))
            remote = {file.name: file for file in self.files.values() if file.remote}
            self.runner.arrivals.follow(self.supply, list(remote.values()))
        except CannotRun as error:
            self.runner.arrivals.give_up(str(error))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """A worker that leaves early never finishes with its files, so the others must stop waiting."""
        output = getattr(node, "workeroutput", {})
        if error or output.get("shouldfail") or output.get("shouldstop"):
            self.runner.arrivals.give_up(NO_RESULT)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._select(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._select(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self.answered.add(_name(report.nodeid))
        if sent := report.__dict__.pop(TASK_RESULT, None):
            self._keep(*sent)

    def _keep(self, task: str, pickled_result: bytes) -> None:
        self.result_numbers[task] = len(self.results)
        self.results.append(pickled_result)
        if task in self.files:
            self.supply.release(self.files[task])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self.selected:
                self._conclude(narrowed(self.runner.plan, self.selected))

    def _results(self, plan: Plan) -> Iterator[TaskResult]:
        unanswered = {case.task for case in self.selected if case.name not in self.answered}
        for task in (task for task in plan.tasks if task.is_for_a_worker):
            number = self.result_numbers.get(task.name)
            kept = TaskResult() if number is None else pickle.loads(self.results.read(number))
            yield replace(kept, problem=NO_RESULT) if number is None or task.name in unanswered else kept

    def _conclude(self, plan: Plan) -> None:
        of_indexes: dict[str, Tally] = {}

        def keep_if_of_an_index(task: Task, check: Check, tally: Tally) -> None:
            if task.stage == "index":
                of_indexes[check.id] = tally

        collector = Collector(plan, Identity(plan.context.source, Executor()), keep_if_of_an_index)
        audit = collector.collect(self._results(plan))
        self.report = report_of(audit, self.options)
        for case in (case for case in self.selected if not case.is_for_a_worker):
            check, tally = plan.checks[case.check], audit.tallies[case.check]
            if case.task is None:
                self._announce(case, *judge_at_end(case, self.report[case.check], bool(tally.problems)))
            else:
                self._announce(case, *judge_task(check, of_indexes.get(check.id, tally), plan.context.strict))
        if self.options.json_file:
            try:
                write_text(self.options.json_file, self.report.to_json())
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
