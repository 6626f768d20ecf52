"""Time a scan of a crowded cache against a bare walk of it: `python -m benchmarks.cache_scan`."""

import argparse
import hashlib
import io
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from checks.cache import scan_caches
from schemas.dataset import LAST_FLOAT32_REVISION, MOL_TYPES

FILES_PER_REPO = 100


def parquet_bytes(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def arrow_bytes(table):
    buffer = io.BytesIO()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def add_file(repo, name, content, digest):
    blob, link = repo / "blobs" / digest, repo / "snapshots" / LAST_FLOAT32_REVISION / name
    blob.parent.mkdir(parents=True, exist_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(content)
    link.symlink_to(os.path.relpath(blob, link.parent))


def build_cache(cache, files):
    """Blobs with a link each, a tenth of them unrelated parquet and a tenth Arrow, and one stale copy."""
    other = pa.table({"text": ["unrelated"] * 10, "label": range(10)})
    kinds = [("parquet", parquet_bytes(other)), ("arrow", arrow_bytes(other)), *[("json", b"{}" * 100)] * 8]
    for number in range(files - 1):
        suffix, content = kinds[number % len(kinds)]
        repo = cache / f"datasets--someone--set{number // FILES_PER_REPO}"
        add_file(repo, f"{number}.{suffix}", content, f"{number:064x}")
    values = np.random.default_rng(0).normal(-406_000, 6, (len(MOL_TYPES), 100_000))
    rows = list(values.astype(np.float32).astype(np.float64))
    stale = parquet_bytes(pa.table({"mol_type": MOL_TYPES, "energies": rows}))
    name = "traj_energies/train-00000-of-00001.parquet"
    add_file(cache / "datasets--EscheWang--3dcs", name, stale, hashlib.sha256(stale).hexdigest())


def bare_walk(cache):
    return sum(len(names) for _, _, names in os.walk(cache))


def timed(function, cache):
    start = time.perf_counter()
    result = function(cache)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    walks, scans = [], []
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder)
        build_cache(cache, options.files)
        for _ in range(options.repeats):
            walks.append(timed(bare_walk, cache)[0])
            seconds, report = timed(scan_caches, cache)
            scans.append(seconds)
            if (report.files, [copy.status for copy in report.copies]) != (options.files, ["float32"]):
                raise SystemExit(f"the scan saw {report.files} files and found {report.copies}")
    walk, scan = statistics.median(walks), statistics.median(scans)
    print(f"{options.files:,} files and as many links, in the page cache; median of {options.repeats}")
    print(f"os.walk {walk:.2f} s, scan {scan:.2f} s: {scan / walk:.1f} times the walk")


if __name__ == "__main__":
    main()
