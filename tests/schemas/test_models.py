import csv
import gc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandera.errors import SchemaErrors
from pandera.pyarrow import DataFrameModel, Field

import checks
import schemas
from schemas.keys import chirality_key, parse_chirality_key
from schemas.kinds import KINDS
from schemas.loading.rows import Rows
from schemas.precision import precision_of
from schemas.validation.algorithms import running_sum
from schemas.validation.columns import Columns
from schemas.validation.failures import rules_of
from schemas.validation.rule import FOLLOWS, rule
from tests.helpers import BUILT_IN, found, use_model
from tests.shared_data import shared

ENERGIES = -4e5 + np.random.default_rng(0).normal(0, 6, 1000)


def broken_rows(check, **columns):
    rows = Rows(pa.table(columns), KINDS[check.partition(".")[0]].model)
    failures = rows.failures([one for one in rules_of(rows.model) if rows.check_id(one) == check])
    return sorted((failed.row, failed.code) for failure in failures for failed in failure.rows())


def sums(stated, steps, follows=None):
    columns = {"stated": stated, "steps": steps} | ({FOLLOWS: follows} if follows else {})
    return running_sum(Columns(pa.table(columns)), "stated", "steps")


def test_the_models_are_pandera_models_and_every_rule_is_reported_by_a_check():
    for model in (schemas.Chirality, schemas.Rotation, schemas.TrajFrames, schemas.TrajEnergies):
        assert issubclass(model, DataFrameModel)
        assert schemas.schema_for(model.traits().name) is model.to_schema()
        assert len({one.claim for one in rules_of(model)}) == len(rules_of(model))
        for one in rules_of(model):
            check = BUILT_IN[f"{model.traits().name}.{one.name}"]
            assert check.index_step if one.across_rows else check.rows_step


def test_changing_a_bound_in_a_model_changes_the_verdict(sample, draft, monkeypatch):
    class Stricter(schemas.Rotation):
        n_conformers = Field(le=11)

    options = {"card": "none", "configs": ["rotation"], "jobs": 1}
    assert checks.audit(sample.folder, **options).verdict == "pass"
    use_model(monkeypatch, "rotation", Stricter)
    rows = [index for index, row in enumerate(draft.rows["rotation"]) if row["n_conformers"] > 11]
    report = checks.audit(sample.folder, **options)
    assert report.verdict == "fail"
    assert found(report["rotation.schema"]) == [("out-of-range", row) for row in rows]
    with pytest.raises(schemas.InvalidData, match=f"row {rows[0]} .*n_conformers is 12"):
        schemas.open_release(sample.folder).table("rotation")


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("torsion_deg", [999.0]),
        ("torsion_deg", [None]),
        ("torsion_deg", []),
        ("shard", 16),
        ("key", " "),
        ("offset", 5),
    ],
)
def test_a_failure_case_names_the_column_at_fault(draft, column, value):
    row = draft.rows["rotation"][0]
    row |= {"n_conformers": 1, "mol_blocks": row["mol_blocks"][:1], "torsion_deg": [0.0], column: value}
    with pytest.raises(SchemaErrors) as raised:
        schemas.Rotation.validate(draft.table("rotation").slice(0, 1), lazy=True)
    assert raised.value.failure_cases["column"].to_pylist() == [column]


def test_a_model_takes_any_encoding_but_no_other_width_or_column(draft):
    table = draft.table("rotation")
    encoded = table.set_column(0, "key", table["key"].dictionary_encode())
    encoded = encoded.set_column(4, "mol_blocks", table["mol_blocks"].cast(pa.large_list(pa.string_view())))
    assert schemas.schema_for("rotation").validate(encoded).equals(table)
    widened = table.set_column(5, "torsion_deg", table["torsion_deg"].cast(pa.list_(pa.float64())))
    for wrong in (widened, table.append_column("more", table["key"]), table.drop_columns("shard")):
        with pytest.raises(SchemaErrors):
            schemas.schema_for("rotation").validate(wrong, lazy=True)


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=30),
    st.lists(st.integers(-2, 2), min_size=30, max_size=30),
)
def test_the_first_wrong_offset_is_always_reported_and_a_right_one_never(steps, errors):
    errors = np.array(errors[: len(steps)])
    broken = sums(np.cumsum(steps) - steps + errors, steps).broken
    assert not broken[errors == 0].any()
    assert broken.any() == errors.any()
    assert broken.argmax() == (errors != 0).argmax()


def test_a_lost_row_is_one_fault_not_one_per_later_row():
    result = sums([0, 2, 9, 11, 13], [2] * 5)
    assert np.flatnonzero(result.broken).tolist() == [2]
    assert result.carried[2] == 2


def test_a_stray_value_after_a_shift_is_a_second_fault_and_no_more():
    assert np.flatnonzero(sums([0, 7, 9, 99, 13, 15], [2] * 6).broken).tolist() == [1, 3]


def test_after_a_gap_the_sum_resumes_and_that_row_is_unknown():
    result = sums([0, 2, 50, 52, 55], [2] * 5, follows=[True, True, False, True, True])
    assert np.flatnonzero(result.unknown).tolist() == [2]
    assert np.flatnonzero(result.broken).tolist() == [4]


@given(st.integers(1, 10**7), st.integers(0, 4), st.dictionaries(st.integers(0, 998), st.sampled_from("RS")))
def test_keys_round_trip(number, en_id, centres):
    parsed = parse_chirality_key(chirality_key(f"CHEMBL{number}", en_id, centres))
    assert parsed == (f"CHEMBL{number}", str(en_id), tuple(sorted(centres.items())))


@pytest.mark.parametrize(
    "key",
    [
        "CHEMBL1::en0_",
        "CHEMBL1::en0_A1:r",
        "CHEMBL1::en0_A1:R\n",
        "xCHEMBL1::en0_achiral",
        "CHEMBL1::en0_A٣:R",
    ],
)
def test_near_keys_are_refused(key):
    assert broken_rows("chirality.key", key=[key], mol_id=["CHEMBL1"], en_id=["0"]) == [(0, "malformed")]


def test_a_pair_is_unique_even_under_another_stereo_string():
    keys = ["CHEMBL1::en1_A1:R", "CHEMBL1::en2_A1:R", "CHEMBL1::en1_A1:S"]
    assert broken_rows("chirality.key", key=keys, mol_id=["CHEMBL1"] * 3, en_id=list("121")) == [
        (2, "duplicate-pair")
    ]


def test_all_real_keys_pass():
    with shared("real/3dcs/chirality_keys.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    keys = shared("real/3dcs/rotation_keys.txt").read_text().split()
    assert len(rows) == 333
    assert len(keys) == 65
    assert not broken_rows(
        "chirality.key", **{name: [row[name] for row in rows] for name in ("key", "mol_id", "en_id")}
    )
    assert not broken_rows("rotation.key", key=keys)


@pytest.mark.parametrize(
    ("energies", "reduced"),
    [
        (ENERGIES, False),
        (ENERGIES.astype("f4"), True),
        (np.concatenate([ENERGIES[:10].astype("f4"), ENERGIES[10:]]), False),
        (np.concatenate([ENERGIES[:11].astype("f4"), ENERGIES[11:]]), True),
        (np.concatenate([np.zeros(100), ENERGIES]), False),
        (np.tile(ENERGIES[:500], 2), False),
        (np.tile(ENERGIES[:499], 3)[:1000], True),
    ],
    ids=["float64", "float32", "1% exact", "1.1% exact", "zeros", "half distinct", "under half distinct"],
)
def test_precision_is_judged_by_values(energies, reduced):
    assert precision_of(energies).is_reduced == reduced


def test_a_rule_that_crashes_is_not_blamed_on_the_data():
    class Crashing(schemas.Rotation):
        @rule("own", "key", claim="", codes={"zero": ""})
        def divides(cls, rows, column):
            return 1 / 0

    with pytest.raises(RuntimeError, match="crashed"):
        Rows(pa.table({"key": ["a"]}), Crashing).failures(rules_of(Crashing)[-1:])


@pytest.mark.parametrize("keys", [["a", "b"], ["a", "a"]])
def test_validated_rows_are_not_kept_alive(keys):
    def validate():
        table = pa.table({"key": keys, "offset": [0, 0], "filler": ["x" * 1_000_000] * 2})
        Rows(table, schemas.Rotation).failures(
            [one for one in rules_of(schemas.Rotation) if one.name == "key"]
        )

    validate()
    gc.collect()
    before = pa.total_allocated_bytes()
    validate()
    gc.collect()
    assert pa.total_allocated_bytes() - before < 1_000_000
