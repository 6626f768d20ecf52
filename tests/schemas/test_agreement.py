"""`Model.validate`, the audit and the loaders agree on whether a table is valid."""

import itertools
import warnings

import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandera.dtypes import Float64, Int32, Int64
from pandera.errors import SchemaErrors
from pandera.pyarrow import Field

import checks
import schemas
from schemas.kinds import KINDS
from schemas.validation.algorithms import NOT_RUNNING_SUM, running_sum, sum_answer
from schemas.validation.base import Model, Traits
from schemas.validation.rule import rule, stated_rule
from tests.helpers import failed, found, use_model

TRAITS = Traits("poses", key=("key",), items="mol_block")
BLOCKS = ["a\nM  END\n", "b\nM  END\n", "c\nM  END\n", "cut"]
COLUMNS = {
    # The annotation, the Arrow type, the values that rows draw from, and the fields that models draw from.
    "key": (str, pa.string(), [*"abcdefghijklmnop", "", "long"], [{"isin": list("abcdefghijklmn")}]),
    "size": (Int32, pa.int32(), range(12), [{"le": 10}, {"ge": 1}, {"isin": list(range(1, 12))}]),
    "weight": (
        Float64,
        pa.float64(),
        [0.1, *[0.5, 2.0] * 6, float("nan"), float("inf")],
        [{"ge": 0.5}, {"le": 2}],
    ),
    "mol_block": (str, pa.string(), BLOCKS, [{}]),
}


def random_model(rng):
    body = {"_traits": TRAITS, "__annotations__": {name: column[0] for name, column in COLUMNS.items()}}
    for name, (*_, choices) in COLUMNS.items():
        settings = choices[rng.integers(len(choices))] if rng.random() < 0.6 else {}
        body[name] = Field(**settings, nullable=bool(rng.random() < 0.4))
    return type("Poses", (Model,), body)


def random_table(rng):
    rows, columns = int(rng.integers(1, 4)), {}
    for name, (_, kind, values, _) in COLUMNS.items():
        drawn = [None if rng.random() < 0.04 else values[rng.integers(len(values))] for _ in range(rows)]
        columns[name] = pa.array(drawn, kind)
    return pa.table(columns)


def write(table, folder):
    """Write a file for each row, so that no rule across rows can pass by seeing a single batch."""
    (folder / "poses").mkdir(parents=True)
    for row in range(len(table)):
        pq.write_table(table.slice(row, 1), folder / f"poses/train-{row:05}-of-{len(table):05}.parquet")
    return folder


def audit(folder, config="poses", **options):
    return checks.audit(folder, card="none", configs=[config], jobs=1, **options)


def is_valid_by(model, table):
    with warnings.catch_warnings(action="ignore"):
        try:
            model.validate(table, lazy=True)
        except SchemaErrors:
            return False
    return True


def loads(folder, config, columns):
    try:
        schemas.open_release(folder).table(config, columns)
    except schemas.InvalidData:
        return False
    return True


def test_they_agree_on_random_models_and_tables(monkeypatch, tmp_path):
    rng, outcomes, numbers = np.random.default_rng(5), set(), itertools.count()
    for model in (random_model(rng) for _ in range(8)):
        use_model(monkeypatch, "poses", model)
        for table in (random_table(rng) for _ in range(4)):
            folder = write(table, tmp_path / str(next(numbers)))
            report = audit(folder, only=["poses.*"])
            is_valid = report.verdict != "fail"
            assert not report.problems
            assert is_valid == is_valid_by(model, table), (model.to_schema().columns, table.to_pylist())
            assert loads(folder, "poses", list(COLUMNS)) == is_valid
            outcomes.add(is_valid)
    assert outcomes == {True, False}


@pytest.mark.parametrize("config", ["chirality", "rotation", "traj_frames", "traj_energies"])
def test_they_agree_on_random_edits_of_the_published_kinds(draft, tmp_path, config):
    rng, model, outcomes = np.random.default_rng(0), schemas.schema_for(config), set()
    sound = draft.table(config).slice(0, 8)
    (tmp_path / config).mkdir()
    for trial in range(6):
        rows, column = sound.to_pylist(), str(rng.choice(sound.schema.names))
        one, other = rng.integers(len(rows), size=2)
        if trial:
            rows[one][column] = None if rng.random() < 0.2 else rows[other][column]
        table = pa.Table.from_pylist(rows, sound.schema)
        pq.write_table(table, tmp_path / config / "train.parquet", row_group_size=3)
        names = ("schema", "key", "lengths", "offsets", "shards", "order", "float64")
        report = audit(tmp_path, config, only=[f"*.{name}" for name in names])
        outcomes.add(is_valid := is_valid_by(model, table))
        assert (report.verdict != "fail") == is_valid
        assert loads(tmp_path, config, sound.schema.names) == is_valid
    assert outcomes == {True, False}


def test_a_fifth_kind_needs_only_its_model_to_have_its_rules_reported(monkeypatch, tmp_path):
    class Poses(Model):
        key: str
        size: Int32 = Field(le=11)
        offset: Int64 = Field(ge=0)
        mol_block: str
        _traits = TRAITS

        @rule(
            "offsets", "offset", reads=["size"], across_rows=True, claim="It adds up.", codes=NOT_RUNNING_SUM
        )
        def adds_up(cls, rows, column):
            return sum_answer(running_sum(rows, column, "size"), "not-running-sum", "it is {value}")

    use_model(monkeypatch, "poses", Poses)
    columns = {"key": list("abad"), "size": [12, 1, 1, 1], "offset": [0, 12, 13, -7], "mol_block": BLOCKS}
    report = audit(write(pa.table(columns, Poses.arrow_schema()), tmp_path))
    assert failed(report) == ["poses.schema", "poses.offsets"]
    assert found(report["poses.schema"]) == [("out-of-range", 0), ("out-of-range", 3)]
    assert found(report["poses.offsets"]) == [("not-running-sum", 3)]
    assert report["poses.counts"].measurements["figures"]["rows"] == 4


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_kind_uses_only_what_the_audit_can_judge_a_batch_at_a_time(kind):
    schema, small = kind.model.to_schema(), set(kind.model.index_columns())
    assert schema.strict
    assert schema.checks == []
    assert schema.unique is None
    assert not any((schema.ordered, schema.coerce, schema.add_missing_columns, schema.drop_invalid_rows))
    for name, column in schema.columns.items():
        assert column.required
        assert column.default is None
        assert not column.unique
        assert not column.coerce
        assert not column.regex
        assert column.parsers == []
        arrow_type, names = kind.model.arrow_schema().field(name).type, {one.name for one in column.checks}
        assert "isin" not in names or not names & {"greater_than_or_equal_to", "less_than_or_equal_to"}
        for check in column.checks:
            if stated := stated_rule(check):
                assert set(stated.reads) <= small
                assert not stated.across_rows or name in small or arrow_type == pa.list_(pa.float64())
            else:
                assert check.name in ("greater_than_or_equal_to", "less_than_or_equal_to", "isin")
                assert name in small
                assert not check.raise_warning
                assert check.ignore_na
                assert arrow_type != pa.float32()


def test_a_users_subclass_may_use_all_of_pandera(draft):
    class Own(schemas.Rotation):
        @pandera.dataframe_check
        def fails(cls, data):
            return False

    assert not is_valid_by(Own, draft.table("rotation"))
