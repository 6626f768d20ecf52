import hashlib
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from schemas import CannotRun
from schemas.loading import groups, parts
from schemas.loading.groups import array_bytes
from schemas.loading.rows import Span
from schemas.sources import is_hub_id, locate
from tests.helpers import CONFIGS, failed, found, small_parts

COMMIT = "a" * 40


def names(path):
    return {
        config: [file.name for file in files.files]
        for config, files in locate(path).open(CONFIGS).configs.items()
    }


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


@pytest.mark.parametrize(
    "name",
    [
        "data/train-00000-of-00001.parquet",
        "train-00000-of-00001-0a1b.parquet",
        "x/y/anything.parquet",
        "traj/energies/0.parquet",
    ],
)
def test_a_config_is_recognised_by_its_folder_or_its_columns(tmp_path, draft, name):
    root = tmp_path / "rotation"  # The source's own name must not mislead.
    save(draft.table("traj_energies"), root / name)
    save(draft.table("chirality"), root / ".cache" / "train.parquet")
    save(pa.table({"key": ["a"], "score": [1.0]}), root / "results" / "scores.parquet")
    assert names(root) == {"traj_energies": [name]}


def test_a_dataset_dict_with_a_second_split_is_incomplete_and_map_results_are_ignored(tmp_path, draft):
    import datasets

    train = datasets.Dataset(draft.table("chirality"))
    datasets.DatasetDict(train=train, test=train).save_to_disk(tmp_path)
    shutil.copy(tmp_path / "train/data-00000-of-00001.arrow", tmp_path / "train/cache-0123.arrow")
    assert names(tmp_path) == {"chirality": ["train/data-00000-of-00001.arrow"]}
    report = checks.audit(tmp_path, card="none")
    assert failed(report) == ["files.complete"]
    assert found(report["files.complete"]) == [("other-split", None)]


def test_two_copies_side_by_side_are_refused_and_a_deeper_one_is_named(tmp_path, draft):
    for folder in ("a/chirality", "b/chirality"):
        save(draft.table("chirality"), tmp_path / folder / "train.parquet")
    with pytest.raises(CannotRun, match="several copies of chirality; name one: a/chirality, b/chirality"):
        names(tmp_path)
    save(draft.table("chirality"), tmp_path / "chirality/train.parquet")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    result = checks.audit(tmp_path, only=["files.complete"])["files.complete"]
    assert [finding.file for finding in result.findings] == ["a/chirality", "b/chirality"]


def test_a_cache_snapshot_gives_its_commit_and_digests(tmp_path, sample):
    name = "traj_energies/train-00000-of-00001.parquet"
    content = (sample.folder / name).read_bytes()
    blob, snapshot = tmp_path / "blobs" / hashlib.sha256(content).hexdigest(), tmp_path / "snapshots" / COMMIT
    (snapshot / name).parent.mkdir(parents=True)
    blob.parent.mkdir()
    blob.write_bytes(content)
    (snapshot / name).symlink_to(blob)
    shutil.copy(sample.folder / "README.md", snapshot)
    report = checks.audit(snapshot, card=sample.card)
    assert report.commit == COMMIT
    assert report.verdict == "incomplete"
    assert report["files.checksum"].status == "passed"

    blob.write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    assert found(checks.audit(snapshot, card=sample.card)["files.checksum"]) == [("mismatch", None)]
    blob.unlink()
    with pytest.raises(CannotRun, match="only partly cached"):
        checks.audit(snapshot, card=sample.card)


def test_one_file_of_several_is_checked_as_far_as_it_can_be(bench, draft):
    draft.rows["rotation"][20]["offset"] += 1
    written = bench.write(draft)
    report = checks.audit(
        written.folder / draft.file_names("rotation")[1], card=written.card, configs=["rotation"]
    )
    assert failed(report) == ["rotation.offsets"]
    (finding,) = report["rotation.offsets"].findings
    assert finding.row is None
    assert finding.file_row == 4
    assert report["rotation.offsets"].unexamined == 1
    assert [report[name].status for name in ("files.complete", "rotation.counts")] == ["not_run", "not_run"]


@pytest.mark.parametrize("cut", [0, 3, 1000, -8])
def test_a_cut_arrow_stream_is_unreadable(tmp_path, draft, cut):
    path, table = tmp_path / "data.arrow", draft.table("rotation")
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 10)
    assert checks.audit(path, card="none", configs=["rotation"]).verdict == "pass"
    path.write_bytes(path.read_bytes()[:cut])
    assert failed(checks.audit(path, card="none")) == ["files.readable"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("owner/name", True),
        ("owner/name@refs/pr/3", True),
        ("data/typo", False),
        ("a/b/c", False),
        ("a/b.parquet", False),
    ],
)
def test_only_a_hub_id_leads_to_the_network(tmp_path, monkeypatch, source, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert is_hub_id(source) == expected


@pytest.mark.parametrize("row_group", [1, 5, 1000])
def test_parts_cover_every_row_once_even_within_one_row_group(bench, draft, monkeypatch, row_group):
    small_parts(monkeypatch.setattr, "chirality", 20_000)
    for module in (parts, groups):
        monkeypatch.setattr(module, "BATCH_BYTES", 9000)
    files = (
        locate(bench.write(draft, row_group_size=row_group).folder).open(["chirality"]).configs["chirality"]
    )
    planned = parts.plan_parts(files)
    batches = [rows for part in planned for rows in parts.read_span(part)]
    assert 2 < len(planned) < len(batches)
    places = [rows.place(index) for rows in batches for index in range(len(rows))]
    assert [(place.row, place.key) for place in places] == list(
        enumerate(row["key"] for row in draft.rows["chirality"])
    )


def test_repeats_behind_a_dictionary_are_decoded_in_small_batches(tmp_path, draft):
    rows = [draft.rows["rotation"][0] | {"mol_blocks": ["x" * 200_000] * 20}] * 200
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "small.parquet")
    (file,) = locate(tmp_path).open(CONFIGS).files
    assert max(len(batch) for batch in parts.read_span(Span(file, 0, file.rows))) == 4  # 16 MB


def test_rows_beyond_the_batch_limit_are_refused(sample, monkeypatch):
    monkeypatch.setattr("schemas.loading.groups.MAX_BATCH_BYTES", 1000)
    report = checks.audit(sample.folder, configs=["chirality"], card=sample.card, jobs=1)
    assert found(report["files.readable"]) == [("oversized", 0)]
    assert report["chirality.cip"].status == "not_run"


@pytest.mark.parametrize(
    ("values", "plain", "viewed"),
    [
        (["x" * 50, None, "short", "y" * 70], pa.string(), pa.string_view()),
        ([["x" * 50], None, ["a", "b" * 30], []], pa.list_(pa.string()), pa.list_view(pa.string_view())),
        (
            [{"a": "x" * 50}, {"a": "y" * 20}] * 2,
            pa.struct({"a": pa.string()}),
            pa.struct({"a": pa.string_view()}),
        ),
    ],
)
def test_a_slice_of_views_is_as_large_as_the_plain_values_it_shows(values, plain, viewed):
    ours, expected = (array_bytes(pa.array(values * 1000, kind).slice(1001, 400)) for kind in (viewed, plain))
    assert ours == pytest.approx(expected, rel=0.02)
