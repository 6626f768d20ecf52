import hashlib
import pickle
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

import schemas
from schemas.errors import InvalidData
from schemas.sources.hub.location import locate_on_hub
from tests.hub.repos import ENERGIES, FRAMES, REPO, energies, frames, mirror, parquet, readme, release
from threedcs_common.errors import CannotRun

pytestmark = pytest.mark.usefixtures("slept")


def test_every_kind_of_revision_is_pinned_to_its_commit(hub):
    main, branch, tag, request = (
        hub.commit(REPO, release(), ref=ref) for ref in ("main", "fix/units", "v1.0", "refs/pr/3")
    )
    expected = {
        REPO: ("main", main),
        f"hf://datasets/{REPO}/": ("main", main),
        f"{REPO}@fix/units": ("fix/units", branch),
        f"{REPO}@v1.0": ("v1.0", tag),
        f"{REPO}@{tag}": (tag, tag),
        f"{REPO}@refs/pr/3": ("refs/pr/3", request),
        f"hf://datasets/{REPO}@refs%2Fpr%2F3": ("refs/pr/3", request),
    }
    for spec, (revision, commit) in expected.items():
        source = locate_on_hub(spec).open(["traj_energies"])
        assert source.repo == REPO
        assert source.revision == revision
        assert source.commit == commit


def test_a_push_during_the_run_changes_nothing(hub):
    first = hub.commit(REPO, release())
    location = locate_on_hub(REPO)
    hub.commit(REPO, release(np.float32))
    (file,) = location.open(["traj_energies"]).files
    assert file.path.read_bytes() == release()[ENERGIES]
    assert [request.route for request in hub.requests if request.revision not in (first, "")] == ["revision"]


def test_only_the_configs_asked_for_are_fetched_and_only_once(hub, capsys, monkeypatch):
    files = release()
    commit = hub.commit(REPO, files)
    monkeypatch.setattr("schemas.sources.hub.repo.PATHS_PER_REQUEST", 3)
    source = locate_on_hub(REPO).open(["traj_frames", "rotation"])
    assert [file.name for file in source.files] == FRAMES
    assert source.root == hub.cache / "datasets--EscheWang--3dcs" / "snapshots" / commit
    assert [file.digests[0][:2] for file in source.files] == [
        ("sha256", hashlib.sha256(files[name]).hexdigest()) for name in FRAMES
    ]
    size = sum(len(files[name]) for name in FRAMES)
    output = capsys.readouterr()
    assert output.out == ""
    assert f"Fetching {size / 1000:.1f} kB in 2 files" in output.err

    hub.commit(REPO, release(np.float32))
    locate_on_hub(REPO).open(["traj_frames"])
    assert hub.downloads == [(REPO, name) for name in FRAMES]
    assert capsys.readouterr().err == ""
    scanned = huggingface_hub.scan_cache_dir(hub.cache)
    assert len(scanned.repos) == 1
    assert scanned.warnings == []


def test_a_file_outside_lfs_is_held_to_its_git_id(hub, monkeypatch):
    monkeypatch.setattr("tests.loopback_hub.LFS_SUFFIXES", ())
    hub.commit(REPO, release())
    assert locate_on_hub(REPO).listing("traj_energies")[0].digest.algorithm == "git-sha1"
    assert len(schemas.open_release(REPO).energies()) == 10


def test_a_location_and_its_source_pickle(hub):
    hub.commit(REPO, release())
    location = locate_on_hub(REPO)
    source = location.open(["traj_energies"])
    assert pickle.loads(pickle.dumps(source)) == source
    assert pickle.loads(pickle.dumps(location)).open(["traj_energies"]) == source


def test_a_byte_flipped_in_transit_is_fetched_again(hub):
    hub.commit(REPO, release())
    hub.fail("download", path=ENERGIES, transfer="flip", times=1)
    assert schemas.open_release(REPO).table("traj_energies")["energies"] == energies()["energies"]


def test_the_loaders_refuse_a_byte_flipped_in_the_cache_and_the_remedy_works(hub):
    hub.commit(REPO, release())
    cached = locate_on_hub(REPO).open(["traj_energies"]).files[0].path.resolve()
    content = cached.read_bytes()
    cached.write_bytes(content[:999] + bytes([content[999] ^ 1]) + content[1000:])
    with pytest.raises(InvalidData) as caught:
        schemas.open_release(REPO).energies()
    assert caught.value.check == "files.checksum"
    locate_on_hub(REPO).open(["traj_energies"]).files[0].path.resolve().unlink()
    assert schemas.open_release(REPO).table("traj_energies")["energies"] == energies()["energies"]


def test_a_readme_damaged_in_transit_is_not_believed(hub):
    hub.commit(REPO, release())
    hub.fail("download", path="README.md", transfer="flip", times=3)
    with pytest.raises(CannotRun, match=r"README\.md .* the bytes that arrived hash to"):
        locate_on_hub(REPO).open(["traj_energies"])
    (locate_on_hub(REPO).open(["traj_energies"]).root / "README.md").write_text("edited")
    with pytest.raises(CannotRun, match=r"README\.md .* differs from its digest"):
        locate_on_hub(REPO).open(["traj_energies"])


FEATURES = {"features": [{"name": name, "dtype": "string"} for name in frames("x").column_names]}


@pytest.mark.parametrize(
    ("repo", "card", "footers"),
    [
        ("o/3dcs-traj-frames", readme({"default": "data"}), 0),
        ("o/copy", readme({"traj_frames": "data"}), 0),
        ("o/copy", readme({"default": "data"}, dataset_info=FEATURES), 0),
        ("o/copy", readme({"default": "data"}), 3),
        ("o/copy", None, 3),
    ],
    ids=["repo name", "README configs", "README features", "footer", "no README"],
)
def test_a_mirror_is_listed_without_fetching_its_data(hub, repo, card, footers):
    original = release()
    files = mirror(original, "traj_frames") | {"README.md": card}
    files["data/test-00000-of-00001.parquet"] = original[FRAMES[0]]
    hub.commit(repo, {name: data for name, data in files.items() if data})
    location = locate_on_hub(repo)
    assert [(file.size, file.digest.value) for file in location.listing("traj_frames")] == [
        (len(original[name]), hashlib.sha256(original[name]).hexdigest()) for name in FRAMES
    ]
    assert location.listing("rotation") == []
    assert hub.downloads == []
    assert sum(request.route == "range" and "train" in request.path for request in hub.requests) == min(
        footers, 2
    )
    assert location.open(["traj_frames"]).configs["traj_frames"].rows == 6


def test_files_known_only_by_their_footers_are_told_apart(hub):
    long_footer = parquet(pa.concat_tables([frames("x")] * 200), row_group_size=1)
    assert int.from_bytes(long_footer[-8:-4], "little") > 1 << 16
    other = parquet(pa.table({"text": ["unrelated"]}))
    hub.commit("o/flat", {"a.parquet": parquet(energies()), "b.parquet": long_footer, "c.parquet": other})
    assert [file.name for file in locate_on_hub("o/flat").open(["traj_energies"]).files] == ["a.parquet"]
    assert hub.downloads == [("o/flat", "a.parquet")]


def test_a_damaged_file_among_nameless_ones_is_fetched_to_be_reported(hub):
    files = mirror(release(), "traj_frames")
    files["data/train-00001-of-00002.parquet"] = b""
    hub.commit("o/copy", files)
    location = locate_on_hub("o/copy")
    assert len(location.listing("traj_frames")) == 2
    assert [file.damage and file.damage.code for file in location.open(["traj_frames"]).files] == [
        None,
        "empty",
    ]


def test_any_named_file_can_be_fetched_at_the_pinned_commit(hub):
    hub.commit("o/embeddings", {"manifest.csv": b"key\n", "a b/x.npz": b"first", "y.npz": b"unwanted"})
    pinned = locate_on_hub("o/embeddings").pinned
    hub.commit("o/embeddings", {"manifest.csv": b"later\n"})
    assert [path.read_bytes() for path in pinned.fetch(["manifest.csv", "a b/x.npz"])] == [b"key\n", b"first"]
    assert len(hub.downloads) == 2
    for name in ("z.npz", "../manifest.csv"):
        with pytest.raises(CannotRun, match="has no file"):
            pinned.fetch([name])


def test_a_download_that_cannot_fit_is_not_begun(hub, monkeypatch):
    hub.commit(REPO, release())
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(CannotRun, match=r"needs .* kB, but .* has 1\.0 kB free"):
        locate_on_hub(REPO).open(["traj_energies"])
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("o/nothing", "no such dataset"),
        (f"{REPO}@refs/pr/9", "no such branch, tag, commit or pull request"),
        (f"{REPO}@{'f' * 40}", "no such branch, tag, commit or pull request"),
        (f"{REPO}@../main", "not a valid branch"),
        ("o/a--b", "not a valid name"),
        (f"hf://datasets/{REPO}/rotation", "not a path inside one"),
        ("hf://datasets/", "not OWNER/NAME"),
    ],
)
def test_a_wrong_name_is_explained(hub, spec, message):
    hub.commit(REPO, release())
    with pytest.raises(CannotRun, match=message):
        locate_on_hub(spec)


def test_files_of_an_unknown_config_are_listed_with_their_digests_and_not_fetched(hub):
    name, content = "energies_hard/train-00000-of-00001.parquet", parquet(energies(seed=1))
    card = readme({"traj_energies": "traj_energies", "hard": "energies_hard"}) + b"Prose."
    hub.commit(REPO, {"README.md": card, ENERGIES: release()[ENERGIES], name: content})
    location = locate_on_hub(REPO)
    assert location.readme().config_names == ("traj_energies", "hard")
    assert location.readme().prose == "Prose."
    assert hub.downloads == []
    (file,) = location.open(["traj_energies"]).unknown
    assert file.name == name
    assert file.config == "hard"
    assert file.digests[0].value == hashlib.sha256(content).hexdigest()
    assert hub.downloads == [(REPO, ENERGIES)]
