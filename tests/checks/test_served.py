"""What `load_dataset` would serve, and what lies in a release beside its known configs."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
import schemas
from schemas.sources import locate
from schemas.sources.files import hash_file
from tests.helpers import CONFIGS, found, waiver_file

ROTATION = [f"rotation/train-0000{number}-of-00003.parquet" for number in range(3)]
PATTERN = "path: rotation/train-*"
FLOAT32 = "[{name: mol_type, dtype: string}, {name: n_frames, dtype: int64}, {name: energies, list: float32}]"


@pytest.fixture
def folder(sample, tmp_path):
    return shutil.copytree(sample.folder, tmp_path / "release", ignore=shutil.ignore_patterns("*.np?"))


def edit(folder, *pairs):
    text = (folder / "README.md").read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    (folder / "README.md").write_text(text)


def listing(*numbers):
    return f"path: [{', '.join(ROTATION[number] for number in numbers)}]"


def metadata(folder, **options):
    return checks.audit(folder, only=["files.metadata"], jobs=1, **options)["files.metadata"]


def add_config(folder, name, table):
    (folder / name).mkdir()
    pq.write_table(table, folder / name / "train-00000-of-00001.parquet")
    edit(folder, "dataset_info:", f"- {{config_name: {name}, data_files: {name}/train-*}}\ndataset_info:")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ((PATTERN, listing(2, 0, 1)), f"another row order: it reads {ROTATION[2]} before {ROTATION[0]}"),
        ((PATTERN, listing(0, 1, 1, 2)), f"reads {ROTATION[1]} 2 times"),
        ((PATTERN, "path: [rotation/train-*, rotation/gone.parquet]"), "there is no such file"),
        (("traj_frames/train-*", "traj_*/train-*"), "also reads traj_energies/train-00000"),
        (
            ("energies/train-*", f"energies/train-*\n  features: {FLOAT32}", "dataset_info:", "was:"),
            "makes 'energies' list<float32>, but a file has it list<float64>",
        ),
        ((PATTERN, f"{PATTERN}\n  filters: [[shard, '<', 3]]"), "only part of the files"),
        ((PATTERN, f"{PATTERN}\n  columns: [key]"), "only part of the files"),
        ((PATTERN, "path: [rotation/train-*, ../other/*]"), "leads out of the repository"),
        (("configs:", "Configs:"), "`configs` must be in lower case"),
        (("---", "# Title\n---"), "the YAML must open the README"),
        ((f"split: train\n    {PATTERN}", PATTERN), "needs `split` and `path`"),
        (
            (PATTERN, f"{PATTERN}\n  default: true", "frames/train-*", "frames/train-*\n  default: true"),
            "several default configs: rotation, traj_frames",
        ),
        (("configs:", "configs:\n- {config_name: first, data_files: none/*}"), "format of all configs"),
    ],
)
def test_what_would_be_served_differently_fails_with_its_cause(folder, pairs, message):
    edit(folder, *pairs)
    errors = [finding for finding in metadata(folder).findings if finding.level == "error"]
    assert {finding.code for finding in errors} == {"served-differently"}
    assert message in errors[0].message


@pytest.mark.parametrize("new", [listing(0, 1, 2), "path: rotation/**", f"{PATTERN}\n  default: true"])
def test_other_ways_to_say_the_same_pass(folder, new):
    edit(folder, PATTERN, new)
    assert metadata(folder).status == "passed"
    assert schemas.open_release(folder).table("rotation", ["key"]).num_rows == 48


def test_a_setting_that_is_not_modelled_is_no_pass_until_it_is_waived(folder, tmp_path):
    edit(folder, PATTERN, f"{PATTERN}\n  on_bad_files: skip")
    assert found(metadata(folder)) == [("not-modelled", None)]
    assert not metadata(folder).is_complete
    waivers = waiver_file(tmp_path, ("files.metadata", "not-modelled", "rotation"))
    assert metadata(folder, waivers=waivers).is_complete


@pytest.mark.parametrize("name", [".huggingface.yaml", "dataset_infos.json"])
def test_a_file_that_overrides_the_readme_is_no_pass(folder, name):
    (folder / name).write_text("{}")
    assert not metadata(folder).is_complete


def test_the_loaders_refuse_another_order_than_that_of_load_dataset(folder):
    edit(folder, PATTERN, listing(2, 0, 1))
    release = schemas.open_release(folder)
    with pytest.raises(schemas.InvalidData, match="another row order") as caught:
        release.flat_index("rotation")
    assert caught.value.check == "files.metadata"
    assert caught.value.code == "served-differently"
    assert release.table("rotation", ["key"], allow=["files.metadata"]).num_rows == 48
    assert release.table("chirality", ["key"]).num_rows == 32


def test_numbers_without_padding_are_sorted_as_text_by_load_dataset(draft, tmp_path):
    table = draft.table("chirality")
    pq.write_table(table[:10], tmp_path / "part-2.parquet")
    pq.write_table(table[10:], tmp_path / "part-10.parquet")
    assert found(metadata(tmp_path)) == [("served-differently", None)]
    with pytest.raises(schemas.InvalidData, match="another row order"):
        schemas.open_release(tmp_path).table("chirality")


def test_a_config_that_no_check_knows_blocks_a_gate_until_it_is_waived(folder, sample, tmp_path):
    add_config(folder, "docking", pa.table({"name": ["a"], "mol_blocks": [["garbage"]]}))
    options = {"card": sample.card, "rmd17": sample.rmd17, "skip": ["files.mirror"], "jobs": 1}
    report = checks.gate(folder, **options)
    (finding,) = report["files.complete"].findings
    assert report.verdict == "incomplete"
    assert report.exit_code == 2
    assert finding.code == "unknown-file"
    assert finding.key == "docking"
    waivers = waiver_file(
        tmp_path,
        ("files.complete", "unknown-file", "docking"),
        ("files.metadata", "unknown-config", "docking"),
    )
    assert checks.gate(folder, waivers=waivers, **options).verdict == "pass"


@pytest.mark.parametrize("name", ["chirality_hard", "default", "chirality/hard"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_sibling_with_the_same_columns_is_kept_apart(folder, draft, name, is_declared):
    readme = (folder / "README.md").read_text()
    add_config(folder, name, draft.table("chirality")[:5])
    edit(folder, f"config_name: {name},", f"config_name: {name.replace('/', '_')},")
    if not is_declared:
        (folder / "README.md").write_text(readme)
    source = locate(folder).open(CONFIGS)
    assert source.configs["chirality"].rows == 32
    assert source.configs["chirality"].faults == ()
    assert [file.name.rpartition("/")[0] for file in source.unknown] + [*source.passed_over] == [name]
    assert schemas.open_release(folder).table("chirality", ["key"]).num_rows == 32


@pytest.mark.parametrize("configs", [CONFIGS, ["chirality", "rotation"]])
def test_digests_that_pin_nothing_leave_the_checksum_incomplete(bench, draft, sample, configs):
    pinned = ["rotation"] if len(configs) == 2 else CONFIGS
    digests = {c: {path.name: hash_file(path) for path in (sample.folder / c).iterdir()} for c in pinned}
    draft.card = replace(draft.card, sha256=digests)
    written = bench.write(draft)
    for path in list((written.folder / "rotation").iterdir()):
        table = pq.read_table(path)
        with pa.ipc.new_stream(path.with_suffix(".arrow"), table.schema) as writer:
            writer.write_table(table)
        path.unlink()
    report = checks.audit(written.folder, card=written.card, only=["files.checksum"], configs=configs, jobs=1)
    assert report.verdict == "incomplete"
    assert report["files.checksum"].unexamined == 3


def test_the_loaders_warn_where_the_order_of_load_dataset_is_not_known(folder):
    edit(folder, PATTERN, f"{PATTERN}\n  on_bad_files: skip")
    with pytest.warns(UserWarning, match="rotation: the YAML sets `on_bad_files`"):
        assert schemas.open_release(folder).table("rotation", ["key"]).num_rows == 48
