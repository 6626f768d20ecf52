"""Count what `conformers` fails, beside PoseBusters' verdicts, in a file of labelled shapes.

    python -m benchmarks.shapes FILE.sdf.gz

Each record's field `made` says how it was made, and `posebusters` is `valid` or names the checks that failed.
"""

import gzip
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
from rdkit import Chem

import checks


def main(path):
    with tempfile.TemporaryDirectory() as scratch:
        checks.audit_conformers(path, key="made", table=(table := Path(scratch, "table.parquet")))
        lines = pq.read_table(table).to_pylist()
    records, ours, theirs = Counter(), Counter(), Counter()
    with gzip.open(path) as stream:
        for line, molecule in zip(lines, Chem.ForwardSDMolSupplier(stream, sanitize=False), strict=True):
            records[line["key"]] += 1
            ours[line["key"]] += line["verdict"] == "fail"
            theirs[line["key"]] += molecule.GetProp("posebusters") != "valid"
    for made, count in records.items():
        print(f"{made}: {count} records; we fail {ours[made]}, and PoseBusters rejects {theirs[made]}")


if __name__ == "__main__":
    main(sys.argv[1])
