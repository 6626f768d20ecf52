import csv
import gc
import weakref

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.keys import chirality_key, parse_chirality_key
from schemas.loading.rows import Rows
from schemas.precision import precision_of
from schemas.rules import RULES
from schemas.rules.order import running_sum
from schemas.rules.rule import Rule
from schemas.validation import apply_rules
from tests.shared_data import shared

ENERGIES = -4e5 + np.random.default_rng(0).normal(0, 6, 1000)


def broken_rows(check, **columns):
    rows = Rows(check.partition(".")[0], pa.table(columns))
    judgements = apply_rules(rows, [rule for rule in RULES if rule.check == check]).values()
    return sorted((int(row), j.explain(row).code) for j in judgements for row in np.flatnonzero(j.broken))


def sums(stated, steps, follows=None):
    yes = np.ones(len(stated), np.bool_)
    groups = np.zeros(len(stated), np.int64)
    return running_sum(
        np.array(stated), np.array(steps), groups, yes, yes if follows is None else np.array(follows)
    )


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
    assert (np.flatnonzero(result.broken).tolist(), result.carried[2]) == ([2], 2)


def test_a_stray_value_after_a_shift_is_a_second_fault_and_no_more():
    assert np.flatnonzero(sums([0, 7, 9, 99, 13, 15], [2] * 6).broken).tolist() == [1, 3]


def test_after_a_gap_the_sum_resumes_and_that_row_is_unjudged():
    result = sums([0, 2, 50, 52, 55], [2] * 5, follows=[True, True, False, True, True])
    assert (np.flatnonzero(result.unjudged).tolist(), np.flatnonzero(result.broken).tolist()) == ([2], [4])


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
    assert (len(rows), len(keys)) == (333, 65)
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
    crashing = Rule("rotation.key", "divides", ("key",), lambda rows: 1 / 0)
    with pytest.raises(RuntimeError, match="crashed"):
        apply_rules(Rows("rotation", pa.table({"key": ["a"]})), [crashing])


@pytest.mark.parametrize("keys", [["a", "b"], ["a", "a"]])
def test_validated_rows_are_not_kept_alive(keys):
    rows = Rows("rotation", pa.table({"key": keys}))
    apply_rules(rows, [rule for rule in RULES if rule.check == "rotation.key"])
    alive = weakref.ref(rows)
    del rows
    gc.collect()
    assert alive() is None
