import huggingface_hub
import numpy as np
import pytest

from schemas.sources.hub.location import locate_on_hub
from tests.hub.repos import ENERGIES, FRAMES, REPO, mirror, readme, release
from tests.loopback_hub import set_offline
from threedcs_common.errors import CannotRun


def cache_file_by_file(names, repo=REPO):
    """As `load_dataset` does, which keeps no listing."""
    for name in names:
        huggingface_hub.hf_hub_download(repo, name, repo_type="dataset")


def test_exactly_the_revision_asked_for_is_used(hub, monkeypatch, capsys):
    new = hub.commit(REPO, release())
    old = hub.commit(REPO, release(np.float32), ref="refs/pr/1")
    online = {spec: locate_on_hub(spec).open(["traj_energies"]) for spec in (REPO, f"{REPO}@refs/pr/1")}
    set_offline(monkeypatch)
    hub.requests.clear()

    assert {spec: locate_on_hub(spec).open(["traj_energies"]) for spec in online} == online
    assert f"Offline: {REPO}@main was {new} when last fetched" in capsys.readouterr().err
    assert locate_on_hub(f"{REPO}@{old[:7]}").commit == old
    with pytest.raises(CannotRun, match="revisions present") as caught:
        locate_on_hub(f"{REPO}@v2")
    assert f"{new} (main)" in str(caught.value)
    assert f"{old} (refs/pr/1)" in str(caught.value)
    with pytest.raises(CannotRun, match="revisions present: none"):
        locate_on_hub("o/other")
    assert hub.requests == []


def test_a_ref_follows_the_latest_fetch(hub, monkeypatch):
    for dtype in (np.float32, np.float64):
        commit = hub.commit(REPO, release(dtype))
        locate_on_hub(REPO).open(["traj_energies"])
    set_offline(monkeypatch)
    assert locate_on_hub(REPO).commit == commit


def test_a_mirror_listed_once_can_be_listed_offline(hub, monkeypatch):
    hub.commit("o/3dcs-traj-frames", mirror(release(), "traj_frames"))
    online = locate_on_hub("o/3dcs-traj-frames").listing("traj_frames")
    set_offline(monkeypatch)
    assert len(online) == 2
    assert locate_on_hub("o/3dcs-traj-frames").listing("traj_frames") == online


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize("cached", [[], FRAMES[:1]])
def test_a_partly_cached_config_is_no_fault_of_the_data(hub, monkeypatch, has_listing, cached):
    hub.commit(REPO, release())
    cache_file_by_file(["README.md", ENERGIES, *cached])
    if has_listing:
        locate_on_hub(REPO).open(["traj_energies"])
    set_offline(monkeypatch)
    location = locate_on_hub(REPO)
    with pytest.raises(CannotRun, match=r"only partly cached.*traj_frames.*unset HF_HUB_OFFLINE"):
        location.open(["traj_energies", "traj_frames"])
    source = location.open(["traj_energies", "rotation"])
    assert list(source.configs) == ["traj_energies"]
    assert location.listing("traj_energies")[0].digest == source.files[0].digests[0]


def test_a_link_whose_blob_is_gone_is_not_cached(hub, monkeypatch):
    hub.commit(REPO, release())
    cache_file_by_file(["README.md", ENERGIES])
    next(hub.cache.rglob("*.parquet")).resolve().unlink()
    set_offline(monkeypatch)
    with pytest.raises(CannotRun, match=f"only partly cached: it lacks {ENERGIES}"):
        locate_on_hub(REPO).open(["traj_energies"])


def test_a_file_that_the_release_itself_lacks_stays_its_fault(hub, monkeypatch):
    hub.commit(REPO, {name: data for name, data in release().items() if name != FRAMES[1]})
    locate_on_hub(REPO).open(["traj_frames"])
    set_offline(monkeypatch)
    faults = locate_on_hub(REPO).open(["traj_frames"]).configs["traj_frames"].faults
    assert [fault[:2] for fault in faults] == [("missing-file", FRAMES[1])]


def test_unnumbered_files_count_as_whole_only_when_their_sizes_add_up(hub, monkeypatch):
    files = {f"traj_frames/train-{letter}.parquet": release()[FRAMES[0]] for letter in "ab"}
    info = {"config_name": "traj_frames", "download_size": sum(map(len, files.values()))}
    hub.commit(REPO, files | {"README.md": readme({"traj_frames": "traj_frames"}, dataset_info=info)})
    cache_file_by_file(["README.md", "traj_frames/train-a.parquet"])
    set_offline(monkeypatch)
    with pytest.raises(CannotRun, match="nothing shows that it has every file of traj_frames"):
        locate_on_hub(REPO).open(["traj_frames"])
    set_offline(monkeypatch, False)
    cache_file_by_file(files)
    set_offline(monkeypatch)
    assert len(locate_on_hub(REPO).open(["traj_frames"]).files) == 2


def test_a_revision_that_is_cached_under_another_spelling_is_named(hub, monkeypatch):
    hub.commit(REPO.lower(), release())
    locate_on_hub(REPO.lower()).open(["traj_energies"])
    set_offline(monkeypatch)
    if (hub.cache / "DATASETS--ESCHEWANG--3DCS").exists():
        pytest.skip("this file system ignores letter case")
    with pytest.raises(
        CannotRun, match=f"datasets--eschewang--3dcs holds the dataset under the name {REPO.lower()}"
    ):
        locate_on_hub(REPO)


def test_a_snapshot_that_lost_a_blob_is_incomplete_by_its_folder_as_by_its_id(hub, monkeypatch, command):
    hub.commit(REPO, release())
    source = locate_on_hub(REPO).open(["traj_energies"])
    source.files[0].path.resolve().unlink()
    set_offline(monkeypatch)
    for name in (source.root, REPO):
        code, _, errors = command("audit", name, "--card=none", "--config=traj_energies")
        assert code == 2
        assert "only partly cached" in errors
