"""Measure the cache scan: `python -m benchmarks.cache_scan`.

`crowded` times the scan of a cache of many files against a bare walk. `arrays` measures the memory that the
scan of a named folder of large files takes.
"""

import argparse
import hashlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from checks import scan_caches
from schemas.dataset import LAST_FLOAT32_REVISION, MOL_TYPES

FILES_PER_REPO = 100
MEASURED_SCAN = """
import re, sys, time
from checks import scan_caches
statuses = [copy.status for copy in scan_caches(sys.argv[1]).copies]
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{time.process_time():.1f} s CPU, {int(peak) / 1024:.0f} MB at the peak, found {statuses}")
"""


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


def crowded(folder, options):
    build_cache(folder / "hub", options.files)
    os.environ["HF_HOME"] = str(folder)
    jobs = {
        "os.walk": lambda: list(os.walk(folder)),
        "default scan": scan_caches,
        "named scan": lambda: scan_caches(folder),
    }
    times = {name: [] for name in jobs}
    for _ in range(options.repeats):
        for name, job in jobs.items():
            start = time.process_time()
            result = job()
            times[name].append(time.process_time() - start)
            if name != "os.walk" and (result.files, len(result.float32)) != (options.files, 1):
                raise SystemExit(f"the {name} saw {result.files} files and found {result.copies}")
    print(f"{options.files:,} files and as many links, in the page cache; median of {options.repeats}")
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"{name}: {seconds:.2f} s CPU, {seconds / medians['os.walk']:.1f} times the walk")


def arrays(folder, options):
    """Scan a file of each format, in which float32 embeddings are followed by a million energies."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal(options.megabytes * 250_000, np.float32)
    values[-1_000_000:] = rng.normal(-406_274, 6, 1_000_000)
    table = pa.table({"value": values})
    writers = {
        "nothing.txt": lambda path: path.touch(),
        "large.npy": lambda path: np.save(path, values),
        "large.npz": lambda path: np.savez(path, values),
        "large.parquet": lambda path: pq.write_table(table, path, row_group_size=len(values)),
        "large.arrow": lambda path: path.write_bytes(arrow_bytes(table)),
        "large.csv": lambda path: pyarrow.csv.write_csv(table.slice(len(values) * 2 // 3), path),
    }
    for name, write in writers.items():
        write(folder / name)
        print(f"{name}, {(folder / name).stat().st_size / 1e6:,.0f} MB: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", MEASURED_SCAN, folder], check=True)
        (folder / name).unlink()


def main():
    steps = {"crowded": crowded, "arrays": arrays}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", choices=steps, help="Default: both.")
    parser.add_argument("--files", type=int, default=40_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    for name in [options.step] if options.step else steps:
        with tempfile.TemporaryDirectory() as folder:
            steps[name](Path(folder), options)


if __name__ == "__main__":
    main()
