import pickle

import numpy as np
import pandera.errors
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import schemas
from schemas import CannotRun, InvalidData, open_release
from schemas.kinds import KINDS
from tests.builders.rewrites import REWRITES
from tests.faults import plant
from tests.helpers import CONFIGS, run


def everything(folder, config, **options):
    return open_release(folder).table(config, KINDS[config].model.types(), **options)


@pytest.mark.parametrize("config", CONFIGS)
def test_tables_and_batches_are_the_rows_in_the_cards_types(sample, draft, config):
    release = open_release(sample.folder)
    assert release.table(config, KINDS[config].model.types()).equals(draft.table(config))
    assert pa.Table.from_batches(release.batches(config, KINDS[config].model.types())).equals(
        draft.table(config)
    )
    assert not any(name.startswith("mol_block") for name in release.table(config).schema.names)


def test_flat_index_follows_the_running_sum_not_the_shard_offsets(sample, draft):
    expected = [(row["key"], index) for row in draft.rows["rotation"] for index in range(row["n_conformers"])]
    index = open_release(sample.folder).flat_index("rotation")
    assert list(zip(index["key"].to_pylist(), index["conformer"].to_pylist(), strict=True)) == expected


def test_energies_are_bitwise(sample, draft):
    energies = open_release(sample.folder).energies()
    assert {name: values.tobytes() for name, values in energies.items()} == {
        name: arrays["energies"].tobytes() for name, arrays in draft.reference.items()
    }


def test_no_molblock_is_read_unless_asked(bench, draft):
    folder = bench.write(draft).folder
    path = folder / draft.file_names("chirality")[0]
    with path.open("r+b") as stream:
        stream.seek(pq.read_metadata(path).row_group(0).column(5).data_page_offset)
        stream.write(b"\xff" * 12)
    assert len(open_release(folder).table("chirality")) == len(draft.rows["chirality"])
    with pytest.raises(InvalidData, match="cannot be decoded"):
        everything(folder, "chirality")


@pytest.mark.parametrize(
    ("fault", "config"),
    [
        ("wrong-offset-chirality", "chirality"),
        ("malformed-key", "chirality"),
        ("null-chirality", "chirality"),
        ("missing-column-rotation", "rotation"),
        ("duplicate-key-rotation", "rotation"),
        ("global-offsets", "rotation"),
        ("lost-torsion", "rotation"),
        ("nan-rotation", "rotation"),
        ("missing-file", "rotation"),
        ("swapped-frames", "traj_frames"),
        ("float32-energies", "traj_energies"),
    ],
)
def test_a_breach_names_its_rule_and_row_unless_allowed(bench, draft, fault, config):
    planted = plant(draft, fault)
    folder = bench.write(draft).folder
    with pytest.raises(InvalidData) as raised:
        everything(folder, config)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.check == planted.check
    assert error.row == planted.row
    assert error.config == config
    assert planted.check in str(error)
    assert planted.row is None or f"row {planted.row}" in str(error)
    assert len(everything(folder, config, allow=[planted.check]))


def test_totals_are_not_enforced(bench, draft):
    plant(draft, "dropped-row-chirality")
    assert len(everything(bench.write(draft).folder, "chirality")) == len(draft.rows["chirality"])


@pytest.mark.parametrize("rewrite", ["polars", "large and dictionary types", "save_to_disk"])
def test_other_encodings_load_as_the_cards_types(bench, draft, rewrite):
    expected = draft.table("rotation")
    REWRITES[rewrite](draft, "rotation", np.random.default_rng(0))
    assert everything(bench.write(draft).folder, "rotation").equals(expected)


def test_other_widths_load_only_if_no_value_is_lost(tmp_path, draft):
    rows = [row | {"offset": float(row["offset"]), "extra": 1} for row in draft.rows["rotation"]]
    path = tmp_path / "widened.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    assert everything(path, "rotation").equals(draft.table("rotation"))
    for column, value in (("offset", 0.5), ("torsion_deg", [0.1] * rows[4]["n_conformers"])):
        pq.write_table(pa.Table.from_pylist([*rows[:4], rows[4] | {column: value}, *rows[5:]]), path)
        with pytest.raises(InvalidData, match=f"row 4 .*{column}"):
            everything(path, "rotation")


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda release: release.table("chiralty"), "did you mean 'chirality'"),
        (lambda release: release.table("rotation", ["torsion"]), "did you mean 'torsion_deg'"),
        (
            lambda release: release.table("rotation", allow=["rotation.offset"]),
            "did you mean 'rotation.offsets'",
        ),
        (lambda release: release.flat_index("traj_frames"), "no flat order"),
    ],
)
def test_mistakes_are_refused_with_a_hint(sample, call, hint):
    with pytest.raises(CannotRun, match=hint):
        call(open_release(sample.folder))


@pytest.mark.parametrize("config", CONFIGS)
def test_the_public_schema_validates_a_table(draft, config):
    schema = schemas.schema_for(config)
    assert schema.validate(draft.table(config)).schema == KINDS[config].model.arrow_schema()
    with pytest.raises(pandera.errors.SchemaErrors):
        schema.validate(pa.concat_tables([draft.table(config)] * 2), lazy=True)


def test_no_variable_turns_validation_off(bench, draft):
    env = {"PANDERA_VALIDATION_ENABLED": "False", "PANDERA_VALIDATION_DEPTH": "SCHEMA_ONLY"}
    row = plant(draft, "wrong-offset-chirality").row
    folder = bench.write(draft).folder
    done = run("audit", folder, "--only", "chirality.offsets", env=env)
    assert done.returncode == 1
    assert f"chirality row {row} " in done.stdout
