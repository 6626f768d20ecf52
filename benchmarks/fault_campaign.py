"""Plant seeded single faults in the sample, rewrite it harmlessly, and count what the audit gets right.

    python -m benchmarks.fault_campaign --faults 2400 --rewrites 216

A fault is caught if its check reports it, at its row where it has one, and no unrelated check fails.
A rewrite is a false alarm if any check fails, warns or leaves something unexamined.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

from schemas.kinds import release_kinds
from tests.builders.rewrites import REWRITES
from tests.builders.trials import try_fault, try_rewrite
from tests.faults import FAULTS
from threedcs_common.parallel import map_tasks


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
    parser.add_argument("--release", type=Path, help="plant in this valid chirality and rotation instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    kinds = [
        name for name, fault in FAULTS.items() if not (options.release and fault.config.startswith("traj"))
    ]
    seeds = itertools.count(options.seed)
    faults = [
        (name, next(seeds), options.release)
        for name in itertools.islice(itertools.cycle(kinds), options.faults)
    ]
    pairs = itertools.islice(itertools.cycle(itertools.product(REWRITES, release_kinds())), options.rewrites)
    rewrites = [(*pair, next(seeds)) for pair in pairs]
    missed, alarms = _run(try_fault, faults, options.jobs), _run(try_rewrite, rewrites, options.jobs)
    for subject, count in Counter(FAULTS[name].check.partition(".")[0] for name, *_ in faults).items():
        print(f"{subject}: {count} faults")
    print(f"{len(faults) - missed.total()} of {len(faults)} faults of {len(kinds)} kinds caught")
    print(f"{alarms.total()} false alarms in {len(rewrites)} rewrites of {len(REWRITES)} kinds")
    return bool(missed or alarms)


if __name__ == "__main__":
    sys.exit(main())
