"""Judge a candidate against its baseline, given the audits of both. This writes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from checks.comparing.comparison import Comparison, match_config, new_and_fixed
from checks.comparing.findings import shared_errors
from checks.comparing.rows import NotComparable
from checks.engine.audit import Audit
from checks.engine.review import WaiverScope
from checks.engine.tally import Problem, Tally
from checks.engine.tasks import run_step
from checks.gating.baseline import Baseline, other_configs
from checks.gating.describing import with_changes
from checks.gating.remap import Moves
from checks.options import Options
from checks.reports.outcome import Diff
from checks.rules.revision import COMPATIBLE, REGRESSIONS
from threedcs_common.memory import release_unused_memory

MAX_ACCEPTED = 100_000
ACCEPTED = "The baseline has this error too (--accept-baseline)."


class Judgement(NamedTuple):
    audit: Audit
    """The candidate's audit, with the steps on the comparison added and any accepted errors waived."""
    diff: Diff | None = None
    """This is None if the revisions could not be compared at all."""
    moves: Sequence[Moves] = ()


def judge(candidate: Audit, old: Audit, baseline: Baseline, options: Options) -> Judgement:
    """Run the checks' steps on the comparison with the baseline, whose audit is `old`."""
    accepted = _accepted_errors(candidate, old, baseline) if options.accept_baseline else {}
    problem = baseline.problem or candidate.abandoned
    problem = problem or (old.abandoned and f"the baseline could not be audited: {old.abandoned}")
    if len(accepted) > MAX_ACCEPTED:
        problem = f"--accept-baseline covers {MAX_ACCEPTED:,} errors at most; --skip their check instead"
    if problem:
        return Judgement(not_compared(candidate, problem))
    audit, allow = candidate.with_waivers(accepted), tuple(dict.fromkeys(map(str.lower, options.allow)))
    diff = Diff(
        baseline.location.label,
        baseline.location.commit,
        configs=(),
        allow_breaking=options.allow_breaking,
        allow=allow,
        accept_baseline=options.accept_baseline,
        other_configs=tuple(other_configs(audit.identity, baseline)),
    )
    plan, moves = audit.plan, []
    checks = [check for check in plan.checks.values() if check.comparison_step and check.id not in plan.skip]
    recorders = {check.id: audit.recorder(check) for check in checks}
    of_release = Comparison(
        audit, old, baseline.readme, COMPATIBLE.errors if options.allow_breaking else allow
    )
    for comparison in _comparisons(of_release, baseline):
        for check in checks:
            run_step(check.comparison_step, comparison, recorders[check.id])
        diff = with_changes(diff, comparison, baseline)
        moves += [Moves.of(comparison)] if comparison.matched else []
        del comparison  # The keys of two large configs would not fit into memory together.
    return Judgement(
        audit.with_tallies({name: out.finished() for name, out in recorders.items()}), diff, moves
    )


def not_compared(candidate: Audit, problem: str) -> Audit:
    """Return the candidate's audit, saying why the `revision.*` checks could not run."""
    stopped = Tally(problems={problem: Problem(problem)})
    return candidate.with_tallies({COMPATIBLE.id: stopped, REGRESSIONS.id: stopped})


def _accepted_errors(candidate: Audit, old: Audit, baseline: Baseline) -> dict[WaiverScope, str]:
    """Return a waiver for each error that the baseline has too, or for one more than the limit allows."""
    logs = dict.fromkeys(sorted(baseline.identical), candidate.log) | dict.fromkeys(baseline.audited, old.log)
    shared = (scope for config, log in logs.items() for scope in shared_errors(candidate.log, log, config))
    return dict.fromkeys(islice(shared, MAX_ACCEPTED + 1), ACCEPTED)


def _comparisons(of_release: Comparison, baseline: Baseline) -> Iterator[Comparison]:
    for config in of_release.candidate.plan.context.source.configs:
        yield _with_findings(_of_config(of_release, config, baseline), baseline)
    yield _with_findings(of_release, baseline)


def _of_config(of_release: Comparison, config: str, baseline: Baseline) -> Comparison:
    if config in baseline.identical:
        return replace(of_release, config=config, state="identical")
    release_unused_memory()
    try:
        matched = match_config(config, of_release.candidate, of_release.baseline)
    except NotComparable as error:
        return replace(of_release, config=config, state="not_compared", obstacle=str(error))
    return replace(of_release, config=config, state="compared" if matched else "new", matched=matched)


def _with_findings(comparison: Comparison, baseline: Baseline) -> Comparison:
    is_shared = comparison.state == "identical" and comparison.config not in baseline.audited
    return replace(comparison, findings=list(new_and_fixed(comparison, of_files_only=is_shared)))
