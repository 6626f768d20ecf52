"""Fuzz the MolBlock scanner against RDKit with numba's bounds checks on, and the key and card parsers.

python -m benchmarks.fuzz --blocks 1000000 --texts 100000 [FILE.sdf|FILE.mol ...]
"""

import argparse
import os
import sys
import tempfile

CHUNK = 10_000


def _bounds_checks_work():
    import numpy as np

    from molblocks.fast_grammar import read_headers

    text = np.frombuffer(b"x", np.uint8)
    try:
        read_headers(text, np.array([0, 2]))
    except IndexError:
        return True
    return False


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", help="more blocks to start from")
    parser.add_argument("--blocks", type=int, default=1_000_000)
    parser.add_argument("--texts", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # numba's cache does not tell checked code from unchecked.
        os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": cache}
        from tests.oracles.fuzzing import fuzz_blocks, fuzz_texts, seed_blocks
        from threedcs_common.parallel import map_tasks

        assert _bounds_checks_work()
        blocks, starts = seed_blocks(options.files), range(0, options.blocks, CHUNK)
        tasks = [(options.seed + start, min(CHUNK, options.blocks - start), blocks) for start in starts]
        verdicts = sum(
            map_tasks(fuzz_blocks, tasks, jobs=options.jobs), fuzz_texts(options.seed, options.texts)
        )
    print(f"{len(blocks)} starting blocks:", dict(verdicts.most_common()))
    return "WRONG" in verdicts


if __name__ == "__main__":
    sys.exit(main())
