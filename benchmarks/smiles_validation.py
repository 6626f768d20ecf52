"""Try `conformers --smiles` on real molecules: python -m benchmarks.smiles_validation FILE.csv [COUNT]"""

import sys
from pathlib import Path

from tests.oracles.stereo_smiles import trial

if __name__ == "__main__":
    tally, wrong = trial(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 500)
    for (kind, expected), count in tally.items():
        print(f"{count} {kind}, expecting {expected or 'no finding'}")
    print(*wrong, f"{len(wrong)} wrong", sep="\n")
    sys.exit(bool(wrong))
