"""Time the audit of a built release beside a bare decode and bare RDKit loops, all in one run.

    python -m benchmarks.audit_speed DIR [STEP ...]

Steps: rotation, chirality, scaling (two jobs, and pytest), gate, one_key, identify. The first three
are the default. Each side is timed once, so run it on a quiet machine.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq
from rdkit import Chem, RDLogger
from rdkit.Chem import rdCIPLabeler

import checks
from benchmarks.usage import usage_of
from checks.pinning.card import card_text
from schemas.keys import parse_chirality_key
from threedcs_common.parallel import Executor

RDKIT_LOOP_BLOCKS = 50_000
"""The loop over all of `rotation` would take a quarter of an hour; it is timed on the first blocks."""


def timed(folder, *command):
    """Run a command on the release, and make sure that it found the planted faults and no others."""
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"--card={folder / 'card.toml'}", "--json=report.json"]
        options += [f"--rmd17={folder / 'rmd17'}"] * (folder / "rmd17").exists()
        usage = usage_of(*command, *options, cwd=scratch)
        report = checks.load_report(Path(scratch, "report.json"))
    assert not report.problems, report.problems
    found = {result.id: result.findings[0].row for result in report.checks if result.errors}
    planted = json.loads((folder / "planted.json").read_text())
    if planted and "rotation" in report.files and "--accept-baseline" not in command:
        assert found == planted, found
    errors = sum(result.errors for result in report.checks)
    print(f"  {' '.join(map(str, command))}: {report.verdict}, {errors:,} errors", flush=True)
    return usage


def batches(folder, config):
    for path in sorted((folder / config).iterdir()):
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
        yield from file.iter_batches(1024, use_threads=False)


def decode_time(folder):
    """Return the CPU seconds that a bare decode of `rotation` takes, and its number of blocks."""
    started = time.process_time()
    blocks = sum(len(batch["mol_blocks"].values) for batch in batches(folder, "rotation"))
    return time.process_time() - started, blocks


@cache
def audit_of_rotation(folder):
    return timed(folder, "checks", "audit", folder, "--config=rotation", "--jobs=1")


def rotation(folder):
    (decode, blocks), parsed, started = decode_time(folder), 0, time.process_time()
    for batch in batches(folder, "rotation"):
        for block in batch["mol_blocks"].values.to_pylist():
            parsed += Chem.MolFromMolBlock(block, removeHs=False, sanitize=False) is not None
        if parsed >= RDKIT_LOOP_BLOCKS:
            break
    loop, audit = (time.process_time() - started) / parsed * blocks, audit_of_rotation(folder)
    print(f"rotation: {audit}; {audit.cpu / decode:.2f}× the bare decode ({decode:.1f} s)")
    print(f"  {loop / audit.cpu:.1f}× as fast as the RDKit loop ({loop:.0f} s, scaled from its first blocks)")


def chirality(folder):
    started, atoms, count = time.process_time(), 0, 0
    for row in (row for batch in batches(folder, "chirality") for row in batch.to_pylist()):
        centres = [atom for atom, _ in parse_chirality_key(row["key"]).centres]
        for block in row["mol_blocks"]:
            molecule = Chem.MolFromMolBlock(block, removeHs=False, sanitize=False)
            Chem.SanitizeMol(molecule)
            Chem.AssignAtomChiralTagsFromStructure(molecule)
            if centres:
                rdCIPLabeler.AssignCIPLabels(molecule, atomsToLabel=centres)
            atoms, count = atoms + molecule.GetNumHeavyAtoms(), count + 1
    loop = time.process_time() - started
    audit = timed(folder, "checks", "audit", folder, "--config=chirality", "--jobs=1")
    print(f"chirality, {count:,} conformers of {atoms / count:.1f} heavy atoms: {audit}")
    print(f"  {audit.cpu / loop:.2f}× the RDKit loop ({loop:.1f} s)")


def scaling(folder):
    two = timed(folder, "checks", "audit", folder, "--jobs=2")
    tests = timed(folder, "pytest", "-n", "2", "-p", "checks.plugin", f"--source={folder}")
    print(f"two jobs: {two}")
    print(f"pytest: {tests}; {tests.wall / two.wall:.2f}× the command, or {tests.cpu / two.cpu:.2f}× in CPU")


@contextmanager
def copy_of_rotation(folder, rewritten):
    """Yield a release with only `rotation`. The files in `rewritten` get other bytes; the rest are copied."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as copy:
        Path(copy, "rotation").mkdir()
        for number, path in enumerate(sorted((folder / "rotation").iterdir())):
            target, file = Path(copy, "rotation", path.name), pq.ParquetFile(path)
            if number not in rewritten:
                shutil.copyfile(path, target)
                continue
            with pq.ParquetWriter(target, file.schema_arrow, compression="snappy") as writer:
                for batch in file.iter_batches(2000):
                    writer.write_batch(batch)
        yield Path(copy)


def gate_against(folder, baseline, name, *flags):
    options = [folder, "--config=rotation", "--jobs=1", f"--baseline={baseline}", "--remap=remap.parquet"]
    audit, gated = audit_of_rotation(folder), timed(folder, "checks", "gate", *options, *flags)
    print(f"{name}: {gated}; {gated.cpu / audit.cpu:.2f}× an audit ({audit})", flush=True)


def gate(folder):
    """Gate against a baseline that has the same rows in other bytes, so that every file is read twice."""
    with copy_of_rotation(folder, range(1000)) as baseline:
        gate_against(folder, baseline, "gate, all files differ")


def one_key(folder):
    """Gate against a baseline that differs in one key of one file."""
    with copy_of_rotation(folder, ()) as baseline:
        path = sorted((baseline / "rotation").iterdir())[0]
        table, row_group = pq.read_table(path), pq.read_metadata(path).row_group(0).num_rows
        keys = table["key"].to_pylist()
        keys[len(keys) // 2] += "0"
        pq.write_table(table.set_column(0, "key", [keys]), path, row_group)
        del table
        gate_against(folder, baseline, "gate, one key differs")
        gate_against(folder, baseline, "the same, accepting the baseline", "--accept-baseline")


def identify(folder):
    """Identify a copy of `rotation` that was written again."""
    with copy_of_rotation(folder, ()) as same, copy_of_rotation(folder, range(1000)) as copy:
        card = same / "card.toml"
        card.write_text(card_text(same, [], Executor()), encoding="utf-8")
        (decode, _), run = decode_time(copy), usage_of("checks", "identify", copy, card, "--jobs=1")
        assert run.exit_code == 0
        print(f"identify: {run}; {run.cpu / decode:.2f}× the bare decode ({decode:.1f} s)")


if __name__ == "__main__":
    RDLogger.DisableLog("rdApp.*")
    steps = {step.__name__: step for step in (rotation, chirality, scaling, gate, one_key, identify)}
    for name in sys.argv[2:] or list(steps)[:3]:
        steps[name](Path(sys.argv[1]).resolve())
