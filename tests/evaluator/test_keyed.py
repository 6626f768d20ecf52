"""Keyed embeddings give the flat array's scores in any order, and `realign` follows a remap."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemas import remap
from tests.evaluator.command import assert_refused, gce_eval, results
from tests.evaluator.conftest import FRAMES, SHARDS


def keyed(data, task):
    """The key, number and vector of each row."""
    keys, counts, rows = {
        "chirality": (data.keys, data.counts, data.chirality),
        "rotation": (data.rotation_columns["key"], data.rotation_columns["n_conformers"], data.rotation),
        "traj": (list(data.traj), [FRAMES] * 2, np.vstack(list(data.traj.values()))),
    }[task]
    return np.repeat(keys, counts), np.concatenate([np.arange(count) for count in counts]), rows


def write_parquet(path, keys, numbers, rows, names=("key", "conformer")):
    pq.write_table(pa.table([keys, numbers, list(rows)], [*names, "embedding"]), path, row_group_size=50)


def flags(task):
    return ["--max-molecules", 6] * (task == "chirality")


@pytest.mark.parametrize("task", ["chirality", "rotation", "traj"])
def test_any_order_gives_the_flat_scores(task, data, evaluate, out, tmp_path):
    assert evaluate(task, *flags(task)).status == 0
    expected, (keys, numbers, rows) = results(out), keyed(data, task)
    mixed, dealt = np.random.default_rng(0).permutation(len(keys)), np.argsort(numbers, kind="stable")
    names = ("mol_type", "frame_idx") if task == "traj" else ("key", "conformer")
    write_parquet(tmp_path / "mixed.parquet", keys[mixed], numbers[mixed], rows[mixed], names)
    np.savez_compressed(
        tmp_path / "mixed.npz", z=rows[mixed], **{names[0]: keys[mixed], names[1]: numbers[mixed]}
    )
    np.savez(tmp_path / "counted.npz", rows[dealt], keys=keys[dealt].astype(object))
    backwards = np.lexsort((numbers, keys))
    np.savez(tmp_path / "per_molecule.npz", rows[backwards], keys=np.unique(keys).astype("S"))
    for name in ("mixed.parquet", "mixed.npz", "counted.npz", "per_molecule.npz"):
        outcome = evaluate(task, *flags(task), "--embeddings", tmp_path / name)
        assert outcome.status == 0, outcome
        assert results(out) == expected, name


def test_the_keys_of_a_shards_file_count_too(data, evaluate, out, tmp_path):
    keys, numbers, rows = keyed(data, "rotation")
    ours = np.flatnonzero(np.repeat(SHARDS, data.rotation_columns["n_conformers"]) == 10)[::-1]
    np.savez(tmp_path / "10.npz", rows[ours], keys=keys[ours], conformer=numbers[ours])
    assert evaluate("rotation", "--shards", 10).status == 0
    expected = results(out)
    for path in (tmp_path, tmp_path / "10.npz"):  # only the selected molecules need rows
        assert evaluate("rotation", "--shards", 10, "--embeddings", path).status == 0
        assert results(out) == expected


FAULTS = {
    "missing": (
        lambda k, n, r: (k[:-1], n[:-1], r[:-1]),
        "lacks 1 conformers, such as {key} conformer {last}",
    ),
    "repeated": (
        lambda *columns: [np.concatenate([some, some[-1:]]) for some in columns],
        "repeats 1 conformers, such as {key} conformer {last}",
    ),
    "unknown": (lambda k, n, r: (np.array([*k[:-1], "other"]), n, r), "the dataset lacks, such as other"),
    "counted from 1": (lambda k, n, r: (k, n + 1, r), "they count from 0"),
    "not finite": (lambda k, n, r: (k, n, r * np.where(n == 1, np.nan, 1)[:, None]), "nan in row 1,"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_rows_are_named(fault, data, evaluate, tmp_path):
    (change, phrase), sound = FAULTS[fault], keyed(data, "rotation")
    keys, numbers, rows = change(*sound)
    write_parquet(tmp_path / "a.parquet", keys, numbers, rows)
    np.savez(tmp_path / "a.npz", rows, keys=keys, conformer=numbers)
    for name in ("a.parquet", "a.npz"):
        outcome = evaluate("rotation", "--embeddings", tmp_path / name)
        assert_refused(outcome, 1, name, phrase.format(key=sound[0][-1], last=sound[1][-1]))


def test_the_column_of_numbers_is_read_in_any_case_or_named(data, evaluate, out, tmp_path):
    assert evaluate("rotation").status == 0
    expected, mixed = results(out), np.random.default_rng(0).permutation(len(data.rotation))
    keys, numbers, rows = (column[mixed] for column in keyed(data, "rotation"))
    for name in ("Conformer", "conf_id"):
        write_parquet(tmp_path / "a.parquet", keys, numbers, rows, ("KEY", name))
        np.savez(tmp_path / "a.npz", rows, Keys=keys, **{name: numbers})
        for path in (tmp_path / "a.parquet", tmp_path / "a.npz"):
            outcome = evaluate("rotation", "--embeddings", path)
            if name != "Conformer":
                assert_refused(outcome, 1, f"if {name} numbers the conformers", "--allow unused-column")
                outcome = evaluate("rotation", "--embeddings", path, "--allow", "unused-column")
            assert outcome.status == 0
            assert (results(out) == expected) == (name == "Conformer")


def test_a_malformed_table(data, evaluate, tmp_path):
    (keys, numbers, rows), path = keyed(data, "rotation"), tmp_path / "a.parquet"
    write_parquet(path, keys, numbers, [*rows[:-1], rows[-1, :3]])
    assert_refused(evaluate("rotation", "--embeddings", path), 1, f"row {len(rows) - 1} has 3 values")
    write_parquet(path, keys, numbers, rows[:, 0])
    assert_refused(evaluate("rotation", "--embeddings", path), 1, "not a list of numbers")
    write_parquet(path, keys, numbers, rows, ("id", "conformer"))
    assert_refused(evaluate("rotation", "--embeddings", path), 2, "no column key", "id, conformer")


def test_a_flat_array_of_frames_follows_traj_frames(sample, tmp_path):
    folder, flags = sample.folder, ["--window", 30, "--n-samples", 1, "--window-scheme", "shared"]
    names = pq.read_table(folder / "traj_frames")["mol_type"].unique().to_pylist()
    np.save(
        tmp_path / "flat.npy",
        np.vstack([np.load(folder / f"embeddings/traj/{n}.npz")["arr_0"] for n in names]),
    )
    for path, out in ((folder / "embeddings/traj", "a"), (tmp_path / "flat.npy", "b")):
        paths = ["--dataset-dir", folder, "--embeddings", path, "--output-dir", tmp_path / out]
        assert gce_eval("evaluate", "traj", *paths, *flags).status == 0
    assert results(tmp_path / "a") == results(tmp_path / "b")


MOVES = [(2, 0, "same"), (0, 1, "changed"), (None, 2, "added"), (1, None, "removed"), (3, 3, "same")]
OLD = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def realign(tmp_path):
    def call(config="rotation", moves=MOVES, rows=OLD, out="new.npy", metadata=()):
        lines = [dict(zip(remap.SCHEMA.names, ("rotation", "k", 0, *move), strict=False)) for move in moves]
        schema = remap.SCHEMA.with_metadata({"format": "1", remap.IDENTICAL: "chirality"} | dict(metadata))
        pq.write_table(pa.Table.from_pylist(lines, schema), tmp_path / "remap.parquet")
        np.save(tmp_path / "old.npy", rows)
        files = [tmp_path / "old.npy", "--remap", tmp_path / "remap.parquet", "--out", tmp_path / out]
        return gce_eval("realign", *files, "--config", config)

    return call


def test_realign_moves_rows_and_blanks_the_stale_ones(realign, tmp_path):
    assert "4 rows to" in (said := realign().stdout)
    assert "2 are NaN" in said
    expected = np.float32([[4, 5], [np.nan] * 2, [np.nan] * 2, [6, 7]])
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), expected, strict=True)
    assert "3 are NaN" in realign(rows=expected).stdout  # a second revision, before the first was filled in


def test_realign_copies_an_identical_config(realign, tmp_path):
    assert "is the same in both" in realign("chirality").stdout
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), OLD)


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ({"config": "traj_frames"}, 2, "traj_frames was not compared"),
        ({"rows": OLD[:3]}, 1, "3 rows for 4 conformers"),
        ({"moves": MOVES[1:]}, 2, "is not whole"),
        ({"metadata": {"format": "2"}}, 2, "format 1"),
        ({"out": "old.npy"}, 2, "other than the input"),
    ],
)
def test_realign_refuses(arguments, status, phrase, realign, tmp_path):
    assert_refused(realign(**arguments), status, phrase)
    assert not (tmp_path / "new.npy").exists()


# The old key and number, the new ones, and the status. `b` is renamed, and its conformers are swapped.
KEYED_MOVES = [
    ("a", 0, "a", 0, "changed"),
    ("a", 1, "a", 1, "same"),
    ("b", 1, "c", 0, "same"),
    ("b", 0, "c", 1, "same"),
    (None, None, "c", 2, "added"),
    ("d", 0, "d", 0, "removed"),
]
OLD_KEYS, OLD_NUMBERS = np.array(list("aabbd")), np.array([0, 1, 0, 1, 0])
OLD_ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)


def realign_keyed(path, config="rotation", moves=KEYED_MOVES, columns=remap.SCHEMA.names, out="new.parquet"):
    lines, old_indices = [], iter(range(len(moves)))
    for at, (old_key, old_number, key, number, status) in enumerate(moves):
        if config == "traj_frames":
            old_key, old_number, key, number = old_key and f"{old_key}:{old_number}", 0, f"{key}:{number}", 0
        indices = old_key and next(old_indices), None if status == "removed" else at
        lines.append(
            dict(
                zip(
                    remap.SCHEMA.names,
                    (config, key, number, *indices, status, old_key, old_number),
                    strict=True,
                )
            )
        )
    schema = remap.SCHEMA.with_metadata({"format": "1", remap.IDENTICAL: "chirality"})
    pq.write_table(pa.Table.from_pylist(lines, schema).select(columns), remap_file := path.parent / "remap")
    return gce_eval("realign", path, "--remap", remap_file, "--config", config, "--out", path.parent / out)


def new_rows(folder):
    return sorted(tuple(row.values()) for row in pq.read_table(folder / "new.parquet").to_pylist())


@pytest.mark.parametrize("config", ["rotation", "traj_frames"])
def test_realign_gives_keyed_rows_their_new_keys(config, tmp_path):
    names = ["mol_type", "frame_idx"] if config == "traj_frames" else ["key", "conformer"]
    (tmp_path / "folder").mkdir()
    for name, some in (("0.parquet", [4, 3]), ("1.parquet", [1, 2, 0])):
        write_parquet(tmp_path / "folder" / name, OLD_KEYS[some], OLD_NUMBERS[some], OLD_ROWS[some], names)
    np.savez(tmp_path / "counted.npz", OLD_ROWS, keys=OLD_KEYS)
    np.savez(tmp_path / "per_molecule.npz", OLD_ROWS, keys=list("abd"))
    for name in ("folder", "counted.npz", "per_molecule.npz"):
        outcome = realign_keyed(tmp_path / name, config)
        assert "Wrote 3 rows" in outcome.stdout, outcome
        assert "2 conformers have no row" in outcome.stdout
        assert new_rows(tmp_path) == [("a", 1, [2, 3]), ("c", 0, [6, 7]), ("c", 1, [4, 5])]
        assert pq.read_schema(tmp_path / "new.parquet").names == [*names, "embedding"]


def test_realign_of_keyed_rows_that_it_cannot_place(tmp_path):
    write_parquet(path := tmp_path / "old.parquet", OLD_KEYS, OLD_NUMBERS, OLD_ROWS)
    assert_refused(realign_keyed(path, columns=remap.SCHEMA.names[:6]), 2, "version 0.1.0", "gate --remap")
    assert_refused(
        realign_keyed(path, moves=KEYED_MOVES[:-1]), 1, "old revision lacks, such as d conformer 0"
    )
    assert_refused(realign_keyed(path, out="new.npy"), 2, "a .parquet file")
    assert not list(tmp_path.glob("new.*"))
    assert (
        realign_keyed(path, moves=[("a", 1, "e", 0, "same"), *KEYED_MOVES]).status == 0
    )  # Two rows were `a`.
    assert [row[0] for row in new_rows(tmp_path)] == ["c", "c"]
    assert "is the same in both" in realign_keyed(path, "chirality", moves=[]).stdout
    assert [row[0] for row in new_rows(tmp_path)] == list(OLD_KEYS)


@pytest.mark.parametrize("victim", ["remap", "embeddings", "dataset", "pointer", "store"])
def test_realign_replaces_only_its_own_output(victim, data, tmp_path):
    write_parquet(path := tmp_path / "old.parquet", OLD_KEYS, OLD_NUMBERS, OLD_ROWS)
    assert [realign_keyed(path).status for _ in range(2)] == [0, 0]
    shutil.copy(next((data.root / "rotation").iterdir()), tmp_path / "dataset")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1")
    stored = pq.read_table(path).replace_schema_metadata({"dataset": "0", "model name": "net"})
    pq.write_table(stored, tmp_path / "store")
    (tmp_path / "link.parquet").symlink_to(path if victim == "embeddings" else tmp_path / victim)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert_refused(realign_keyed(path, out="link.parquet"), 2, "--out", "link.parquet")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
