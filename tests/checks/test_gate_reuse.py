"""A file that both revisions share is read once, and the gate still says what a full comparison says."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from checks.engine import tasks
from checks.gating.baseline import Baseline
from schemas.kinds import KINDS
from tests.builders.trials import draft_of
from tests.faults import plant
from tests.helpers import small_parts

FAULTS = {
    "rotation": ["torn-bond-rotation", "broken-block-rotation", "second-key-rotation", "wrong-torsion"],
    "chirality": ["other-parent", "mirrored-conformer", "second-key-chirality", "torn-bond-chirality"],
}


def write(folder, config, files):
    (folder / config).mkdir(parents=True)
    for number, rows in enumerate(files):
        table = pa.Table.from_pylist(rows, KINDS[config].model.arrow_schema())
        pq.write_table(
            table, folder / config / f"train-{number:05}-of-{len(files):05}.parquet", row_group_size=3
        )
    return folder


def edit_files(files, rng):
    """Change some files at random. Offsets are left as they are, so that the other files keep their bytes."""
    first, second = (files[at] for at in rng.choice(len(files), 2, replace=False))
    edit = rng.choice(["move", "drop", "rename", "exchange conformers", "reorder", "add file", "drop file"])
    if edit == "move":
        second.insert(1, first.pop(0))
    elif edit == "drop":
        first.pop(0)
    elif edit == "rename":
        first[0] = first[0] | {"key": first[0]["key"].replace("0", "7", 1)}
    elif edit == "exchange conformers":
        first[0] = first[0] | {"mol_blocks": second[0]["mol_blocks"]}
    elif edit == "reorder":
        files.insert(0, files.pop())
    elif edit == "add file":
        files.insert(0, [row | {"key": row["key"].replace("0", "8", 1)} for row in first[:2]])
    else:
        files.remove(first)


@pytest.mark.parametrize("seed", range(3))
def test_the_report_and_the_remap_are_those_of_a_full_comparison(tmp_path, monkeypatch, seed):
    rng, config = np.random.default_rng(seed), ["rotation", "rotation", "chirality"][seed % 3]
    draft = draft_of(config)
    for name in FAULTS[config]:
        plant(draft, name, seed)
    rows = draft.rows[config]
    old = [rows[start : start + 6] for start in range(0, len(rows), 6)]
    new = [list(file) for file in old]
    for _ in range(2):
        edit_files(new, rng)
    baseline, candidate = write(tmp_path / "old", config, old), write(tmp_path / "new", config, new)
    small_parts(monkeypatch.setattr, config, 20_000)
    for module in ("comparing.conformers", "gating.describing", "gating.remap"):
        monkeypatch.setattr(f"checks.{module}.CHUNK", 16)

    def gate(name):
        outputs = {"remap": tmp_path / f"{name}-remap", "failures": tmp_path / f"{name}-failures"}
        options = {"card": "none", "configs": [config], "accept_baseline": seed % 2 == 1, "jobs": 1}
        report = checks.gate(candidate, baseline=baseline, **options, **outputs)
        return replace(report, timings={}), [pq.read_table(path) for path in outputs.values()]

    quick = gate("quick")
    # With no file known to be shared, every file is read and every row is compared on both sides.
    sharing = Baseline.sharing
    monkeypatch.setattr(Baseline, "sharing", lambda *given: replace(sharing(*given), shared={}))
    assert quick == gate("full")
    assert quick[0].diff.configs[0].identical_files > 0


def test_only_the_changed_file_of_the_baseline_is_read(bench, monkeypatch):
    draft = draft_of("rotation")
    baseline = bench.write(draft).folder
    draft.rows["rotation"][20]["key"] += "0"
    candidate = bench.write(draft).folder
    names, read, original = draft.file_names("rotation"), [], tasks.read_spans
    monkeypatch.setattr(tasks, "read_spans", lambda spans: read.append(spans[0].file.path) or original(spans))
    checks.gate(candidate, baseline=baseline, card="none", configs=["rotation"], jobs=1)
    assert read == [*(candidate / name for name in names), baseline / names[1]]
