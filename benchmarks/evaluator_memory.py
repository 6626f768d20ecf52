"""Peak memory of `gce-eval evaluate rotation` at the size of the published config.

    python -m benchmarks.evaluator_memory [--molecules N] [--compressed | --run]

Generates 1,559,779 molecules with about 10 million conformers and a 5 GB array of 128 float32 columns in
the temporary folder, and scores them all in one process, which is the worst case. The molecules are butane,
to keep the run short: MolBlocks are read in batches of a fixed number of bytes, whatever they hold. With
--run, `gce-eval run` makes the embeddings, by a model that takes no memory of its own.
"""

import argparse
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from benchmarks.usage import usage_of
from tests.builders.evaluator_inputs import rotation_columns

WIDTH, GROUP_ROWS, SHARDS = 128, 10_000, 16


def write_dataset(root, molecules, rng):
    butane = Chem.AddHs(Chem.MolFromSmiles("CCCC"))
    ids = rdDistGeom.EmbedMultipleConfs(butane, 1000, randomSeed=0)
    butane = Chem.RemoveHs(butane)
    blocks = pa.array([Chem.MolToMolBlock(butane, confId=conformer) for conformer in ids])
    counts = np.minimum(20, 1 + rng.geometric(1 / 5.65, molecules))
    index = pa.table(rotation_columns(counts, np.arange(molecules) * SHARDS // molecules))
    lists = [("mol_blocks", pa.list_(pa.string())), ("torsion_deg", pa.list_(pa.float32()))]
    schema = pa.schema([*index.schema, *lists])
    with pq.ParquetWriter(root / "train-00000-of-00001.parquet", schema, use_dictionary=False) as writer:
        for start in range(0, molecules, GROUP_ROWS):
            offsets = np.concatenate([[0], counts[start : start + GROUP_ROWS].cumsum()]).astype(np.int32)
            texts = blocks.take(np.arange(offsets[-1]) % len(blocks))
            angles = rng.uniform(-180, 180, offsets[-1]).astype(np.float32)
            columns = [pa.ListArray.from_arrays(offsets, values) for values in (texts, angles)]
            writer.write_table(
                pa.table([*index[start : start + GROUP_ROWS].columns, *columns], schema=schema)
            )
    return int(counts.sum())


def write_array(stream, rows, rng):
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
    )
    chunk = np.tile(rng.normal(size=(32, WIDTH)).astype(np.float32), (2048, 1))  # repeats compress quickly
    for start in range(0, rows, len(chunk)):
        stream.write(chunk[: rows - start].data)


def noise(molecules):
    return np.random.default_rng(0).random((len(molecules), WIDTH), np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=1_559_779)
    parser.add_argument("--compressed", action="store_true", help="a compressed .npz in place of an .npy")
    parser.add_argument("--run", action="store_true", help="measure `run` in place of `evaluate`")
    chosen, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        rows = write_dataset(root, chosen.molecules, rng)
        path = root / ("flat.npz" if chosen.compressed else "flat.npy")
        if chosen.compressed:
            with (
                zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                archive.open("arr_0.npy", "w", force_zip64=True) as stream,
            ):
                write_array(stream, rows, rng)
        elif not chosen.run:
            with path.open("wb") as stream:
                write_array(stream, rows, rng)
        command = ["evaluate", "rotation", "--embeddings", path]
        if chosen.run:
            command = ["run", "--task", "rotation", "--model", "benchmarks.evaluator_memory:noise"]
        flags = ["--dataset-dir", root, "--output-dir", root / ".out"]
        usage = usage_of("gce_eval", *command, *flags)
    if usage.exit_code:
        sys.exit("the evaluation failed")
    print(f"{chosen.molecules:,} molecules, {rows:,} x {WIDTH} float32 ({rows * WIDTH * 4 / 1e9:.1f} GB)")
    print(usage)


if __name__ == "__main__":
    main()
