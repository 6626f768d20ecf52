"""One trial of the fault campaign: a planted fault or a harmless rewrite, and its audit."""

import fnmatch
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import checks
from checks.registry import BUILT_IN
from checks.sample import FAULTS, Sample, plant
from checks.sample.draft import draft_sample
from tests.builders.rewrites import REWRITES

ONLY_A_WARNING = "reported at its row, but as a warning, because RDKit's legacy labeller agrees with it"

sound_draft = cache(draft_sample)


def _only(config):
    """A copy of the sample, cut down to the configs that a change to this one can affect."""
    draft = sound_draft().copy()
    configs = ["traj_frames", "traj_energies"] if config.startswith("traj") else [config]
    draft.rows = {name: draft.rows[name] for name in configs}
    draft.reference = draft.reference if config.startswith("traj") else {}
    return draft


def _audit(draft):
    with tempfile.TemporaryDirectory() as scratch:
        sample = Sample(Path(scratch))
        draft.write(sample.folder)
        rmd17 = sample.rmd17 if draft.reference else None
        return checks.audit(sample.folder, configs=list(draft.rows), card=sample.card, rmd17=rmd17, jobs=1)


def try_fault(trial):
    """What went wrong, or None."""
    name, seed = trial
    fault, draft = FAULTS[name], _only(FAULTS[name].config)
    planted = plant(draft, name, seed)
    report = _audit(draft)
    findings = [f for f in report[fault.check].findings if f.level == BUILT_IN[fault.check].level]
    if not findings and ("legacy-labels", planted.row) in [
        (f.code, f.row) for f in report[fault.check].findings
    ]:
        return ONLY_A_WARNING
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
    draft = _only(config)
    REWRITES[name](draft, config, np.random.default_rng(seed))
    for result in _audit(draft).checks:
        if result.status not in ("passed", "skipped"):
            return f"{result.id} {result.status}: {result.findings[0] if result.findings else result.reason}"
    return None
