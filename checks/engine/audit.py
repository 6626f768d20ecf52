"""The result of running a plan, from which a report is made, and which a gate compares with another."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from checks.engine.context import Context, FindingKey, WaiverScope
from checks.engine.finding_log import FindingLog, findings_in, pack
from checks.engine.identity import Identity
from checks.engine.plan import Plan
from checks.engine.recorder import Recorder
from checks.engine.results import Depiction, Finding
from checks.engine.signatures import ConfigSignatures
from checks.engine.spill import SpilledBytes
from checks.engine.tasks import Task, TaskResult
from schemas.sources.files import DataFile


class SharedParts:
    """The results of the parts in files that another revision has too. They wait on disk for its audit."""

    def __init__(self) -> None:
        self._results = SpilledBytes()
        self._numbers: dict[object, int] = {}

    def __contains__(self, work: object) -> bool:
        return work in self._numbers

    def keep(self, work: object, result: TaskResult) -> None:
        self._numbers[work] = len(self._results)
        self._results.append(pickle.dumps(replace(result, cpu_seconds=0.0, content=None)))

    def result_for(self, work: object, file: DataFile) -> TaskResult:
        """Return a kept result as that of this file, which may have another name and other rows before it."""
        result: TaskResult = pickle.loads(self._results.read(self._numbers[work]))
        for recorder in result.recorders.values():
            recorder.move_to(file)
        return result


def shared_work(task: Task, context: Context, identity: Identity) -> object:
    """Return a value that two tasks share only if they run the same checks on the same bytes.

    It is None unless the task checks a part of a file that both revisions have.
    """
    if not task.part or task.part.spans[0].file.name not in context.kept.shared_files:
        return None
    ((file, start, stop),), checks = task.part.spans, tuple(check.id for check in task.checks)
    # A waiver that names a file applies to these bytes under that name only.
    name = file.name if file.name in context.waived_files else None
    return task.config, checks, file.shape, name, identity.known_sha256[file.name], start, stop


@dataclass(frozen=True)
class Audit:
    plan: Plan
    recorders: Mapping[str, Recorder]
    identity: Identity
    log: FindingLog = field(default_factory=FindingLog)
    signatures: Mapping[str, ConfigSignatures] = field(default_factory=dict)
    shared_parts: SharedParts = field(default_factory=SharedParts)
    timings: Mapping[str, float] = field(default_factory=dict)
    abandoned: str | None = None
    """The reason why the run ended before all its tasks were done, if it did."""

    @property
    def problems(self) -> tuple[str, ...]:
        """The reasons why the job could not be done in full."""
        texts = (text for recorder in self.recorders.values() for text in recorder.problems.values())
        return tuple(dict.fromkeys(texts))

    def log_findings(self, recorder: Recorder) -> None:
        """Move a recorder's findings into the log. It has them only if the run keeps all findings."""
        recorder.compact()
        while recorder.packed:
            self.log.append(recorder.packed.pop(0))

    def with_waivers(self, waivers: Mapping[WaiverScope, str]) -> "Audit":
        """Return a copy in which these waivers, which name errors by their digests, apply too.

        The copy has recorders and a log of its own, so that more can be recorded in it.
        """
        context = replace(self.plan.context, waivers={**self.plan.context.waivers, **waivers})
        recorders = {name: recorder.spare(context) for name, recorder in self.recorders.items()}
        for name, recorder in recorders.items():
            recorder.merge(self.recorders[name])
        drawn: dict[Finding, Depiction | None] = {}
        for name in (affected := {scope.check for scope in waivers}):
            drawn |= {replace(one, depiction=None): one.depiction for one in recorders[name].first["error"]}
            recorders[name].forget_errors()

        def judged_again(check: str, found: Finding) -> Finding:
            if found.level != "error" or found.waiver:
                return found
            scope = WaiverScope(check, found.code, found.key, None, found.conformer, found.digest)
            judged = replace(found, waiver=waivers.get(scope))
            recorders[check].add(judged, partial(drawn.get, found))
            if judged.waiver:
                recorders[check].waivers_used[scope] += 1
                # A waiver also covers what its finding kept from being examined.
                for recorder in recorders.values():
                    blame = FindingKey(check, found.code, found.place, found.conformer)
                    recorder.unexamined_waived += recorder.blamed.pop(blame, 0)
            return judged

        log = FindingLog()
        for number, table in enumerate(self.log):
            check = table["check"][0].as_py()  # Each table of the log is of one check.
            if check in affected and "error" in table["level"].unique().to_pylist():
                log.append(pack(check, [judged_again(*one) for one in findings_in(table)]))
            else:
                log.append(self.log.read(number))
        return replace(self, plan=replace(self.plan, context=context), recorders=recorders, log=log)
