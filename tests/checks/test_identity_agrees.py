"""`identify`, `require` and the audit agree, and match only where `datasets` serves the pinned rows."""

import shutil
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from checks.pinning.card import card_text
from schemas import CannotRun, InvalidData
from schemas.card import load_card
from tests.builders.trials import draft_of
from threedcs_common.parallel import Executor

CONFIG = "traj_energies"
FLOAT32 = pa.list_(pa.float32())


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    """A release of the energies in three files, with its card file and its rows."""
    draft, folder = draft_of(CONFIG), tmp_path_factory.mktemp("pinned")
    del draft.rows["traj_frames"]
    draft.reference, draft.files[CONFIG] = {}, 3
    draft.write(folder / "release")
    (folder / "card.toml").write_text(card_text(folder / "release", [], Executor(jobs=1)))
    return folder / "release", folder / "card.toml", draft.table(CONFIG)


def some_file(folder, rng):
    return rng.choice(sorted(folder.rglob("*.parquet")))


def in_readme(old, new):
    def edit(folder, _):
        with suppress(FileNotFoundError):
            (folder / "README.md").write_text((folder / "README.md").read_text().replace(old, new))

    return edit


def nest(folder, _):
    for number, path in enumerate(sorted(folder.rglob("*.parquet"))):
        (target := folder / CONFIG / f"part{number}").mkdir(exist_ok=True)
        path.rename(target / "data.parquet")
    in_readme("train-*", "*/data.parquet")(folder, None)


def rewrite(folder, rng):
    path = some_file(folder, rng)
    pq.write_table(pq.read_table(path), path, compression="gzip")


def cast(folder, rng):
    table = pq.read_table(path := some_file(folder, rng))
    energies = table["energies"].cast(FLOAT32).cast(pa.list_(pa.float64()))
    pq.write_table(table.set_column(2, "energies", energies), path)


def beside(name):
    return lambda folder, rng: shutil.copy(
        path := some_file(folder, rng), path.with_name(name.format(path.stem))
    )


def renamed(name):
    return lambda folder, rng: (path := some_file(folder, rng)).rename(path.with_name(name))


EDITS = {
    "written again": rewrite,
    "cast": cast,
    "doubled": beside("{} (1).parquet"),
    "stale": beside("train-00000-of-00001.parquet"),
    "stray": beside("more.parquet"),
    "renamed": renamed("train-last.parquet"),
    "other split": renamed("test-00000-of-00001.parquet"),
    "nested": nest,
    "missing": lambda folder, rng: some_file(folder, rng).unlink(),
    "no README": lambda folder, _: (folder / "README.md").unlink(missing_ok=True),
    "README casts": in_readme("list: float64", "list: float32"),
    "README doubles": in_readme(f"path: {CONFIG}/train-*", f"path: [{CONFIG}/train-*, {CONFIG}/*.parquet]"),
    "README narrows": in_readme("train-*", "train-0000[01]*"),
    "README filters": in_readme("  data_files:", "  filters: [[n_frames, '>', 200]]\n  data_files:"),
    "README is broken": in_readme("license: cc", "license: [cc"),
    "other licence": in_readme("cc-by-sa-4.0", "mit"),
    "side file": lambda folder, _: (folder / "dataset_infos.json").write_text("{}"),
}


def served_rows(folder, cache):
    import datasets

    datasets.disable_progress_bars()
    name = CONFIG if (folder / "README.md").exists() else None
    try:
        return datasets.load_dataset(str(folder), name, split="train", cache_dir=str(cache)).data.to_pylist()
    except Exception:  # noqa: BLE001
        return None


def answers(command, folder, card):
    """The exit code of `identify`, whether `require` returns, and whether the audit's `files.*` pass."""
    is_required = False
    with suppress(InvalidData, CannotRun):
        is_required = checks.require(folder, card) is None
    audited = command("audit", folder, "--card", card, "--only=files.*", "--skip=files.checksum", "--jobs=1")
    return command("identify", folder, card, "--jobs=1")[0], is_required, audited[0] == 0


def edits_of(seed):
    rng = np.random.default_rng(seed)
    return (
        [list(EDITS)[seed]]
        if seed < len(EDITS)
        else [str(one) for one in rng.choice(list(EDITS), 2, replace=False)]
    )


@pytest.mark.parametrize("seed", range(len(EDITS) + 4))
def test_they_agree_with_each_other_and_with_datasets(pinned, command, tmp_path, seed):
    release, card, table = pinned
    folder, rng = shutil.copytree(release, tmp_path / "copy"), np.random.default_rng(seed)
    for name in edits_of(seed):
        EDITS[name](folder, rng)
    code, is_required, is_audited = answers(command, folder, card)
    assert (code == 0) == is_required, edits_of(seed)
    assert code in (0, 1, 2), edits_of(seed)
    assert is_required == is_audited, edits_of(seed)
    if is_required:
        assert served_rows(folder, tmp_path / "cache") == table.to_pylist(), edits_of(seed)
    if any(set(edits_of(seed)) <= {"written again", "other licence", one} for one in ("nested", "no README")):
        assert is_required


@pytest.mark.parametrize(
    ("edits", "code", "cause"),
    [
        (["no README", "doubled"], 1, "has the same number"),
        (["README casts", "side file"], 2, "float32"),
        (["README doubles"], 2, "2 times"),
    ],
)
def test_the_cause_of_a_mismatch_is_named(pinned, command, tmp_path, edits, code, cause):
    folder = shutil.copytree(pinned[0], tmp_path / "copy")
    for name in edits:
        EDITS[name](folder, np.random.default_rng(0))
    found, output, _ = command("identify", folder, pinned[1])
    assert found == code
    assert cause in output


def test_stale_shards_of_save_to_disk_are_not_taken_for_the_rows(pinned, command, tmp_path):
    import datasets

    _, card, table = pinned
    datasets.Dataset(table).save_to_disk(tmp_path / "saved", num_shards=2)
    assert answers(command, tmp_path / "saved", card) == (0, True, True)
    narrow = table.set_column(2, "energies", table["energies"].cast(FLOAT32))
    datasets.Dataset(narrow).save_to_disk(tmp_path / "saved")
    assert answers(command, tmp_path / "saved", card) == (1, False, False)
    assert "float32 casts" in command("identify", "saved", card)[1]


def test_files_of_one_name_in_several_folders_are_pinned_apart(pinned, command, tmp_path):
    folder = shutil.copytree(pinned[0], tmp_path / "copy")
    nest(folder, None)
    (own := tmp_path / "own.toml").write_text(command("card", folder)[1])
    assert list(load_card(own).sha256[CONFIG]) == [f"part{number}/data.parquet" for number in range(3)]
    assert checks.audit(folder, card=own, only=["files.*"]).exit_code == 0
    # Earlier versions wrote only the last file's digest, under its bare name.
    lines = [
        line.replace("part2/", "")
        for line in own.read_text().splitlines()
        if not line.startswith(('"part0', '"part1'))
    ]
    (tmp_path / "old.toml").write_text("\n".join(lines))
    for card in ("own.toml", "old.toml"):
        assert [command("identify", one, card)[0] for one in (folder, folder / CONFIG / "part2")] == [0, 1]
