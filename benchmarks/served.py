"""Compare `files.metadata` with the real `datasets` on generated repositories.

python -m benchmarks.served [CASES [FIRST_SEED]]
"""

import contextlib
import io
import sys
import tempfile
from collections import Counter

from tests.loopback_hub import running_hub
from tests.oracles.serving import compare


def main(cases: int = 600, first_seed: int = 0) -> int:
    with (
        tempfile.TemporaryDirectory() as home,
        running_hub(home) as hub,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        judged = compare(hub, range(first_seed, first_seed + cases))
    for verdict, is_same, description in judged:
        if (verdict, is_same) in (("passed", False), ("failed", True)):
            print(f"{verdict}, but served {'as audited' if is_same else 'otherwise'}: {description}")
    counts = Counter((verdict, is_same) for verdict, is_same, _ in judged)
    print("| `files.metadata` | Served as audited | Served otherwise, or refused |\n|---|---|---|")
    for verdict in ("passed", "unexamined", "failed", "cannot run"):
        print(f"| {verdict} | {counts[verdict, True]} | {counts[verdict, False]} |")
    return int(counts["passed", False] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
