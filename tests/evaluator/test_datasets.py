"""What the command takes from the dataset: validation, selection, offsets and the digest."""

import gzip

import numpy as np
import pyarrow.parquet as pq
import pytest

import schemas
from gce_eval import rotation
from tests.builders.evaluator_inputs import write_config
from tests.evaluator.command import assert_refused, read_config, read_rows, results
from tests.evaluator.conftest import SHARDS, write_energies
from tests.loopback_hub import files_of, hub  # noqa: F401


def keys_scored(out):
    return list(dict.fromkeys(row["key"] for row in read_rows("rotation", out)))


def test_float32_energies_are_refused_with_the_remedy(data, evaluate, tmp_path):
    cast = data.energies["rmd17_toluene"].astype(np.float32).astype(float)
    write_energies(tmp_path / "old", data.energies | {"rmd17_toluene": cast})
    old = ("traj", "--dataset-dir", tmp_path / "old")
    assert_refused(evaluate(*old), 1, "rmd17_toluene", "float32", "current revision", "traj_energies.float64")
    warned = evaluate(*old, "--energy-precision-check", "warn")
    assert warned.status == 0
    assert warned.stderr.count("warning: rmd17_toluene: the energies have lost") == 1
    for flags in (["--energy-precision-check", "ignore"], ["--molecules", "naphthalene"]):
        outcome = evaluate(*old, *flags)
        assert outcome.status == 0
        assert outcome.stderr == ""


def test_window_schemes(evaluate, out):
    assert evaluate("traj", "--molecules", "naphthalene", "rmd17_toluene").status == 0
    legacy = np.random.default_rng(2025).integers(0, 40, size=2).tolist()
    assert list(read_config(out)["window_starts"].items()) == [
        ("rmd17_toluene", legacy),
        ("rmd17_naphthalene", legacy),
    ]
    assert evaluate("traj", "--window-scheme", "shared", "--molecules", "toluene").status == 0
    second_draw = np.random.default_rng(2025).integers(0, 40, size=4)[2:].tolist()
    assert read_config(out)["window_starts"] == {"rmd17_toluene": second_draw}


def test_invalid_data_is_refused(data, evaluate, tmp_path):
    table = pq.read_table(data.root / "chirality")
    write_config(tmp_path / "gap", "chirality", table.take([0, *range(2, len(table))]))
    assert_refused(evaluate("chirality", "--dataset-dir", tmp_path / "gap"), 1, "chirality.offsets")
    write_config(tmp_path / "empty", "chirality", table[:0])
    assert_refused(evaluate("chirality", "--dataset-dir", tmp_path / "empty"), 2, "no rows")
    assert_refused(evaluate("traj", "--dataset-dir", tmp_path / "gap"), 2, "no traj_energies")


def test_a_dry_run_reads_every_column_and_writes_nothing(data, evaluate, out, tmp_path):
    outcome = evaluate("rotation", "--dry-run")
    assert outcome.status == 0
    assert not out.exists()
    assert "12 molecules" in outcome.stdout
    angles = data.rotation_columns["torsion_deg"]
    write_config(
        tmp_path, "rotation", data.rotation_columns | {"torsion_deg": [*angles[:-1], angles[-1][1:]]}
    )
    assert_refused(
        evaluate("rotation", "--dataset-dir", tmp_path, "--dry-run"), 1, "row 11", "rotation.lengths"
    )


def test_offsets_may_be_global_but_not_wrong(data, evaluate, out, tmp_path):
    assert evaluate("rotation").status == 0
    expected, counts = results(out), data.rotation_columns["n_conformers"]
    offsets, flags = counts.cumsum() - counts, ("rotation", "--dataset-dir", tmp_path / "data")
    write_config(tmp_path / "data", "rotation", data.rotation_columns | {"offset": offsets})
    assert "--offset-mode global" in evaluate(*flags).stderr
    assert results(out) == expected
    assert read_config(out)["offset_mode"] == "global"
    assert_refused(evaluate(*flags, "--offset-mode", "per-shard"), 1, "row 4", "run through the config")
    offsets[2] += 1
    write_config(tmp_path / "data", "rotation", data.rotation_columns | {"offset": offsets})
    for mode in ("auto", "global"):
        assert_refused(evaluate(*flags, "--offset-mode", mode), 1, "row 2", "rotation.offsets")


@pytest.mark.parametrize("flags", [[], ["--sample-ratio", 0.5]])
def test_scores_do_not_depend_on_files_or_tasks(flags, data, evaluate, out, tmp_path, monkeypatch):
    assert evaluate("rotation", *flags).status == 0
    expected, table = results(out), pq.read_table(data.root / "rotation")
    (tmp_path / "split").mkdir()
    for number, rows in enumerate((table[:3], table[3:10], table[10:])):
        pq.write_table(rows, tmp_path / f"split/train-0000{number}-of-00003.parquet", row_group_size=2)
    monkeypatch.setattr(rotation, "_MOLECULES_PER_TASK", 3)
    for module in ("parts", "groups"):
        monkeypatch.setattr(f"schemas.loading.{module}.BATCH_BYTES", 1000)
    assert evaluate("rotation", "--dataset-dir", tmp_path / "split", *flags).status == 0
    assert results(out) == expected


def test_selection(data, evaluate, out):
    keys, counts = np.array(data.rotation_columns["key"]), data.rotation_columns["n_conformers"]
    assert evaluate("rotation", "--shards", 2, 10, "--min-conformers", 4, "--max-keys", 3).status == 0
    assert keys_scored(out) == keys[(np.array(SHARDS) > 0) & (counts >= 4)][:3].tolist()
    assert evaluate("rotation", "--shards", 10, "--sample-ratio", 0.3, "--sample-seed", 5).status == 0
    assert (
        keys_scored(out) == keys[4 + np.sort(np.random.default_rng(15).choice(4, 2, replace=False))].tolist()
    )


@pytest.mark.parametrize(
    "spell",
    [
        str.encode,
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        lambda text: text.lower().encode(),
    ],
)
@pytest.mark.parametrize("name", ["keys.txt", "keys.txt.gz"])
def test_molecule_list(spell, name, data, evaluate, out, tmp_path):
    keys = data.rotation_columns["key"]
    content = spell(f"{keys[7]}\n# a note\n{keys[1]}\nunheard-of\n")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    outcome = evaluate("rotation", "--molecule-list", tmp_path / name)
    assert keys_scored(out) == [keys[1], keys[7]]
    assert "'unheard-of'" in outcome.stderr
    assert read_config(out)["selection"]["molecule_list_missing"] == 1


@pytest.mark.parametrize(
    ("content", "phrase"),
    [(b"\n1,2\n", "line 2 is '1,2'"), (b"", "no molecule"), ("a".encode("utf-16"), "UTF-8")],
)
def test_a_useless_molecule_list(content, phrase, evaluate, tmp_path):
    (tmp_path / "keys.txt").write_bytes(content)
    assert_refused(evaluate("rotation", "--molecule-list", tmp_path / "keys.txt"), 2, phrase)


def test_offset_drift_reads_the_rows_of_the_failed_molecule(data, evaluate, out, tmp_path):
    columns = {name: values[:4] for name, values in data.rotation_columns.items()}
    columns["mol_blocks"][1] = ["junk"] * len(columns["mol_blocks"][1])
    write_config(tmp_path / "data", "rotation", columns)
    flags = ("rotation", "--dataset-dir", tmp_path / "data", "--embeddings", tmp_path, "--metrics", "cosine")
    np.savez(tmp_path / "0.npz", np.vstack(data.per_molecule[:4]))
    assert columns["key"][1] in evaluate(*flags, "--replicate-offset-drift").stderr
    drifted, selection = read_rows("rotation", out), read_config(out)["selection"]
    assert list(selection["failed_keys"]) == [columns["key"][1]]
    assert selection["offset_drift"]["0"]["n_affected_molecules"] == 2
    # The same slip, made by moving the rows in the file instead.
    first, lost = data.per_molecule[:2]
    rest = np.vstack(data.per_molecule[1:4])[: -len(lost)]
    np.savez(tmp_path / "0.npz", np.vstack([first, lost, rest]))
    assert evaluate(*flags).status == 0
    assert [row["AS__offset_drift"] for row in drifted] == [row["AS"] for row in read_rows("rotation", out)]
    assert [row["AS__offset_drift"] == row["AS"] for row in drifted] == [True, False, False]


def test_the_toolkits_saved_copy(data, evaluate, out, tmp_path):
    datasets = pytest.importorskip("datasets")
    assert evaluate("rotation").status == 0
    expected = results(out)
    datasets.Dataset(pq.read_table(data.root / "rotation")).save_to_disk(str(tmp_path / "saved"))
    assert evaluate("rotation", "--dataset-dir", tmp_path / "saved").status == 0
    assert results(out) == expected


def test_config_names_the_data(data, evaluate, out, hub):  # noqa: F811
    commit = hub.commit("owner/name", files_of(data.root))
    assert evaluate("traj", "--dataset-dir", "owner/name").status == 0
    config, release = read_config(out), schemas.open_release(data.root)
    digests = {"digest": release.digest("traj_energies"), "content": release.content_digest("traj_energies")}
    assert config["dataset"] == {"config": "traj_energies", "commit": commit, **digests}
    assert config["format"] == 1
    assert config["window"] == 40
