"""The result of running a plan, from which a report is made, and which a gate compares with another."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

from checks.engine.check import Check
from checks.engine.finding_log import FindingLog, findings_in, pack
from checks.engine.findings import Findings
from checks.engine.gathered import Gathered, PartTotals
from checks.engine.identity import Identity
from checks.engine.plan import Plan
from checks.engine.recorder import Recorder, TotalsT
from checks.engine.results import Depiction, Finding
from checks.engine.review import FindingKey, Reviewer, WaiverScope
from checks.engine.row_digests import RowDigests
from checks.engine.signatures import ConfigSignatures
from checks.engine.tally import Tally


@dataclass(frozen=True)
class Audit:
    plan: Plan
    tallies: Mapping[str, Tally]
    identity: Identity
    log: FindingLog = field(default_factory=FindingLog)
    """Every finding, if the run keeps all."""
    signatures: Mapping[str, ConfigSignatures] = field(default_factory=dict)
    part_totals: PartTotals = field(default_factory=PartTotals)
    timings: Mapping[str, float] = field(default_factory=dict)
    abandoned: str | None = None
    """The reason why the run ended before all its tasks were done, if it did."""

    @property
    def problems(self) -> tuple[str, ...]:
        """The reasons why the job could not be done in full."""
        problems = (problem for tally in self.tallies.values() for problem in tally.problems.values())
        return tuple(dict.fromkeys(map(str, problems)))

    def gathered(self, check: Check[TotalsT]) -> Gathered[TotalsT]:
        return Gathered(
            self.plan.context, self.identity, self.tallies, check.id, check.totals, self.part_totals
        )

    def recorder(self, check: Check) -> Recorder:
        """Return an empty recorder for a step that runs in this process."""
        row_digests = RowDigests(self.plan.context.source.all_files, self.identity.extracts)
        return check.recorder(self.plan.context, Reviewer(self.plan.request.review, row_digests))

    def with_tallies(self, more: Mapping[str, Tally]) -> "Audit":
        """Return a copy to which these tallies, of steps that ran after the audit, have been added."""
        tallies, log = {**self.tallies, **{name: deepcopy(self.tallies[name]) for name in more}}, FindingLog()
        for number in range(len(self.log)):
            log.append(self.log.read(number))
        for check_id, tally in more.items():
            tallies[check_id].merge(tally)
            for findings in tally.packed:
                log.append(findings)
        return replace(self, tallies=tallies, log=log)

    def with_waivers(self, waivers: Mapping[WaiverScope, str]) -> "Audit":
        """Return a copy in which these waivers, which name errors by their digests, apply too."""
        if not waivers:
            return self
        tallies, affected = deepcopy(self.tallies), {scope.check for scope in waivers}
        drawn: dict[Finding, Depiction | None] = {}
        for tally in (tallies[check_id] for check_id in affected):
            shown = [
                *tally.findings.first,
                *(one for worst in tally.findings.worst.values() for _, one in worst),
            ]
            drawn |= {replace(one, depiction=None): one.depiction for one in shown if one.depiction}
            everything, tally.findings = tally.findings, Findings(tally.findings.configs)
            tally.findings.merge(everything, kinds=("warning", "waived"))

        def judged_again(check: str, found: Finding) -> Finding:
            if found.level != "error" or found.waiver:
                return found
            scope = WaiverScope(check, found.code, found.key, None, found.conformer, found.digest)
            judged = replace(found, waiver=waivers.get(scope))
            severity = (
                None if found.value is None else self.plan.checks[check].severity(found.code, found.value)
            )
            tallies[check].findings.add(judged, partial(drawn.get, found), severity)
            if judged.waiver:
                tallies[check].waivers_used[scope] += 1
                # A waiver also covers what its finding kept from being examined.
                blame = FindingKey(check, found.code, found.place, found.conformer)
                for tally in tallies.values():
                    tally.unexamined_waived += tally.blamed.pop(blame, 0)
            return judged

        log = FindingLog()
        for number, table in enumerate(self.log):
            check = table["check"][0].as_py()  # Each table of the log is of one check.
            if check in affected and "error" in table["level"].unique().to_pylist():
                log.append(pack(check, [judged_again(*one) for one in findings_in(table)]))
            else:
                log.append(self.log.read(number))
        request = self.plan.request
        review = replace(request.review, waivers={**request.review.waivers, **waivers})
        plan = replace(self.plan, request=replace(request, review=review))
        return replace(self, plan=plan, tallies=tallies, log=log)
