"""Every form of embedding file gives the same scores, and every faulty one a message."""

import json
import os
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.evaluator.command import assert_refused, bit_vectors, read_rows, results
from tests.evaluator.conftest import SHARDS


def dump(path, value, protocol=pickle.HIGHEST_PROTOCOL):
    path.write_bytes(pickle.dumps(value, protocol))


def save_tensors(path, rows):
    save_file(
        {"ids": np.arange(3), "z": rows, "mask": np.ones(5, bool), "y": np.ones(3, "f2")},
        path,
        metadata={"format": "pt"},
    )


def torch_archive(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


FORMS = {
    "model.safetensors": save_tensors,
    "plain.npy": np.save,
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "big_endian.npy": lambda path, rows: np.save(path, rows.astype(">f4")),
    "compressed.npz": lambda path, rows: np.savez_compressed(path, other=rows[:2], gemnet=rows),
    "with_smiles.npz": lambda path, rows: np.savez(path, smiles=np.array(["C"], object), z=rows),
    "protocol_2.pkl": lambda path, rows: dump(path, rows, 2),
    "protocol_4.pkl": lambda path, rows: dump(path, list(rows), 4),
    "dict.pkl": lambda path, rows: dump(path, OrderedDict(embeddings=rows, width=np.int64(8))),
}


@pytest.mark.parametrize("name", FORMS)
def test_flat_forms(name, data, evaluate, out, tmp_path):
    assert evaluate("chirality", "--max-molecules", 5).status == 0
    expected = results(out)
    (tmp_path / "one").mkdir()
    FORMS[name](tmp_path / "one" / name, data.chirality)
    for path in (tmp_path / "one" / name, tmp_path / "one"):
        assert evaluate("chirality", "--max-molecules", 5, "--embeddings", path).status == 0
        assert results(out) == expected


@pytest.mark.parametrize("bits", [False, True])
def test_rotation_layouts_agree(bits, data, evaluate, out, tmp_path):
    molecules = [bit_vectors(rows - 2) if bits else list(rows) for rows in data.per_molecule]
    dump(tmp_path / "flat.pkl", [row for rows in molecules for row in rows])
    dump(tmp_path / "by_key.pkl", dict(zip(data.rotation_columns["key"], molecules, strict=True)))
    for shard in set(SHARDS):
        rows = [row for rows, home in zip(molecules, SHARDS, strict=True) if home == shard for row in rows]
        dump(tmp_path / f"rot_{shard}.pkl", rows)
        dump(tmp_path / f"part{shard:02d}.pkl", {"z": rows})

    def scored(*flags):
        assert evaluate("rotation", "--embeddings", *flags).status == 0
        return read_rows("rotation", out)

    flat = scored(tmp_path / "flat.pkl")
    by_shard = repr(sorted(flat, key=lambda row: row["shard"]))
    assert {row["space"] for row in flat} == ({"tanimoto"} if bits else {"cosine", "euclidean"})
    assert repr(scored(tmp_path / "by_key.pkl", "--layout", "by-key")) == repr(flat)
    assert repr(scored(tmp_path)) == by_shard != repr(flat)
    assert repr(scored(tmp_path, "--shard-file-pattern", "part{shard:02d}.pkl")) == by_shard


def test_traj_folder_equals_one_file(data, evaluate, out, tmp_path):
    assert evaluate("traj").status == 0
    expected = results(out)
    np.save(tmp_path / "rmd17_toluene.npy", data.traj["rmd17_toluene"])
    assert_refused(
        evaluate("traj", "--embeddings", tmp_path), 2, "rmd17_naphthalene.npz", "rmd17_toluene.npy"
    )
    np.savez(tmp_path / "rmd17_naphthalene.npz", z=data.traj["rmd17_naphthalene"], frames=np.arange(80))
    assert evaluate("traj", "--embeddings", tmp_path).status == 0
    assert results(out) == expected


def test_a_dense_array_of_bits_scores_as_fingerprints(data, evaluate, out, tmp_path):
    dense = {name: rows > 1 for name, rows in data.traj.items()}
    np.savez(tmp_path / "dense.npz", **dense)
    dump(tmp_path / "bits.pkl", {name: bit_vectors(rows) for name, rows in dense.items()})
    assert evaluate("traj", "--embeddings", tmp_path / "bits.pkl").status == 0
    expected = results(out)
    assert evaluate("traj", "--embeddings", tmp_path / "dense.npz", "--metric-embed", "tanimoto").status == 0
    assert results(out) == expected


def test_bfloat16_scores_as_the_same_values_in_float32(data, evaluate, out, tmp_path):
    upper_halves = (data.rotation.view(np.uint32) >> 16).astype(np.uint16)
    tensor = {"dtype": "BF16", "shape": upper_halves.shape, "data_offsets": [0, upper_halves.nbytes]}
    header = json.dumps({"z": tensor}).encode().ljust(256 + ord("<"))  # the file then starts like a web page
    (tmp_path / "z.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + upper_halves.tobytes()
    )
    np.save(tmp_path / "z.npy", (data.rotation.view(np.uint32) & 0xFFFF0000).view(np.float32))
    assert evaluate("rotation", "--embeddings", tmp_path / "z.npy").status == 0
    expected = results(out)
    assert evaluate("rotation", "--embeddings", tmp_path / "z.safetensors").status == 0
    assert results(out) == expected


def with_nan(rows):
    rows = rows.copy()
    rows[7, 3] = np.nan
    return rows


def damaged(save, change):
    def write(path, rows):
        save(path, rows)
        path.write_bytes(change(path.read_bytes()))

    return write


def flip(content):
    return content[:1000] + bytes([content[1000] ^ 1]) + content[1001:]


def huge_header(path, rows):
    with zipfile.ZipFile(path, "w") as archive, archive.open("arr_0.npy", "w") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(rows), 10**9)}
        np.lib.format.write_array_header_1_0(stream, header)


FAULTS = {
    "short.npy": (lambda path, rows: np.save(path, rows[:-1]), 1, "{less} rows for {rows} conformers"),
    "surplus.npz": (
        lambda path, rows: np.savez(path, rows[[0, *range(len(rows))]]),
        1,
        "{more} rows for {rows}",
    ),
    "nan.npy": (lambda path, rows: np.save(path, with_nan(rows)), 1, "nan in row 7, column 3"),
    "nan.npz": (lambda path, rows: np.savez_compressed(path, with_nan(rows)), 1, "nan in row 7, column 3"),
    "nan.pkl": (lambda path, rows: dump(path, with_nan(rows)), 1, "nan in row 7, column 3"),
    "overflow.npy": (lambda path, rows: np.save(path, rows.astype(float) * 1e200), 1, "within ±1e+15"),
    "one_axis.npy": (lambda path, rows: np.save(path, rows[:, 0]), 1, "not a 2-D array"),
    "objects.npy": (lambda path, rows: np.save(path, rows.astype(object)), 1, "object of shape"),
    "ambiguous.npz": (lambda path, rows: np.savez(path, a=rows, b=rows), 2, "its keys: a, b"),
    "ambiguous.pkl": (lambda path, rows: dump(path, {"a": rows, "b": rows}), 2, "--embedding-key"),
    "no_array.npz": (lambda path, rows: np.savez(path, ids=np.arange(3)), 2, "no 2-D numeric array"),
    "mixed.pkl": (lambda path, rows: dump(path, [*bit_vectors(rows[1:]), None]), 1, "not a fingerprint of 8"),
    "empty.npy": (lambda path, rows: path.touch(), 1, "is empty"),
    "cut.npy": (damaged(np.save, lambda content: content[:-4]), 1, "but it holds"),
    "header.npy": (damaged(np.save, lambda content: content.replace(b"}", b"(", 1)), 1, "is damaged"),
    "cut.npz": (damaged(np.savez, lambda content: content[:-40]), 1, "is damaged"),
    "cut.pkl": (damaged(dump, lambda content: content[:-40]), 1, "cannot be unpickled"),
    "flipped.npz": (damaged(np.savez, flip), 1, "CRC"),
    "huge.npz": (huge_header, 1, "but it holds 0"),
    "pointer.npz": (
        lambda path, rows: path.write_text("version https://git-lfs.github.com"),
        1,
        "git lfs pull",
    ),
    "table.csv": (lambda path, rows: path.touch(), 2, ".npz, .npy, .safetensors, .pkl or keyed .parquet"),
    "tensor.pt": (lambda path, rows: path.touch(), 2, "tensor.detach().float().cpu().numpy()"),
    "torch_zip.pkl": (torch_archive, 1, "PyTorch; convert it with np.save("),
    "torch_old.pkl": (lambda path, rows: dump(path, 0x1950A86A20F9469CFC6C, 2), 1, "PyTorch; convert it"),
    "torch_tensor.pkl": (lambda path, rows: path.write_bytes(b"ctorch._utils\n_rebuild\n."), 1, "PyTorch"),
    "bfloat16.npy": (lambda path, rows: np.save(path, rows.astype("f2").view("V2")), 1, "astype(np.float32)"),
    "bfloat16.npz": (lambda path, rows: np.savez(path, z=rows.astype("f2").view("V2")), 1, "like bfloat16"),
    "cut.safetensors": (damaged(save_tensors, lambda content: content[:-400]), 1, "is damaged"),
    "junk.safetensors": (lambda path, rows: path.write_bytes(b"\xff" * 99), 1, "is damaged"),
    "nan.safetensors": (lambda path, rows: save_tensors(path, with_nan(rows)), 1, "nan in row 7, column 3"),
    "cut.parquet": (lambda path, rows: path.write_bytes(b"PAR1" * 9), 1, "is damaged"),
    "absent.npy": (lambda path, rows: None, 2, "no file or folder"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_before_any_work(name, data, evaluate, out, tmp_path):
    (write, status, phrase), rows = FAULTS[name], len(data.rotation)
    write(tmp_path / name, data.rotation)
    phrase = phrase.format(less=rows - 1, rows=rows, more=rows + 1)
    assert_refused(evaluate("rotation", "--embeddings", tmp_path / name), status, name, phrase)
    assert not out.exists()


def test_a_wrong_key_lists_the_right_ones(evaluate):
    assert_refused(evaluate("chirality", "--embedding-key", "gemnet"), 2, "no entry gemnet", "arr_0")


def test_a_pickle_runs_no_code(evaluate, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    dump(tmp_path / "code.pkl", [MakesAFolder()])
    assert_refused(evaluate("chirality", "--embeddings", tmp_path / "code.pkl"), 1, "mkdir", "admitted")
    assert not (tmp_path / "made").exists()


def test_faults_of_shards_and_keys(data, evaluate, tmp_path):
    shards = np.repeat(SHARDS, data.rotation_columns["n_conformers"])
    assert_refused(evaluate("rotation", "--embeddings", tmp_path), 2, "--shard-file-pattern")
    for shard in (0, 10):
        np.savez(tmp_path / f"{shard}.npz", data.rotation[shards == shard])
    assert_refused(evaluate("rotation", "--embeddings", tmp_path), 2, "lacks 2.npz")
    assert evaluate("rotation", "--embeddings", tmp_path, "--shards", 0, 10).status == 0
    np.savez(tmp_path / "2.npz", data.rotation[shards == 2, :5])
    assert_refused(evaluate("rotation", "--embeddings", tmp_path), 1, "5 columns", "8 columns")

    keys, flags = data.rotation_columns["key"], ("--embeddings", tmp_path / "keyed.npz", "--layout", "by-key")
    np.savez(flags[1], **dict(zip(keys[:-1], data.per_molecule, strict=False)))
    assert_refused(evaluate("rotation", *flags), 2, f"no entry {keys[-1]}")
    assert evaluate("rotation", *flags, "--max-keys", len(keys) - 1).status == 0
