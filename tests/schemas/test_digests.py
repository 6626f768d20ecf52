"""Row and content digests."""

import datetime
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import schemas
from checks.pinning.card import card_text
from schemas.digests import Digests, content_digest
from tests.builders.rewrites import REWRITES
from tests.builders.trials import sound_draft
from tests.faults import FAULTS, plant
from tests.helpers import CONFIGS
from tests.oracles import digests as plain
from threedcs_common.parallel import Executor

AWKWARD = pa.record_batch(
    {
        "mol_blocks": [["a\r\nb", None, ""], None, [], ["a\r", "\nb"]],
        "key": ["é\r\n", "", None, "k"],
        "offset": [0, None, -3, 2**40],
        "small": pa.array([-128, 0, None, 5], pa.int8()),
        "extremes": [-(2**63), 2**63 - 1, 0, -1],
        "unsigned": pa.array([2**64 - 1, 0, None, 1], pa.uint64()),
        "flag": [True, False, None, True],
        "single": pa.array([0.1, -0.0, -float("nan"), None], pa.float32()),
        "nested": [[[1.5, None], None], [[]], None, [[float("inf")]]],
        "record": [[{"z": "x", "a": 1}, None], [{"z": None, "a": None}], [], None],
        "bytes": [b"\xff", b"", None, b"\0"],
        "day": [datetime.date(2026, 1, 2), None, None, None],
        "nothing": pa.nulls(4),
    }
)


def content_of(batch):
    return content_digest([Digests(batch).records])


@pytest.mark.parametrize("batch", [AWKWARD, AWKWARD[1:3], AWKWARD[3:], AWKWARD[:0], AWKWARD.select(["key"])])
def test_the_manuals_definition_gives_the_same_digests(batch):
    rows = batch.to_pylist()
    assert Digests(batch).rows.to_pylist() == list(map(plain.row_digest, rows))
    assert content_of(batch) == plain.content_digest(rows)


def test_the_definition_never_changes():
    assert content_of(AWKWARD) == "5a6353e54d7d962b952a91b8e2078822eb63bc9ef8df8f539f61b961b8fc00e8"


@pytest.mark.parametrize(
    "kind",
    [
        pa.large_list(pa.large_string()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
        pa.list_view(pa.string_view()),
        pa.list_(pa.string(), 2),
    ],
)
def test_arrows_encodings_make_no_difference(kind):
    rows = [["a", "b"], None, ["b", None]]
    assert content_of(pa.record_batch({"x": pa.array(rows, kind)})) == content_of(
        pa.record_batch({"x": rows})
    )


def test_text_that_moves_between_items_or_columns_is_other_content():
    rows = [{"a": ["xy", ""], "b": ""}, {"a": ["x", "y"], "b": ""}, {"a": ["x", ""], "b": "y"}]
    assert len(set(Digests(pa.RecordBatch.from_pylist(rows)).rows.to_pylist())) == 3


def only(config):
    draft = sound_draft().copy()
    draft.rows, draft.reference = {config: draft.rows[config]}, {}
    return draft


@pytest.mark.parametrize("config", ["rotation", "traj_energies"])
def test_every_harmless_rewrite_keeps_the_content_digest(bench, config):
    expected = plain.content_digest(only(config).table(config).to_pylist())
    for seed, (name, rewrite) in enumerate(REWRITES.items()):
        rewrite(draft := only(config), config, np.random.default_rng(seed))
        assert schemas.open_release(bench.write(draft).folder).content_digest(config) == expected, name


def test_every_planted_change_of_a_value_or_of_the_order_alters_it():
    def content(draft, config):
        return content_of(draft.table(config).combine_chunks().to_batches()[0])

    sound, changes = sound_draft(), 0
    before = {config: content(sound, config) for config in CONFIGS}
    for name, fault in FAULTS.items():
        plant(draft := sound.copy(), name, 1)
        if draft.rows[fault.config] != sound.rows[fault.config]:
            changes += 1
            assert content(draft, fault.config) != before[fault.config], name
    assert changes > 60


def test_a_config_with_a_missing_or_damaged_file_has_no_content_digest(bench):
    folder = bench.write(only("rotation")).folder
    first, second, _ = sorted((folder / "rotation").iterdir())
    start = pq.read_metadata(second).row_group(0).column(4).data_page_offset
    second.write_bytes(second.read_bytes()[:start] + bytes(64) + second.read_bytes()[start + 64 :])
    with pytest.raises(schemas.InvalidData, match="cannot be decoded"):
        schemas.open_release(folder).content_digest("rotation")
    first.unlink()
    with pytest.raises(schemas.InvalidData, match="missing"):
        schemas.open_release(folder).content_digest("rotation")


def test_the_loaders_and_card_agree_on_files_that_are_served_in_another_order(draft, tmp_path):
    (tmp_path / "rotation").mkdir()
    for number in range(12):
        pq.write_table(
            draft.table("rotation").slice(4 * number, 4), tmp_path / f"rotation/part-{number}.parquet"
        )
    card = tomllib.loads(card_text(tmp_path, [], Executor(jobs=1)))
    assert schemas.open_release(tmp_path).content_digest("rotation") == card["rotation"]["content"]
