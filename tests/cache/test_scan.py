import json
import os
import shutil
from collections import Counter

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from checks import scan_caches
from schemas.dataset import LAST_FLOAT32_REVISION as OLD
from tests.cache.layouts import (
    CURRENT,
    MIRROR,
    MIRRORED,
    NEW,
    OLD_MIRROR,
    STALE,
    STALE_SHA,
    arrow,
    clone,
    download,
    old_style_download,
    put,
    share,
    state,
)
from tests.hub.repos import ENERGIES, FRAMES, REPO, energies, parquet, release
from tests.loopback_hub import lfs_pointer
from threedcs_common.errors import CannotRun


def outline(copy):
    return copy.form, copy.status, copy.revision, copy.cause, copy.removable


def only_copy(*paths):
    (copy,) = scan_caches(paths).copies
    return copy


def test_all_that_the_real_libraries_wrote_is_classified_without_a_trace(used, hub):
    before = state(used.home)
    assert Counter(map(outline, scan_caches([used.home]).copies)) == {
        ("hub-blob", "float64", NEW, None, False): 1,
        ("arrow-cache", "float64", NEW, None, False): 1,
        ("saved-dataset", "float64", NEW, None, False): 1,
        ("map-cache", "float32", NEW, "own-cast", True): 1,
        ("saved-dataset", "float32", None, "own-cast", False): 1,
        ("hub-blob", "float32", OLD, "old-revision", True): 1,
        ("hub-blob", "float32", OLD_MIRROR, "old-revision", True): 1,
        ("arrow-cache", "float32", OLD, "old-revision", True): 1,
        ("arrow-cache", "float32", OLD_MIRROR, "old-revision", True): 1,
        ("map-cache", "float32", OLD, "old-revision", False): 1,
        ("saved-dataset", "float32", OLD, "old-revision", False): 2,
        ("local-dir", "float32", OLD, "old-revision", False): 1,
    }
    assert state(used.home) == before
    assert hub.requests == []


def test_by_default_the_caches_and_the_toolkits_folder_are_scanned(used):
    report = scan_caches()
    assert report.roots == (used.hub, used.datasets, used.work / "data/hf")
    saved = [copy for copy in report.copies if copy.path.is_relative_to(used.work)]
    assert [copy.path.parent for copy in saved] == [used.work / "data/hf/traj/energies"]
    assert saved[0].remedy.endswith(f'split="train").save_to_disk({str(saved[0].path.parent)!r})')


def test_the_toolkits_home_is_scanned_too(clean, used_home, monkeypatch):
    monkeypatch.setenv("THREE_DBENCH_HOME", str(used_home / "work"))
    (copy,) = scan_caches().float32
    assert copy.path.parent == used_home / "work/data/hf/traj/energies"


def test_the_remedy_for_an_own_cast_is_not_another_download(used):
    stale = scan_caches([used.home]).float32
    advice = {(copy.cause, "downloading again will not cure it" in copy.remedy) for copy in stale}
    assert advice == {("own-cast", True), ("old-revision", False)}


def test_a_saved_copy_on_its_own_is_not_blamed_on_either_cause(used):
    copy = only_copy(used.work / "saved-cast")
    assert copy.cause == "unknown"
    assert copy.revision is None
    assert "look for a cast" in copy.remedy


def test_a_cache_that_a_float32_feature_narrowed_is_not_blamed_on_the_users_code(used):
    (prepared,) = used.datasets.glob(f"*/traj_energies/*/{NEW}/*-train.arrow")
    put(prepared, arrow(with_energies(lambda i, row: row, pa.list_(pa.float32()))))
    os.utime(prepared.with_name("dataset_info.json"))
    (copy,) = [copy for copy in scan_caches().copies if copy.path == prepared]
    assert outline(copy) == ("arrow-cache", "float32", NEW, "unknown", True)
    assert "a float32 feature in the README" in copy.remedy


def test_a_snapshot_whose_links_are_broken_is_said_to_be_so(clean):
    link = download()
    link.resolve().unlink()
    report = scan_caches(link.parents[1])
    assert report.to_dict()["broken_links"] == [str(link)]
    assert f"broken link  {link}" in report.lines()
    assert report.summary() == "No copy of traj_energies was found. Not followed: 1 broken link."


def test_a_saved_copy_of_an_older_datasets_names_its_revision(used):
    checksums = {f"hf://datasets/{REPO}@{OLD}/{ENERGIES}": {"num_bytes": 1}}
    put(used.work / "saved-dict/train/dataset_info.json", json.dumps({"download_checksums": checksums}))
    assert outline(only_copy(used.work / "saved-dict")) == (
        "saved-dataset",
        "float32",
        OLD,
        "old-revision",
        False,
    )


def test_a_shared_blob_is_one_copy_with_all_its_links(clean):
    snapshots = [download(), download(MIRROR, MIRRORED, "main")]
    blobs = [path.resolve() for path in snapshots]
    shared = share(clean.hub)
    copy = only_copy()
    assert copy.path == shared
    assert set(copy.links) == {*snapshots, *blobs}
    assert outline(copy) == ("shared-blob", "float32", OLD, "old-revision", True)


@pytest.mark.skipif(huggingface_hub.__version__ < "1", reason="this client always makes symlinks here")
def test_a_cache_without_symlinks(clean, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_SYMLINKS", True)
    path = download()
    assert only_copy().path == path
    assert outline(only_copy()) == ("hub-snapshot", "float32", OLD, "old-revision", False)
    assert "no digest to show that it is a download" in only_copy().remedy
    huggingface_hub.snapshot_download(REPO, repo_type="dataset", revision=OLD)  # This keeps a listing.
    assert only_copy().removable


def test_a_blob_that_nothing_links_to(clean):
    download().unlink()
    assert outline(only_copy()) == ("hub-blob", "float32", None, "old-revision", True)


def test_a_download_without_a_suffix(clean):
    old_style_download(clean.datasets / "downloads")
    assert outline(only_copy()) == ("datasets-download", "float32", OLD, "old-revision", True)


@pytest.mark.parametrize("suffix", [".incomplete", ".0123abcd.incomplete"])
def test_a_partial_download_is_told_from_that_of_another_config(clean, suffix):
    blobs = clean.hub / "datasets--EscheWang--3dcs" / "blobs"
    put(blobs / f"{STALE_SHA}{suffix}", STALE[:1000])
    put(blobs / f"{'d' * 64}{suffix}", release()[FRAMES[0]][:1000])
    assert outline(only_copy()) == ("partial-download", "unreadable", None, None, False)
    assert scan_caches().exit_code == 0
    assert scan_caches(clean.hub).exit_code == 0


def test_a_clone_with_its_old_objects_and_one_with_pointers(clean):
    clone(clean.work / "a")
    put(clean.work / "a/.git/lfs/objects" / STALE_SHA[:2] / STALE_SHA[2:4] / STALE_SHA, STALE)
    clone(clean.work / "b", lfs_pointer(STALE))
    put(clean.work / "b" / FRAMES[0], lfs_pointer(b"frames"))
    copies = scan_caches([clean.work]).copies
    assert list(map(outline, copies)) == [
        ("lfs-object", "float32", None, "unknown", False),
        ("git-clone", "float32", OLD, "old-revision", False),
        ("lfs-pointer", "unreadable", OLD, None, False),
    ]
    assert f"`git -C {clean.work / 'a'} lfs prune`" in copies[0].remedy
    assert scan_caches(clean.work / "b").exit_code == 0


def with_energies(change, kind=None):
    rows = [change(index, np.array(row)) for index, row in enumerate(energies()["energies"].to_pylist())]
    return energies().set_column(2, "energies", pa.array(rows, kind))


@pytest.mark.parametrize(
    ("table", "status", "cause"),
    [
        (energies(), "float64", None),
        (energies().slice(3, 1), "float64", None),
        (energies(np.float32), "float32", "unknown"),
        (
            with_energies(lambda i, row: row.astype("f4").astype("f8") if i == 9 else row),
            "float32",
            "unknown",
        ),
        (with_energies(lambda i, row: np.round(row, -1) * 0.0433641), "float32", "unknown"),
        (with_energies(lambda i, row: row, pa.large_list(pa.float32())), "float32", "unknown"),
        (with_energies(lambda i, row: None, pa.list_(pa.float64())), "unreadable", None),
    ],
    ids=["current", "one molecule", "cast", "one cast", "quantised in eV", "narrow type", "no values"],
)
def test_a_file_is_judged_by_its_values_whatever_its_name_and_format(clean, table, status, cause):
    for name, content in enumerate((parquet(table), arrow(table), arrow(table, pa.ipc.new_file))):
        put(clean.work / str(name), content)
    assert list(map(outline, scan_caches(clean.work).copies)) == [("file", status, None, cause, False)] * 3


def test_energies_in_list_views_are_judged_too(clean):
    put(clean.work / "views", arrow(with_energies(lambda i, row: row, pa.list_view(pa.float32()))))
    assert [copy.status for copy in scan_caches(clean.work).copies] == ["float32"]


def test_other_data_is_left_out(clean):
    stale = energies(np.float32)
    others = {
        "other-molecules.parquet": parquet(stale.set_column(0, "mol_type", pa.array(["water"] * 10))),
        "nameless.arrow": arrow(stale.select(["energies"])),
        "scalars.parquet": parquet(pa.table({"mol_type": ["rmd17_uracil"], "energies": [1.5]})),
        "traj_energies/frames.parquet": release()[FRAMES[0]],
        "traj_energies/notes.txt": b"rmd17_aspirin energies",
        "._attributes.parquet": b"\x00\x05\x16\x07",
        "traj_energies/._train-00000-of-00001.parquet": b"\x00\x05\x16\x07",
        "traj_energies/receptors": b"PAR1 is a receptor of thrombin.",
        "arrows.txt": b"ARROW1 points up.",
        "weights": b"\xff" * 500,
    }
    for name, content in others.items():
        put(clean.work / name, content)
    report = scan_caches([clean.work])
    assert report.files == len(others)
    assert report.copies == ()
    assert report.unexamined == ()


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", STALE[:-9], STALE[:200] + bytes(900) + STALE[1100:]],
    ids=["empty", "html", "cut", "zeroed"],
)
def test_a_damaged_blob_is_unreadable_not_absent(clean, content):
    download().write_bytes(content)
    assert outline(only_copy()) == ("hub-blob", "unreadable", OLD, None, False)
    assert scan_caches().exit_code == 2


def test_a_blob_whose_footer_no_longer_names_its_columns_is_not_taken_for_other_data(clean):
    length = int.from_bytes(STALE[-8:-4], "little")
    blob = download().resolve()
    blob.write_bytes(STALE[: -8 - length] + bytes(length) + STALE[-8:])
    assert [gap.path for gap in scan_caches().unexamined] == [blob]


def test_a_map_result_of_another_shape_is_found_in_the_default_caches_and_left(clean):
    table = pa.table({"target": np.random.default_rng(0).normal(-406_274, 6, 50).astype("f4")})
    put(clean.datasets / "EscheWang___3dcs/traj_energies/0.0.0" / NEW / "cache-01.arrow", arrow(table))
    assert outline(only_copy()) == ("file", "float32", None, "unknown", False)


def test_links_of_every_kind_and_odd_files_do_not_stop_the_scan(clean):
    tree = clean.work / "tree"
    odd = put(tree / os.fsdecode(b"caf\xe9") / "x", STALE)
    elsewhere = put(clean.home / "disk" / "y", CURRENT)
    put(clean.work / "outside", STALE)
    targets = {
        "broken": "gone",
        "a": "b",
        "b": "a",
        "here": ".",
        "up": "..",
        "disk": elsewhere.parent,
        "x": odd,
    }
    for name, target in targets.items():
        (tree / name).symlink_to(target)
    (elsewhere.parent / "back").symlink_to(tree)
    os.mkfifo(tree / "pipe.parquet")
    report = scan_caches([tree, tree / "here"])
    assert [(copy.path, copy.links, copy.status) for copy in report.copies] == [
        (elsewhere, (), "float64"),
        (odd, (tree / "x",), "float32"),
    ]
    assert [gap.path for gap in report.unexamined] == [tree / "up"]


def test_what_is_out_of_reach_is_listed(clean, monkeypatch):
    locked = [put(clean.work / "folder/x", STALE).parent, put(clean.work / "secret", STALE)]
    private_lock = put(clean.work / "download.lock", b"")

    def guarded(function):  # Modes do not stop root.
        def call(path, *args, **options):
            if str(path) in map(str, [*locked, private_lock]):
                raise PermissionError(13, "Permission denied", str(path))
            return function(path, *args, **options)

        return call

    monkeypatch.setattr(os, "scandir", guarded(os.scandir))
    monkeypatch.setattr(os, "open", guarded(os.open))
    monkeypatch.setattr(type(private_lock), "open", guarded(type(private_lock).open))
    report = scan_caches([clean.work])
    assert [gap.path for gap in report.unexamined] == locked
    assert report.exit_code == 2
    with pytest.raises(CannotRun, match=r"cannot scan .*folder.*Permission denied"):
        scan_caches([locked[0]])


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/datasets"),
        ({"HF_HOME": "$HOME/x", "XDG_CACHE_HOME": "~/y"}, "x/hub"),
        ({"HUGGINGFACE_HUB_CACHE": "~/x", "HF_HUB_CACHE": ""}, "x"),
        ({"HF_HUB_CACHE": "~/x", "HUGGINGFACE_HUB_CACHE": "~/y"}, "x"),
        ({"HF_DATASETS_CACHE": "~/x"}, "x"),
        ({"HF_DATASETS_DOWNLOADED_DATASETS_PATH": "~/x"}, "x"),
        ({"HF_DATASETS_EXTRACTED_DATASETS_PATH": "~/x"}, "x"),
        ({"HF_XET_CACHE": "~/x"}, "x"),
    ],
)
def test_the_variables_choose_the_caches(clean, monkeypatch, variables, folder):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    put(clean.home / "y/huggingface/hub/overruled", STALE)
    path = put(clean.home / folder / "file", STALE)
    assert only_copy().path == path


def test_damaged_side_files_cost_only_the_revision(used):
    for path in [*used.home.rglob("*.json"), *used.home.rglob("refs/main"), *used.home.rglob("*.metadata")]:
        path.write_bytes(b"[\xff")
    shutil.rmtree(used.hub / "datasets--EscheWang--3dcs-traj-energies" / "refs")
    assert len(scan_caches([used.home]).float32) == 10
