import itertools
import json
import random
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from checks import scan_caches
from checks.cache.removal import plan_removals
from schemas.dataset import LAST_FLOAT32_REVISION as OLD
from tests.cache.layouts import (
    MIRROR,
    MIRRORED,
    NEW,
    STALE,
    STALE_SHA,
    arrow,
    clone,
    download,
    fix,
    old_style_download,
    put,
    share,
    state,
)
from tests.hub.repos import ENERGIES, REPO, energies, parquet, release
from tests.loopback_hub import set_offline
from threedcs_common.errors import CannotRun

LOAD = """
import json
frames = datasets.load_dataset("EscheWang/3dcs", "traj_frames", split="train")
energies = datasets.load_dataset("EscheWang/3dcs", "traj_energies", split="train")
print(json.dumps([len(frames), energies[0]["energies"]]))
"""


def built(machine, commit=OLD):
    return machine.datasets / "EscheWang___3dcs/traj_energies/0.0.0" / commit


def first_energies(dtype=np.float64):
    return energies(dtype)["energies"][0].as_py()


def test_offline_load_dataset_serves_float32_before_the_fix_and_float64_after(used, hub, monkeypatch):
    set_offline(monkeypatch)
    built(used).joinpath("dataset_info.json").touch()
    built(used).joinpath("latest").touch()
    built(used).joinpath("latest").unlink()
    assert json.loads(hub.run_with_datasets(LOAD)) == [6, first_energies(np.float32)]
    fix()
    assert json.loads(hub.run_with_datasets(LOAD)) == [6, first_energies()]


def test_online_load_dataset_fetches_only_the_energies_after_the_fix(used, hub):
    shutil.rmtree(built(used, NEW))
    download(revision=NEW).resolve().unlink()
    shutil.rmtree(used.hub / "datasets--EscheWang--3dcs/snapshots" / NEW / "traj_energies")
    share(used.hub)
    fix()
    assert huggingface_hub.scan_cache_dir(used.hub).warnings == []
    assert json.loads(hub.run_with_datasets(LOAD)) == [6, first_energies()]
    assert hub.downloads == [(REPO, ENERGIES)]


@pytest.mark.parametrize("is_shared", [False, True])
def test_exactly_the_stale_cache_files_and_their_links_go(used, is_shared):
    note = old_style_download(used.datasets / "downloads").with_suffix(".json")
    extras = {note, share(used.hub).with_suffix(".refs")} if is_shared else {note}
    stale = [copy for copy in scan_caches([used.home]).float32 if not copy.path.is_relative_to(used.work)]
    extras |= {copy.path.with_name("dataset_info.json") for copy in stale if copy.form == "arrow-cache"}
    gone = extras | {path for copy in stale for path in (copy.path, *copy.links)}
    before = state(used.home)
    assert gone <= set(before)

    fix([used.home])
    (aside,) = built(used).parent.glob(".set-aside-*")
    moved = {path: before[built(used) / path.name] for path in aside.iterdir()}
    assert sorted(path.name[:6] for path in moved) == ["cache-", "datase"]  # The map that added a column.
    assert state(used.home) == {path: content for path, content in before.items() if path not in gone} | moved
    assert plan_removals(scan_caches([used.home])) == []
    left = {copy.form for copy in scan_caches([used.home]).float32}
    assert left == {"saved-dataset", "local-dir", "map-cache"}


def test_a_map_result_without_energies_is_moved_aside_and_named(used, command):
    mine = put(built(used) / "cache-0123456789abcdef.arrow", arrow(pa.table({"label": [1, 2]})))
    content = mine.read_bytes()
    output = command("cache", "--fix", "--yes")[1]
    (kept,) = used.datasets.rglob(mine.name)
    assert kept.read_bytes() == content
    assert not built(used).exists()
    assert f"Kept {mine.name} in {kept.parent}" in output


USERS_NAMES = [
    "train_with_my_labels.parquet",
    "train-00000-of-00002.parquet",
    "my-train.arrow",
    "3dcs-train-00000-of-00002.arrow",
    "cache-0123abcd.arrow",
    "tmp_results",
    "LICENSE",
    "e" * 64,
    "e" * 40,
]


@pytest.mark.parametrize("seed", range(6))
def test_files_of_the_users_survive_wherever_they_lie(used, seed):
    rng = random.Random(seed)
    old_style_download(used.datasets / "downloads")
    if seed % 2:
        share(used.hub)
    for listing in used.hub.glob("*/trees") if seed % 3 else ():
        shutil.rmtree(listing)
    caches = used.hub.parent
    copies = [copy.path for copy in scan_caches([caches]).float32]
    folders = sorted({path.parent for path in state(caches) if path.suffix != ".lock"})
    mine = {}
    for number in range(1, rng.randint(8, 20)):
        place = rng.choice(folders) / rng.choice(USERS_NAMES)
        place = rng.choice(copies) if rng.random() < 0.15 else place  # Written over a cached file.
        table = energies(np.float32, seed=number)
        table = rng.choice([table, table.append_column("label", table["n_frames"]), table.select([2, 0])])
        place.unlink(missing_ok=True)
        mine[place] = rng.choice([parquet, arrow])(table)
        put(place, mine[place])

    fix([caches])
    after = state(caches)
    for place, content in mine.items():
        homes = [place.parent, *place.parent.parent.glob(f".set-aside-{place.parent.name}-*")]
        assert content in [after.get(home / place.name) for home in homes], place


def test_a_fix_interrupted_at_any_step_breaks_nothing_and_can_be_repeated(used, monkeypatch):
    share(used.hub)
    old_style_download(used.datasets / "downloads")
    caches, backup = used.hub.parent, used.home / "backup"
    shutil.copytree(caches, backup, symlinks=True)
    unlink = Path.unlink

    def interrupt_after(count):
        calls = itertools.count()

        def counted_unlink(path):
            if next(calls) == count:
                raise KeyboardInterrupt
            unlink(path)

        return counted_unlink

    steps = sum(len(removal.paths) for removal in plan_removals(scan_caches([caches])))
    assert steps == 12
    for step in range(steps):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "unlink", interrupt_after(step))
            with pytest.raises(KeyboardInterrupt):
                fix([caches])
        assert all(path.exists() for path in state(caches))
        visible = list(used.datasets.glob("*/*/0.0.0/[!.]*/"))
        assert built(used, NEW) in visible
        for folder in visible:
            assert (folder / "dataset_info.json").exists()
            assert list(folder.glob("*-train.arrow"))
        fix([caches])
        assert [copy.form for copy in scan_caches([caches]).float32] == ["map-cache"]
        shutil.rmtree(caches)
        shutil.copytree(backup, caches, symlinks=True)


def saved_inside_the_cache(machine, hub):
    put(built(machine) / "state.json", "{}")
    put(built(machine) / "3dcs-train.arrow", arrow(energies(np.float32)))


def cloned_inside_the_cache(machine, hub):
    clone(machine.hub / "datasets--EscheWang--3dcs/snapshots" / OLD)


def another_repository(machine, hub):
    hub.commit("someone/fork", release(np.float32))
    download("someone/fork", revision="main")


def shared_with_another_repository(machine, hub):
    another_repository(machine, hub)
    download()
    share(machine.hub)


def overwritten_through_its_link(machine, hub):
    download(revision=NEW).write_bytes(STALE)


def overwritten_in_the_shared_store(machine, hub):
    download()
    shared = share(machine.hub)
    shared.chmod(0o644)
    shared.write_bytes(parquet(energies(np.float32, seed=1)))


def put_into_a_snapshot(machine, hub):
    put(download(revision=NEW).with_name("train_with_my_labels.parquet"), STALE)


def put_into_a_listed_snapshot(machine, hub):
    snapshot = Path(huggingface_hub.snapshot_download(REPO, repo_type="dataset"))
    put(snapshot / "traj_energies/train-mine.parquet", STALE)


def linked_from_the_cache_to_a_file_of_the_users(machine, hub):
    blob = download().resolve()
    blob.symlink_to(blob.rename(machine.work / "kept"))


def linked_from_the_cache_to_a_folder_of_the_users(machine, hub):
    put(machine.work / "kept/3dcs-train.arrow", arrow(energies(np.float32)))
    built(machine).parent.mkdir(parents=True)
    built(machine).symlink_to(machine.work / "kept")


def built_from_local_files(machine, hub):
    put(
        machine.datasets / "parquet/default-1a/0.0.0" / OLD / "parquet-train.arrow",
        arrow(energies(np.float32)),
    )


def downloaded_from_elsewhere(machine, hub):
    old_style_download(machine.datasets / "downloads", "https://lab.invalid/energies.parquet")


def beside_a_file_of_the_users(machine, hub):
    put(built(machine) / "3dcs-train.arrow", arrow(energies(np.float32)))
    put(built(machine) / "notes.txt", "mine")


def in_the_cache_of_another_config(machine, hub):
    folder = machine.datasets / "EscheWang___3dcs/traj_frames/0.0.0" / OLD
    put(folder / "cache-0123456789abcdef.arrow", arrow(energies(np.float32)))


def still_being_downloaded(machine, hub):
    put(machine.hub / "datasets--EscheWang--3dcs/blobs" / f"{STALE_SHA}.incomplete", STALE)


def loose_in_the_cache(machine, hub):
    put(machine.hub / "energies.parquet", STALE)


@pytest.mark.parametrize(
    "arrange",
    [
        saved_inside_the_cache,
        cloned_inside_the_cache,
        another_repository,
        shared_with_another_repository,
        overwritten_through_its_link,
        overwritten_in_the_shared_store,
        put_into_a_snapshot,
        put_into_a_listed_snapshot,
        linked_from_the_cache_to_a_file_of_the_users,
        linked_from_the_cache_to_a_folder_of_the_users,
        built_from_local_files,
        downloaded_from_elsewhere,
        beside_a_file_of_the_users,
        in_the_cache_of_another_config,
        still_being_downloaded,
        loose_in_the_cache,
    ],
)
def test_never_removed(clean, hub, arrange):
    arrange(clean, hub)
    before = state(clean.home)
    fix()
    (copy,) = scan_caches().float32
    assert state(clean.home) == before
    assert not copy.removable
    assert "3dcs-check cache --fix" not in copy.remedy


def test_a_damaged_copy_is_never_removed(clean):
    download().write_bytes(STALE[:-9])
    before = state(clean.home)
    fix()
    assert state(clean.home) == before


def test_a_blob_stays_unless_the_scan_saw_every_link_to_it(clean):
    path = download()
    download(MIRROR, MIRRORED, "main")
    fix([path.parent])
    assert path.exists()
    share(clean.hub)
    repo = clean.hub / "datasets--EscheWang--3dcs"
    fix([repo])
    assert f"try `3dcs-check cache {clean.hub}`" in scan_caches([repo]).float32[0].remedy
    fix([clean.hub])
    assert scan_caches().copies == ()


@pytest.mark.parametrize("is_in_the_snapshot", [False, True])
def test_a_link_of_the_users_is_named_and_left(clean, is_in_the_snapshot):
    link = (download().parent if is_in_the_snapshot else clean.work) / "energies.parquet"
    link.symlink_to(download())
    (removal,) = plan_removals(scan_caches([clean.home]))
    removal.carry_out()
    assert removal.orphans == (link,)
    assert link.is_symlink()


def test_what_changed_after_the_plan_was_made_stays(used):
    plan = plan_removals(scan_caches())
    blob = download().resolve()
    blob.write_bytes(b"changed meanwhile")
    put(built(used) / "notes.txt", "mine")
    before = state(used.home)
    changed = [removal for removal in plan if blob in removal.paths or removal.folder == built(used)]
    assert len(changed) == 2
    for removal in changed:
        with pytest.raises(CannotRun, match="changed after the scan"):
            removal.carry_out()
    assert state(used.home) == before
