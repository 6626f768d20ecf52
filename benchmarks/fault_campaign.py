"""Plant seeded single faults in the sample, rewrite it harmlessly, and count what the audit gets right.

    python -m benchmarks.fault_campaign --faults 2400 --rewrites 216

A fault is caught if its check reports it, at its row where it has one, and no unrelated check fails.
A rewrite is a false alarm if any check fails, warns or leaves something unexamined.
"""

import argparse
import fnmatch
import itertools
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import checks
from benchmarks.rewrites import REWRITES
from checks.registry import CHECKS
from checks.sample import FAULTS, Sample, plant
from checks.sample.draft import draft_sample
from schemas.configs import CONFIGS
from schemas.parallel import map_tasks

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
    findings = [f for f in report[fault.check].findings if f.level == CHECKS[fault.check].level]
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


def _run(function, trials, jobs):
    wrong = Counter()
    for trial, problem in zip(trials, map_tasks(function, trials, jobs=jobs), strict=True):
        if problem:
            wrong[problem] += 1
            print(f"{trial}: {problem}", flush=True)
    return wrong


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=2400)
    parser.add_argument("--rewrites", type=int, default=216)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    seeds = itertools.count(options.seed)
    faults = [(name, next(seeds)) for name in itertools.islice(itertools.cycle(FAULTS), options.faults)]
    pairs = itertools.islice(itertools.cycle(itertools.product(REWRITES, CONFIGS)), options.rewrites)
    rewrites = [(*pair, next(seeds)) for pair in pairs]
    missed, alarms = _run(try_fault, faults, options.jobs), _run(try_rewrite, rewrites, options.jobs)
    for subject, count in Counter(FAULTS[name].check.partition(".")[0] for name, _ in faults).items():
        print(f"{subject}: {count} faults")
    print(f"{len(faults) - missed.total()} of {len(faults)} faults of {len(FAULTS)} kinds caught")
    print(f"{missed.pop(ONLY_A_WARNING, 0)} more {ONLY_A_WARNING}; {missed.total()} missed")
    print(f"{alarms.total()} false alarms in {len(rewrites)} rewrites of {len(REWRITES)} kinds")
    return bool(missed or alarms)


if __name__ == "__main__":
    from benchmarks.fault_campaign import main as importable_main  # Workers must be able to import the tasks.

    sys.exit(importable_main())
