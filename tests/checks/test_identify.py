"""`identify`, `checks.require` and `files.content`: which revision a copy is."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import checks
from checks.pinning.card import card_text
from schemas import CannotRun, InvalidData
from schemas.sources.files import hash_file
from tests.builders.rewrites import REWRITES
from tests.faults import plant
from tests.helpers import CONFIGS, found, piped, run
from threedcs_common.parallel import Executor


@pytest.fixture(scope="module")
def pins(sample, tmp_path_factory):
    """The sample's card file and its manifest."""
    folder = tmp_path_factory.mktemp("pins")
    pins = SimpleNamespace(card=folder / "v2.toml", manifest=folder / "v2.json")
    pins.card.write_text(card_text(sample.folder, [], Executor(jobs=1)))
    options = {"rmd17": sample.rmd17, "skip": ["files.mirror"], "jobs": 1}
    checks.gate(sample.folder, card=pins.card, manifest=pins.manifest, **options)
    return pins


def rewritten(bench, draft, name, *configs):
    for config in configs:
        REWRITES[name](draft, config, np.random.default_rng(0))
    return bench.write(draft).folder


def outcomes(output):
    """The result for each config, where one file was named."""
    return {line.split()[0]: line.split(None, 2)[2] for line in output.splitlines()[:-1] if line[0] != " "}


def reverse_conformers(draft):
    for row in draft.rows["chirality"]:
        row["mol_blocks"].reverse()


def test_the_original_bytes_are_only_hashed(sample, pins, command, monkeypatch):
    monkeypatch.delattr("checks.engine.identity.config_digest")
    code, output, _ = command("identify", sample.folder, pins.card, pins.manifest)
    assert code == 0
    assert output.count("same bytes") == 8
    assert "float32" not in output
    assert output.endswith(f"is the revision of {pins.card} and of {pins.manifest}.\n")


@pytest.mark.parametrize("pin", ["card", "manifest"])
def test_a_faithful_copy_has_the_same_rows_and_a_scrambled_one_has_not(bench, draft, pins, command, pin):
    scrambled, pin = draft.copy(), getattr(pins, pin)
    code, output, _ = command("identify", rewritten(bench, draft, "save_to_disk", *CONFIGS), pin)
    assert code == 0
    assert outcomes(output) == dict.fromkeys(CONFIGS, "same rows")
    reverse_conformers(scrambled)
    code, output, _ = command("identify", rewritten(bench, scrambled, "save_to_disk", "chirality"), pin)
    expected = dict.fromkeys(CONFIGS, "same bytes") | {
        "chirality": "other rows: its values or their order differ"
    }
    assert code == 1
    assert outcomes(output) == expected


def test_an_old_copy_is_told_from_the_new_revision(bench, draft, pins, command, tmp_path):
    plant(draft, "float32-energies")
    (tmp_path / "v1.toml").write_text(command("card", bench.write(draft).folder)[1])
    code, output, _ = command(
        "identify", rewritten(bench, draft, "polars", "traj_energies"), pins.card, "v1.toml"
    )
    assert code == 0
    assert output.count("energies are float32") == 1
    assert output.count("other rows") == 1
    assert output.endswith("is the revision of v1.toml.\n")


def test_every_config_must_match_the_same_file(bench, draft, pins, command, tmp_path):
    other = draft.copy()
    reverse_conformers(other)
    plant(other, "last-bit")
    (tmp_path / "other.toml").write_text(command("card", bench.write(other).folder)[1])
    reverse_conformers(draft)
    assert command("identify", bench.write(draft).folder, pins.card, "other.toml")[0] == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("missing-file", "is missing"), ("damaged-rotation", "cannot be read"), ("lfs-pointer", "git lfs pull")],
)
def test_a_copy_with_lost_rows_cannot_be_identified(bench, draft, pins, command, fault, cause):
    plant(draft, fault)
    folder = bench.write(draft).folder
    code, output, _ = command("identify", folder, pins.card, "--jobs=1")
    assert code == 2
    assert cause in output
    assert "UNKNOWN" in output
    with pytest.raises(InvalidData, match=f"cannot be shown to be .*{cause}"):
        checks.require(folder, pins.card)


def test_a_file_without_content_digests_decides_only_what_it_can(
    bench, draft, sample, pins, command, tmp_path
):
    manifest = json.loads(pins.manifest.read_text())
    del manifest["configs"]
    (tmp_path / "old").write_text(json.dumps(manifest), encoding="utf-8-sig")
    assert command("identify", sample.folder, "old")[0] == 0
    assert command("identify", rewritten(bench, draft, "polars", "rotation"), "old")[0] == 2
    assert command("identify", sample.folder, sample.card)[0] == 2
    code, output, _ = command("identify", sample.folder, "published")
    assert code == 1
    assert outcomes(output)["chirality"] == "other rows: it has 32 rows, not 14,903"


def test_data_that_no_file_pins_is_never_a_match(bench, draft, pins, command):
    folder = bench.write(draft).folder
    shutil.copytree(folder / "chirality", folder / "chirality_hard")
    code, output, _ = command("identify", folder, pins.card)
    assert code == 2
    assert outcomes(output)["chirality_hard"] == "cannot tell: no such config is pinned"
    checks.require(folder, pins.card, "chirality")


def test_the_order_that_load_dataset_serves_counts(bench, draft, pins, command):
    plant(draft, "readme-order")
    code, output, _ = command("identify", bench.write(draft).folder, pins.card)
    assert code == 1
    assert outcomes(output)["rotation"][:10] == "other rows"
    assert "in another order" in output


def test_a_release_that_is_served_out_of_order_matches_its_own_card_only(
    bench, draft, sample, command, tmp_path
):
    plant(draft, "readme-order")
    folder = bench.write(draft).folder
    (tmp_path / "own.toml").write_text(command("card", folder, "--config=rotation")[1])
    checks.require(folder, "own.toml", "rotation")
    with pytest.raises(InvalidData, match="their order differ"):
        checks.require(sample.folder, "own.toml", "rotation")
    statuses = [
        checks.audit(source, card="own.toml", only=["files.content"], jobs=1)["files.content"].errors
        for source in (folder, sample.folder)
    ]
    assert statuses == [0, 1]


def test_a_readme_that_casts_the_rows_leaves_a_copy_unidentified(bench, draft, pins, command):
    plant(draft, "readme-float32")
    code, output, _ = command("identify", bench.write(draft).folder, pins.card)
    assert code == 2
    assert outcomes(output)["traj_energies"][:11] == "cannot tell"
    assert "float32" in output


def test_one_file_never_makes_another_match(bench, draft, sample, pins, command, tmp_path):
    plant(draft, "last-bit")
    folder, (name,) = bench.write(draft).folder, draft.file_names("traj_energies")
    stale = pins.card.read_text().replace(hash_file(sample.folder / name), hash_file(folder / name))
    (tmp_path / "stale.toml").write_text(stale)
    assert command("identify", folder, pins.card, "stale.toml")[1].endswith(
        "is the revision of stale.toml.\n"
    )


def test_a_lone_config_may_be_any_of_its_kind_unless_a_folder_names_it(bench, draft, command, tmp_path):
    folder, (name,) = bench.write(draft).folder, draft.file_names("chirality")
    (folder / "README.md").unlink()
    hard = pq.read_table(folder / name).slice(0, 12)
    for target in (folder / "chirality_hard", tmp_path / "saved", tmp_path / "mixed/chirality"):
        target.mkdir(parents=True)
        pq.write_table(hard, target / "train-00000-of-00001.parquet")
    (tmp_path / "both.toml").write_text(command("card", folder)[1])
    assert [command("identify", source, "both.toml")[0] for source in ("saved", "mixed")] == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "files": {"a": []}}', "not a manifest"),
        ('{"format": 2}', "reads format 1"),
        ('{"format": 1,', "cannot read the manifest"),
        ("rows = ", "card file"),
    ],
)
def test_a_file_that_is_no_pin_is_named(sample, command, tmp_path, text, cause):
    (tmp_path / "pin").write_text(text)
    code, _, errors = command("identify", sample.folder, "pin")
    assert code == 2
    assert cause in errors


def test_the_audit_tells_a_faithful_copy_from_a_scrambled_one(bench, draft, pins):
    def audit(folder):
        return checks.audit(folder, card=pins.card, configs=["chirality"], only=["files.*"], jobs=1)

    saved = audit(rewritten(bench, draft.copy(), "save_to_disk", "chirality"))
    assert saved.verdict == "pass"
    assert saved["files.content"].status == "passed"
    by_pandas = audit(rewritten(bench, draft.copy(), "pandas", "chirality"))
    assert "the rows are the same" in by_pandas["files.checksum"].findings[0].message
    assert by_pandas["files.content"].status == "passed"

    reverse_conformers(draft)
    scrambled = audit(rewritten(bench, draft, "save_to_disk", "chirality"))
    assert scrambled.verdict == "fail"
    assert found(scrambled["files.content"]) == [("rows-differ", None)]
    assert "files.content" in str(scrambled)
    assert str(scrambled).splitlines()[-1].startswith("FAIL")


def test_matching_bytes_spare_the_audit_a_second_reading(sample, pins, monkeypatch):
    monkeypatch.delattr("checks.engine.identity.config_digest")
    monkeypatch.delattr("schemas.digests.Digests.records")
    report = checks.audit(sample.folder, card=pins.card, only=["files.c*"], jobs=1)
    assert report["files.content"].status == "passed"
    assert report["files.content"].examined == 4


@pytest.fixture(scope="module")
def loaded(sample, tmp_path_factory):
    """Every config as `load_dataset` serves it."""
    import datasets

    datasets.disable_progress_bars()
    cache = str(tmp_path_factory.mktemp("datasets"))
    return {name: datasets.load_dataset(str(sample.folder), name, cache_dir=cache) for name in CONFIGS}


@pytest.mark.parametrize("config", CONFIGS)
def test_require_accepts_the_rows_in_every_form(sample, loaded, pins, tmp_path, config):
    import datasets

    data = loaded[config]["train"]
    data.save_to_disk(tmp_path / "saved")
    order = np.random.default_rng(0).permutation(len(data))
    forms = [
        data,
        loaded[config],
        datasets.load_from_disk(tmp_path / "saved"),
        data.with_format("numpy", columns=data.column_names[:1]),
        data.with_format("pandas"),
        data.select(order).select(np.argsort(order)),
        pq.read_table(sample.folder / config),
        tmp_path / "saved",
    ]
    for form in forms:
        assert checks.require(form, pins.card) is None
        assert checks.require(form, pins.manifest, config.upper()) is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.shuffle(seed=0), "its values or their order differ"),
        (lambda data: data.select(range(9)), "it has 9 rows, not 10"),
        (lambda data: data.select([]), "no rows"),
        (lambda data: data.add_column("fold", [0] * 10), "further columns fold"),
        (lambda data: data.remove_columns("n_frames"), "no config has only the columns mol_type, energies"),
        (lambda data: data.with_format("numpy").map(lambda row: row).with_format(None), "float32 casts"),
        (lambda data: data.with_format("numpy"), "serves energies as float32"),
        (lambda data: data.to_iterable_dataset().with_format("numpy"), "serves energies as float32"),
        (lambda data: data.with_transform(lambda batch: batch), "call `require` before"),
    ],
)
def test_require_refuses_other_rows_and_says_why(loaded, pins, change, cause):
    with pytest.raises(InvalidData, match=cause) as caught:
        checks.require(change(loaded["traj_energies"]["train"]), pins.card)
    assert len(str(caught.value).replace(str(pins.card), "")) < 220


def test_the_format_that_require_suggests_is_accepted(loaded, pins):
    data = loaded["traj_energies"]["train"].with_format("numpy", dtype="float64")
    assert checks.require(data, pins.card) is None
    assert data[0]["energies"].dtype == np.float64


def test_pinned_float32_energies_are_never_accepted_in_silence(bench, draft, command, tmp_path):
    plant(draft, "float32-energies")
    folder = bench.write(draft).folder / "traj_energies"
    code, text, errors = command("card", folder)
    assert code == 0
    assert "float32" in errors
    assert "\n# The energies of traj_energies are float32" in text
    (tmp_path / "v1.toml").write_text(text)
    for data in (folder, pq.read_table(folder)):
        with pytest.raises(InvalidData, match="is the pinned revision, but") as caught:
            checks.require(data, "v1.toml")
        assert checks.require(data, "v1.toml", allow=[caught.value.check]) is None
    assert caught.value.check == "traj_energies.float64"
    assert command("identify", folder, "published")[0] == 1


def test_a_pin_may_come_through_a_pipe(sample, pins, command):
    for pin in (pins.card, pins.manifest):
        with piped(pin.read_text()) as path:
            assert command("identify", sample.folder / "chirality", path)[0] == 0


def test_require_never_passes_for_want_of_a_digest(sample, loaded, pins, tmp_path):
    with pytest.raises(CannotRun, match="has no digests"):
        checks.require(sample.folder, sample.card)
    with pytest.raises(CannotRun, match="not DataFrame"):
        checks.require(loaded["chirality"]["train"].to_pandas(), pins.card)
    with pytest.raises(InvalidData, match="rotation is not"):
        checks.require(loaded["chirality"], pins.card, "rotation")
    (tmp_path / "one.toml").write_text(card_text(sample.folder, ["chirality"], Executor(jobs=1)))
    for data in (sample.folder, loaded["rotation"]):
        with pytest.raises(InvalidData, match="no digest is given for rotation"):
            checks.require(data, tmp_path / "one.toml")


def test_require_does_not_import_datasets(sample, pins, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, checks, pyarrow.parquet as pq\n"
        "checks.require(pq.read_table(sys.argv[1]), sys.argv[2])\n"
        "sys.exit('datasets' in sys.modules)"
    )
    done = run(sample.folder / "chirality", pins.card, module="script", cwd=tmp_path)
    assert done.returncode == 0
    assert done.stderr == ""


@pytest.mark.parametrize("spoil", ["second download", "saved as numpy", "shard not listed"])
def test_a_folder_that_serves_other_values_matches_no_pin(sample, tmp_path, spoil):
    import datasets

    (path,) = (sample.folder / "traj_energies").iterdir()
    folder, dataset = tmp_path / "traj_energies", datasets.Dataset(pq.read_table(path))
    (tmp_path / "pin.toml").write_text(card_text(sample.folder, ["traj_energies"], Executor(1)))
    if spoil == "second download":
        shutil.copytree(path.parent, folder)
        checks.require(folder, tmp_path / "pin.toml")
        shutil.copy(path, folder / f"{path.name}.1")
    else:
        dataset.with_format("numpy" if "numpy" in spoil else None).save_to_disk(folder, num_shards=2)
    if spoil == "shard not listed":
        checks.require(folder, tmp_path / "pin.toml")
        state = json.loads((folder / "state.json").read_text())
        (folder / "state.json").write_text(json.dumps(state | {"_data_files": state["_data_files"][:1]}))
    with pytest.raises(InvalidData, match=r"also reads|load_from_disk"):
        checks.require(folder, tmp_path / "pin.toml")
