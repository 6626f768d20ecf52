"""CPU time of gce_eval against the plain implementation in tests/oracles/evaluator.py, on one thread.

    python -m benchmarks.evaluator_speed [energy] [geometry] [chirality] [--parents N]

Both sides get the same generated inputs, and their results are compared. Imports and kernel loading are
left out by a warm-up call.
"""

import argparse
import contextlib
import io
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import gce_eval
from gce_eval.cli import main as command
from tests.builders import evaluator_inputs as inputs
from tests.oracles import evaluator as plain


def timed(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def median_of_three(function, *arguments, **options):
    function(*arguments, **options)
    return sorted((timed(function, *arguments, **options) for _ in range(3)), key=lambda run: run[0])[1]


def largest_gap(ours, theirs):
    pairs = np.array([(a[name], b[name]) for a, b in zip(ours, theirs, strict=True) for name in b], float)
    same = (pairs[:, 0] == pairs[:, 1]) | np.isnan(pairs).all(axis=1)
    return np.max(
        np.abs(pairs[~same, 0] - pairs[~same, 1]) / np.maximum(1, np.abs(pairs[~same, 1])), initial=0
    )


def report(label, plain_seconds, our_seconds, agreement):
    ratio = plain_seconds / our_seconds
    print(
        f"{label:<36} plain {plain_seconds:6.2f} s  gce_eval {our_seconds:6.3f} s  {ratio:4.0f}x  {agreement}"
    )


def energy(_):
    rows, energies = inputs.trajectory(np.random.default_rng(0), 2001)
    for version in ("v2", "paper"):
        options = {"metric_version": version, "n_samples": 1, "window_scheme": "shared"}
        score = partial(gce_eval.evaluate_traj, {"m": rows}, {"m": energies}, **options)
        rounds = []
        for _ in range(5):  # The two sides take turns, so that a busy machine slows both.
            ours, scores = median_of_three(score)
            theirs, expected = timed(plain.energy_window, rows[:2000], energies[:2000], version == "paper")
            rounds.append((theirs / ours, theirs, ours))
        lowest, _, median, _, highest = sorted(rounds)
        gap = largest_gap(scores.rows.to_pylist(), [expected])
        note = f"({lowest[0]:.0f} to {highest[0]:.0f}x in five rounds)  largest gap {gap:.0e}"
        report(f"energy, 2,000 frames, {version}", *median[1:], note)


def geometry(_):
    """Ours is the whole command, from parquet to its output files; the plain side starts from strings."""
    mol_blocks, torsions, rows = inputs.biaryls(np.random.default_rng(0), 1000)
    counts, repeats = [len(angles) for angles in torsions], 5

    def plainly():
        for blocks, angles, some in zip(
            mol_blocks, torsions, np.split(rows, np.cumsum(counts)), strict=False
        ):
            rmsd = plain.best_rms(blocks)
            yield from (plain.geometry(rmsd, some, angles, False, space) for space in ("cosine", "euclidean"))

    def run(root):
        flags = ["--dataset-dir", root, "--embeddings", root / "flat.npy", "--output-dir", root / ".out"]
        unseen = io.StringIO()  # the table, and a warning: these vectors do not tell molecules apart
        with (
            contextlib.suppress(SystemExit),
            contextlib.redirect_stdout(unseen),
            contextlib.redirect_stderr(unseen),
        ):
            command(["evaluate", "rotation", *map(str, flags)])
        return pq.read_table(root / ".out/custom_per_key.parquet")

    with tempfile.TemporaryDirectory() as folder:
        columns = inputs.rotation_columns(counts * repeats, [0] * len(counts) * repeats)
        columns |= {"mol_blocks": mol_blocks * repeats, "torsion_deg": torsions * repeats}
        inputs.write_config(Path(folder), "rotation", columns)
        np.save(Path(folder, "flat.npy"), np.tile(rows, (repeats, 1)))
        ours, table = median_of_three(run, Path(folder))
    theirs, expected = timed(list, plainly())
    gap = largest_gap(table[: len(expected)].to_pylist(), expected)
    report("geometry, per 1,000 molecules", theirs, ours / repeats, f"largest gap {gap:.0e}")


def chirality(arguments):
    keys, counts, rows = inputs.stereoisomers(np.random.default_rng(0), arguments.parents)
    ours, scores = median_of_three(gce_eval.evaluate_chirality, rows, keys, counts)
    parents, labels = np.array([key.split("::") for key in np.repeat(keys, counts)]).T
    found = [row for row in scores.rows.to_pylist() if row["n_en_classes"] > 1]
    members = [parents == row["mol_id"] for row in found]
    theirs, expected = timed(list, (plain.chirality_parent(rows[m], labels[m], False) for m in members))
    same = sum(largest_gap([a], [b]) <= 1e-6 for a, b in zip(found, expected, strict=True))
    agreement = f"{same} of {len(found)} agree to 1e-6; mean size {len(rows) / arguments.parents:.1f}"
    report(
        f"chirality, per 100 of {arguments.parents} parents",
        *np.array([theirs, ours]) * 100 / arguments.parents,
        agreement,
    )


if __name__ == "__main__":
    axes = {"energy": energy, "geometry": geometry, "chirality": chirality}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", help=f"any of {', '.join(axes)}; default: all")
    parser.add_argument("--parents", type=int, default=300)
    chosen = parser.parse_args()
    with threadpool_limits(1):
        for name in chosen.axes or axes:
            axes[name](chosen)
