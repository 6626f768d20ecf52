"""Label the molecules of the `centres` validation suite from 3D, and compare with its answers.

python -m benchmarks.cip_validation validate.smi
"""

import sys

from tests.oracles.cip_suite import WRONG, judge_file

if __name__ == "__main__":
    for outcome, lines in judge_file(sys.argv[1]).items():
        print(f"{len(lines):4} {outcome}", *(lines if outcome == WRONG else ()), sep="\n       ")
