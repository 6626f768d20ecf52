"""`gce-eval verify`."""

import hashlib
import pickle

import numpy as np
import pytest

from tests.evaluator.command import assert_refused, bit_vectors, gce_eval
from tests.loopback_hub import files_of, hub  # noqa: F401

DESCRIBED = {
    "chirality/fmg/a.npz": 'embeddings;smiles,"(5, 3)",float32',
    "chirality/e3fp/b.pkl": "e3fp,5,ExplicitBitVect",
    "traj/gemnet/c.npy": ",5x3,float64",
    "traj/gemnet/metrics.json": ",,",
}


@pytest.fixture
def folder(tmp_path):
    root, rows = tmp_path / "published", np.arange(15.0).reshape(5, 3)
    paths = [root / name for name in DESCRIBED]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(paths[0], embeddings=rows.astype(np.float32), smiles=np.array(["C"] * 5, object))
    paths[1].write_bytes(pickle.dumps({"e3fp": bit_vectors(rows)}))
    np.save(paths[2], rows)
    paths[3].write_text("{}")
    lines = ["path,sha256,size_bytes,keys,shape,dtype"]
    for (name, cells), path in zip(DESCRIBED.items(), paths, strict=True):
        lines.append(f"{name},{hashlib.sha256(path.read_bytes()).hexdigest()},{path.stat().st_size},{cells}")
    (root / "manifest.csv").write_text("\n".join(lines) + "\n")
    return root


def edit(folder, change):
    manifest = folder / "manifest.csv"
    manifest.write_bytes(change(manifest.read_text()).encode())


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("path,sha256,size_bytes,keys", " Path, SHA256,Size Bytes,KEY"),
        lambda text: "Baseline embeddings\n,,\n" + text.replace(",", "\t").replace("5\t 3", "5, 3"),
        lambda text: text.replace("float32", "<f4").replace("float64", "double"),
        lambda text: text.replace("(5, 3)", "embeddings:[5,3];smiles:[5]"),
    ],
)
def test_sound_files_pass(change, folder):
    edit(folder, change)
    outcome = gce_eval("verify", folder)
    assert outcome.stderr == ""
    assert outcome.status == 0
    assert outcome.stdout.splitlines()[-1] == "4 of 4 files agree with the manifest."


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        (",2,", ",3,", "metrics.json (line 5): it has 2 bytes, but the manifest says 3"),
        ("c.npy", "d.npy", "d.npy (line 4): the file is missing"),
    ],
)
def test_a_difference_is_named(old, new, phrase, folder):
    edit(folder, lambda text: text.replace(old, new))
    outcome = gce_eval("verify", folder)
    assert outcome.status == 1
    assert phrase in outcome.stdout
    assert "3 of 4" in outcome.stdout


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        (",e3fp,", ',"dict: e3fp, morgan",', "b.pkl has no entry dict, morgan, only e3fp [manifest-keys]"),
        (",e3fp,", ",n/a,", "[manifest-keys]"),
        ("float32", "<f8", "a.npz has the dtype float32, object, not <f8 [manifest-dtype]"),
        ("float64", "single", "c.npy has the dtype float64, not single"),
        ("(5, 3)", "5x3,5", "a.npz has the shape (5, 3), (5,), not 5x3,5 [manifest-shape]"),
        ("e3fp,5", "e3fp,6", "b.pkl has the shape (5, 3), not 6"),
    ],
)
def test_another_description_of_the_right_bytes_only_warns(old, new, phrase, folder):
    edit(folder, lambda text: text.replace(old, new))
    outcome = gce_eval("verify", folder)
    assert outcome.status == 0
    assert outcome.stderr.count("warning") == 1
    assert phrase in outcome.stderr


def test_a_changed_byte_fails_its_task_alone(folder):
    (folder / "traj/gemnet/metrics.json").write_text("[]")
    assert "its SHA-256 is" in gce_eval("verify", folder, "--task", "traj").stdout
    assert [gce_eval("verify", folder, "--model", name).status for name in ("fmg", "gemnet")] == [0, 1]
    assert_refused(gce_eval("verify", folder, "--model", "other"), 2, "chirality/e3fp")


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("sha256", "md5", "columns path and sha256"),
        ("traj/gemnet/c.npy", "../c.npy", "line 4: the path"),
        ("c.npy,", "c.npy,x", "line 4: the sha256"),
        (",2,", ",2 kB,", "line 5: size_bytes"),
        ('"(5, 3)"', "(5, 3)", "line 2: it has 7 cells"),
    ],
)
def test_a_faulty_manifest_names_the_line(old, new, phrase, folder):
    edit(folder, lambda text: text.replace(old, new))
    assert_refused(gce_eval("verify", folder), 2, phrase)


def test_a_folder_without_a_manifest(tmp_path):
    assert_refused(gce_eval("verify", tmp_path), 2, "no manifest.csv")


def test_on_the_hub(folder, hub):  # noqa: F811
    (folder / "traj/gemnet/c.npy").unlink()
    hub.commit("owner/embeddings", files_of(folder))
    assert gce_eval("verify", "owner/embeddings", "--model", "fmg").status == 0
    assert not any("b.pkl" in str(download) for download in hub.downloads)
    outcome = gce_eval("verify", "owner/embeddings")
    assert outcome.status == 1
    assert "c.npy (line 4): the file is missing" in outcome.stdout
