"""`repair`, and the remap of a gate."""

import importlib.metadata
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from packaging.version import Version

import checks
from checks.comparing import conformers
from checks.gating import remap
from checks.repairing import files as repairing_files
from checks.sample.faults import coordinates, with_coordinates
from schemas import CannotRun, open_release
from schemas.sources import locate
from schemas.sources.files import hash_file
from tests.builders.rewrites import REWRITES
from tests.checks.test_declared_shape import with_energies
from tests.faults import plant
from tests.helpers import failed, run


def digests(folder):
    return {
        path.relative_to(folder).as_posix(): hash_file(path) for path in folder.rglob("*") if path.is_file()
    }


def audit(folder, **options):
    return checks.audit(folder, **{"card": "none", "jobs": 1} | options)


def test_errors_are_dropped_and_only_the_files_that_change_are_rewritten(bench, draft, tmp_path):
    for name in ("mirrored-conformer", "flipped-label", "close-conformers", "wrong-length-energies"):
        plant(draft, name)
    draft.rows["rotation"][46]["mol_blocks"][0] = "junk"
    source, out = bench.write(draft), tmp_path / "out"
    before = digests(source.folder)
    audit(source.folder, failures=tmp_path / "bad.parquet")
    done = checks.repair(source.folder, out, drop=tmp_path / "bad.parquet")

    assert digests(source.folder) == before
    assert failed(audit(out)) == []
    differing = {name for name, digest in digests(out).items() if digest != before[name]}
    expected = {
        "README.md",
        *draft.file_names("chirality"),
        draft.file_names("rotation")[2],
        *draft.file_names("traj_energies"),
    }
    assert differing == expected
    assert set(done.rewritten) == expected
    assert digests(out).keys() == before.keys()
    for config in ("chirality", "rotation"):
        old = {row["key"]: row["mol_blocks"] for row in draft.rows[config]}
        for row in open_release(out).table(config, ["key", "mol_blocks"]).to_pylist():
            assert row["mol_blocks"] == [block for block in old[row["key"]] if block in row["mol_blocks"]]


@pytest.mark.parametrize("stop", [20, 32], ids=["shortened files", "an emptied file"])
def test_load_dataset_loads_the_result(bench, draft, tmp_path, stop):
    if stop == 32 and Version(importlib.metadata.version("datasets")) < Version("5.2"):
        pytest.skip("this version of datasets cannot load a file without rows")
    plant(draft, "float32-energies")
    narrow = pa.list_(pa.float32())
    draft.table_edits.append(
        ("traj_energies", lambda t: t.set_column(2, "energies", t["energies"].cast(narrow)))
    )
    source, keys = bench.write(draft), [row["key"] for row in draft.rows["rotation"]]
    readme = source.folder / "README.md"
    readme.write_text(readme.read_text().replace("list: float64", "list: float32  # a comment"))
    (tmp_path / "keys.txt").write_text("\ufeff# to go\r\n\r\n" + "\r\n".join(keys[10:stop]))
    done = checks.repair(source.folder, tmp_path / "out", drop=tmp_path / "keys.txt", rmd17=source.rmd17)
    assert ["without rows" in line for line in done.not_mended] == [True] * (stop == 32)
    assert audit(tmp_path / "out", rmd17=source.rmd17).verdict == "pass"
    assert "list: float64  # a comment" in (tmp_path / "out/README.md").read_text()

    (tmp_path / "load.py").write_text(
        "from datasets import load_dataset as load\n"
        "print(list(load('./out', 'rotation', split='train')['key']))\n"
        "print(load('./out', 'traj_energies', split='train')[0]['energies'][0])"
    )
    env = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    loaded = run(module="load", cwd=tmp_path, env=env)
    assert loaded.stdout.splitlines() == [
        str(keys[:10] + keys[stop:]),
        str(draft.reference["rmd17_aspirin"]["energies"][0]),
    ]


@pytest.mark.parametrize(
    "rewrite", ["polars", "large and dictionary types", "save_to_disk", "row groups and compression"]
)
def test_the_sources_types_and_layout_are_kept(bench, draft, tmp_path, rewrite):
    draft.rows = {"rotation": draft.rows["rotation"]}
    draft.rows["rotation"][20]["torsion_deg"][0] = np.nan
    REWRITES[rewrite](draft, "rotation", np.random.default_rng(0))
    source = bench.write(draft)
    audit(source.folder, failures=tmp_path / "bad.parquet")
    checks.repair(source.folder, tmp_path / "out", drop=tmp_path / "bad.parquet")
    old, new = (locate(folder).open(["rotation"]).files for folder in (source.folder, tmp_path / "out"))
    assert [(file.name, file.schema) for file in new] == [(file.name, file.schema) for file in old]
    assert failed(audit(tmp_path / "out")) == []
    assert len(open_release(tmp_path / "out").flat_index("rotation")) == 331


def test_a_further_column_loses_the_same_conformers_undeclared(bench, draft, tmp_path):
    row = next(row for row in with_energies(draft).rows["rotation"] if row["n_conformers"] > 2)
    row["mol_blocks"][1] = "junk"
    source = bench.write(draft)
    audit(source.folder, card=source.card, failures=tmp_path / "bad.parquet")
    checks.repair(source.folder, tmp_path / "out", drop=tmp_path / "bad.parquet")
    table = open_release(tmp_path / "out", source.card).table("rotation").to_pylist()
    assert next(one for one in table if one["key"] == row["key"])["xtb_energy"] == [
        row["xtb_energy"][0],
        *row["xtb_energy"][2:],
    ]


def test_what_cannot_be_mended_is_said(bench, draft, command):
    for name in ("duplicate-key-rotation", "lost-torsion", "last-bit"):
        plant(draft, name)
    source = bench.write(draft)
    audit(source.folder, failures="bad.parquet")
    code, output, _ = command("repair", source.folder, "out", "--drop=bad.parquet", "--rmd17", source.rmd17)
    assert code == 0
    assert "Nothing was changed" in output
    assert all(
        words in output
        for words in (
            "rotation.key duplicate",
            "torsion_deg is null or has another length",
            "neither rMD17's",
        )
    )


@pytest.mark.parametrize(
    ("keys", "out", "message"),
    [
        ("key\n", "out", "line 1: no chirality or rotation row has the key 'key'"),
        ("\n\nchembl900000001::en0\n", "out", "line 3: .*did you mean 'CHEMBL900000001::en0_"),
        ("\n", "out", "names no key"),
        ("\udcff", "out", "is not UTF-8"),
        (None, "full", "not an empty folder"),
        (None, "source/chirality/inside", "lies inside the source"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(sample, tmp_path, keys, out, message):
    (tmp_path / "source").symlink_to(sample.folder)
    (tmp_path / "full").mkdir()
    (tmp_path / "full/keys").write_text(keys or "", errors="surrogateescape")
    with pytest.raises(CannotRun, match=message):
        checks.repair(sample.folder, tmp_path / out, drop=keys and tmp_path / "full/keys")
    assert sorted(os.listdir(tmp_path)) == ["full", "source"]
    assert os.listdir(tmp_path / "full") == ["keys"]


def test_failures_of_another_release_an_incomplete_source_and_a_full_disk_leave_nothing(
    bench, draft, tmp_path, monkeypatch
):
    draft.rows["rotation"][5]["mol_blocks"][0] = "junk"
    source = bench.write(draft)
    audit(source.folder, configs=["rotation"], failures=tmp_path / "bad.parquet")
    del draft.rows["rotation"][0]
    with pytest.raises(CannotRun, match="written for another release"):
        checks.repair(bench.write(draft).folder, tmp_path / "new/out", drop=tmp_path / "bad.parquet")
    plant(draft, "missing-file")
    with pytest.raises(CannotRun, match=r"rotation cannot be repaired: .* is missing"):
        checks.repair(bench.write(draft).folder, tmp_path / "new/out")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(repairing_files, "_groups", full)
    with pytest.raises(CannotRun, match="No space left"):
        checks.repair(source.folder, tmp_path / "new/out", drop=tmp_path / "bad.parquet")
    assert not os.listdir(tmp_path / "new")


def edit_at_random(rows, rng):
    for number in range(rng.integers(1, 12)):
        row, other = (rows[index] for index in rng.choice(len(rows), 2, replace=False))
        blocks, kind = row["mol_blocks"], rng.integers(8)
        at = int(rng.integers(len(blocks)))
        fresh = with_coordinates(blocks[at], rng.normal(coordinates(blocks[at]), 0.01))
        if kind == 0:
            rows.remove(row)
        elif kind == 1:
            rows.insert(int(rng.integers(len(rows))), rows.pop(rows.index(row)))
        elif kind == 2:
            rows.append(row | {"key": f"new{number}", "mol_blocks": [fresh]})
        elif kind == 3:
            row["key"] += "_renamed"
        elif kind == 4:
            rng.shuffle(blocks)
        elif kind == 5:
            blocks[at : at + int(rng.integers(2))] = [fresh]
        elif len(blocks) > 1:
            other["mol_blocks"] += [blocks.pop(at)] * int(kind == 7)  # Moved to another row, or dropped.


@pytest.mark.parametrize("seed", range(6))
def test_the_remap_follows_every_conformer_through_random_edits(
    bench, draft, sample, tmp_path, monkeypatch, seed
):
    for module in (conformers, remap):
        monkeypatch.setattr(module, "CHUNK", 50)
    monkeypatch.setattr(conformers, "CONFORMERS_AT_A_TIME", 100)
    draft.rows, draft.reference = {"rotation": draft.rows["rotation"]}, {}
    old = [block for row in draft.rows["rotation"] for block in row["mol_blocks"]]
    edit_at_random(draft.rows["rotation"], np.random.default_rng(seed))
    draft.recount("rotation")
    new = [
        (row["key"], at, block)
        for row in draft.rows["rotation"]
        for at, block in enumerate(row["mol_blocks"])
    ]
    options = {"card": "none", "configs": ["rotation"], "skip": ["rotation.*", "files.*"], "jobs": 1}
    checks.gate(
        bench.write(draft).folder, baseline=sample.folder, remap=tmp_path / "remap.parquet", **options
    )

    table = pq.read_table(tmp_path / "remap.parquet")
    assert table.schema.metadata[b"format"] == b"1"
    if not len(table):  # The edits came to nothing.
        assert [block for *_, block in new] == old
        assert table.schema.metadata[b"identical"] == b"rotation"
        return
    entries = table.to_pylist()
    assert [(one["key"], one["conformer"], one["new_index"]) for one in entries[: len(new)]] == [
        (key, at, index) for index, (key, at, _) in enumerate(new)
    ]
    for one, (*_, block) in zip(entries, new, strict=False):
        assert (one["status"] == "same") == (block in old)
        assert block not in old or old[one["old_index"]] == block
        assert (one["status"] == "added") == (one["old_index"] is None)
    assert sorted(one["old_index"] for one in entries if one["old_index"] is not None) == list(
        range(len(old))
    )
    assert {(one["status"], one["new_index"]) for one in entries[len(new) :]} <= {("removed", None)}


def test_a_failures_file_is_not_applied_twice(bench, draft, tmp_path):
    row = next(row for row in draft.rows["chirality"] if row["n_conformers"] > 2)
    row["mol_blocks"][0] = "broken"
    source, failures = bench.write(draft).folder, tmp_path / "bad.parquet"
    checks.audit(source, card="none", only=["chirality.molblocks"], failures=failures)
    assert checks.repair(source, tmp_path / "once", drop=failures).changed
    with pytest.raises(CannotRun, match=r"another release: chirality row \d+ \S+ has changed"):
        checks.repair(tmp_path / "once", tmp_path / "twice", drop=failures)


def test_a_row_whose_lists_differ_in_length_is_not_made_to_look_sound(bench, draft, tmp_path):
    row = next(row for row in draft.rows["rotation"] if row["n_conformers"] > 3)
    row["mol_blocks"][0] = "junk"
    row["torsion_deg"].pop()
    source = bench.write(draft)
    audit(source.folder, failures=tmp_path / "bad.parquet")
    done = checks.repair(source.folder, tmp_path / "out", drop=tmp_path / "bad.parquet")
    assert "rotation: rows left whole, as their lists differ in length: 1" in done.not_mended
    assert failed(audit(tmp_path / "out")) == ["rotation.lengths", "rotation.molblocks"]


def test_a_further_column_may_be_called_energies(bench, draft, tmp_path):
    draft.table_edits.append(("chirality", lambda t: t.append_column("energies", pa.array([1.0] * len(t)))))
    done = checks.repair(bench.write(draft).folder, tmp_path / "out")
    assert draft.file_names("chirality")[0] not in done.rewritten


@pytest.mark.parametrize("name", ["chirality/train-00000-of-00001.parquet", "rmd17/rmd17_ethanol.npz"])
def test_no_output_replaces_data_that_the_run_did_not_open(bench, draft, sample, name):
    baseline = bench.write(draft).folder
    before = digests(baseline)
    with pytest.raises(CannotRun, match="will not be overwritten"):
        checks.gate(sample.folder, baseline=baseline, remap=baseline / name)
    assert digests(baseline) == before


def test_earlier_outputs_are_replaced(sample, tmp_path):
    outputs = {"remap": tmp_path / "remap.parquet", "failures": tmp_path / "failures.parquet"}
    baseline = shutil.copytree(sample.folder, tmp_path / "baseline")
    for _ in range(2):
        report = checks.gate(sample.folder, baseline=baseline, configs=["traj_energies"], **outputs)
    assert not report.problems


def repeating_one_block(draft, folder, rows, each):
    """Its offsets are all 0. A reader takes the MolBlocks for plain strings."""
    blocks = pa.DictionaryArray.from_arrays(np.zeros(rows * each, np.int32), ["x" * 100_000])
    lists = pa.ListArray.from_arrays(range(0, rows * each + 1, each), blocks)
    table = draft.table("rotation").take([0] * rows).set_column(4, "mol_blocks", lists)
    (folder / "rotation").mkdir(parents=True)
    pq.write_table(table, folder / "rotation/train.parquet", store_schema=False, write_statistics=False)
    return folder


def test_repeats_behind_a_dictionary_are_rewritten_in_their_own_type(draft, tmp_path):
    source = repeating_one_block(draft, tmp_path / "source", 50, 20)
    checks.repair(source, tmp_path / "out")
    before, after = (pq.read_table(folder / "rotation") for folder in (source, tmp_path / "out"))
    assert after.schema == before.schema
    assert after["offset"].to_pylist() == list(range(0, 1000, 20))
    assert after["mol_blocks"].equals(before["mol_blocks"])


def test_a_row_that_decodes_past_the_limit_is_refused(draft, tmp_path):
    with pytest.raises(CannotRun, match=r"cannot be repaired: .* over the limit of 384 MB"):
        checks.repair(repeating_one_block(draft, tmp_path / "source", 1, 5000), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("batch_rows", [None, 10])
@pytest.mark.parametrize("lists", [pa.list_, pa.list_view, pa.large_list_view])
def test_an_arrow_file_keeps_its_batches_dictionaries_and_views(
    draft, tmp_path, monkeypatch, lists, batch_rows
):
    monkeypatch.setattr("schemas.loading.groups.BATCH_BYTES", 1000)
    table = draft.table("chirality").replace_schema_metadata().combine_chunks()
    table = table.set_column(1, "mol_id", table["mol_id"].dictionary_encode())
    blocks = pa.array(table["mol_blocks"].to_pylist(), lists(pa.string()))
    table = table.set_column(table.schema.get_field_index("mol_blocks"), "mol_blocks", blocks)
    name = "chirality/train.arrow"
    (tmp_path / "source/chirality").mkdir(parents=True)
    with pa.ipc.new_file(tmp_path / "source" / name, table.schema) as writer:
        writer.write_table(table, batch_rows)
    (tmp_path / "keys.txt").write_text(table["key"][0].as_py())

    checks.repair(tmp_path / "source", tmp_path / "out", drop=tmp_path / "keys.txt")
    before, after = (pa.ipc.open_file(tmp_path / folder / name) for folder in ("source", "out"))
    assert after.schema == before.schema
    assert after.num_record_batches == before.num_record_batches
    assert after.read_all().drop_columns("offset").to_pylist() == table.drop_columns("offset").to_pylist()[1:]
    report = checks.audit(
        tmp_path / "out", only=["files.readable", "chirality.offsets"], configs=["chirality"], jobs=1
    )
    assert report.verdict == "pass"


def test_a_source_under_a_tilde_is_not_written_to(sample, monkeypatch):
    monkeypatch.setenv("HOME", str(sample.folder.parent))
    with pytest.raises(CannotRun, match="inside the source"):
        checks.repair(f"~/{sample.folder.name}", sample.folder / "out")
