"""One trial of the fault campaign: a planted fault or a harmless rewrite, and its audit."""

import fnmatch
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import checks
from checks.sample import Sample
from checks.sample.draft import Draft, draft_sample
from tests.builders.rewrites import REWRITES
from tests.faults import FAULTS, plant
from tests.helpers import BUILT_IN

sound_draft = cache(draft_sample)


@cache
def release_draft(folder):
    """A valid release of `chirality` and `rotation` on disk, as rows to edit."""
    draft = Draft(
        {config: pq.read_table(folder / config).to_pylist() for config in ("chirality", "rotation")}
    )
    draft.settle_card()
    return draft


def draft_of(config, folder=None):
    """A copy of the sample or that release, with only the configs that a change to this one can affect."""
    draft = (release_draft(folder) if folder else sound_draft()).copy()
    configs = ["traj_frames", "traj_energies"] if config.startswith("traj") else [config]
    draft.rows = {name: draft.rows[name] for name in configs}
    draft.reference = draft.reference if config.startswith("traj") else {}
    return draft


@cache
def _sound_report(config, folder):
    return _audit(draft_of(config, folder))


def _audit(draft):
    with tempfile.TemporaryDirectory() as scratch:
        sample = Sample(Path(scratch))
        draft.write(sample.folder)
        rmd17 = sample.rmd17 if draft.reference else None
        return checks.audit(sample.folder, configs=list(draft.rows), card=sample.card, rmd17=rmd17, jobs=1)


def try_fault(trial):
    """What went wrong, or None."""
    name, seed, folder = trial
    fault, draft = FAULTS[name], draft_of(FAULTS[name].config, folder)
    planted = plant(draft, name, seed)
    report = _audit(draft)
    # Real data has warnings of its own, which must not pass for the fault's.
    known = _sound_report(fault.config, folder)[fault.check].findings if folder else ()
    findings = [
        finding
        for finding in report[fault.check].findings
        if (finding.code == fault.code if fault.code else finding.level == BUILT_IN[fault.check].level)
        and finding.message not in [other.message for other in known if other.row == finding.row]
    ]
    if report.problems:
        return report.problems[0]
    if not findings:
        return f"{fault.check} found nothing"
    if planted.row is not None and planted.row not in [finding.row for finding in findings]:
        return f"planted at row {planted.row}, but found {findings[0]}"
    for result in report.checks:
        if result.errors and not any(
            fnmatch.fnmatch(result.id, known) for known in (fault.check, *fault.also)
        ):
            return f"it set off {result.id}: {result.findings[0]}"
    return None


def try_rewrite(trial):
    name, config, seed = trial
    draft = draft_of(config)
    REWRITES[name](draft, config, np.random.default_rng(seed))
    for result in _audit(draft).checks:
        if result.status not in ("passed", "skipped"):
            return f"{result.id} {result.status}: {result.findings[0] if result.findings else result.reason}"
    return None
