"""`Model.validate`, the audit and the loaders agree on every model that the audit accepts."""

import itertools
import warnings
from typing import Annotated

import narwhals.stable.v1 as nw
import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandera.dtypes import Float32, Int32, Int64
from pandera.errors import SchemaErrors, SchemaInitError
from pandera.pyarrow import Field

import checks
import schemas
from schemas.validation.base import Model, items
from schemas.validation.columns import to_mask
from schemas.validation.order import NOT_RUNNING_SUM, running_sum, sum_answer
from schemas.validation.rule import Answer, Broken, rule
from schemas.validation.traits import Traits
from tests.helpers import failed, found, use_model

TRAITS = Traits("poses", key=("key",), items="mol_block")
BLOCKS = ["a\nM  END\n", "b\nM  END\n", "c\nM  END\n", "cut"]
COLUMNS = {
    # The annotation, the Arrow type, the values that rows draw from, and the fields that models draw from.
    "key": (
        str,
        pa.string(),
        [*"abcdefghijklmnop", "", "long"],
        [{"unique": True}, {"str_length": (1, 2)}, {"str_matches": "^[a-o]"}, {"notin": ["p"]}],
    ),
    "size": (
        Int32,
        pa.int32(),
        range(12),
        [
            {"le": 10},
            {"gt": 0},
            {"ne": 5},
            {"in_range": (1, 11)},
            {"isin": list(range(1, 12))},
            {"unique": True},
        ],
    ),
    "weight": (
        Float32,
        pa.float32(),
        [0.1, 0.5, 0.5, 0.5, 2.0, 2.0, 0.5, 2.0, 0.5, 2.0, 0.5, 2.0, 0.5, float("nan"), float("inf")],
        [{"ge": 0.1}, {"gt": 0.1}, {"le": 2}, {"isin": [0.1, 0.5, 2.0]}, {"notin": [0.1]}],
    ),
    "mol_block": (
        str,
        pa.string(),
        [*BLOCKS[:3] * 4, BLOCKS[3]],
        [{"str_contains": "M  END"}, {"str_endswith": "\n"}, {"str_startswith": "a"}],
    ),
}


def model_with(body, annotations=None):
    columns = {name: column[0] for name, column in COLUMNS.items()} | (annotations or {})
    return type("Poses", (Model,), {"_traits": TRAITS, "__annotations__": columns, **body})


def random_model(rng):
    body = {}
    for name, (*_, choices) in COLUMNS.items():
        settings = dict(choices[rng.integers(len(choices))]) if rng.random() < 0.6 else {}
        settings["raise_warning"], settings["ignore_na"] = bool(rng.random() < 0.25), bool(rng.random() < 0.6)
        settings["nullable"] = bool(rng.random() < 0.4) and "unique" not in settings
        body[name] = Field(**settings)
    return model_with(body)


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


def by_validate(model, table):
    """Return whether the table is valid, and whether there was a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.validate(table, lazy=True)
        except SchemaErrors:
            return False, None
    return True, any(one.category.__name__ == "SchemaWarning" for one in caught)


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
            outcome = is_valid, bool(report["poses.schema"].warnings) if is_valid else None
            assert not report.problems
            assert outcome == by_validate(model, table), (model.to_schema().columns, table.to_pylist())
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
        outcomes.add(is_valid := by_validate(model, table)[0])
        assert (report.verdict != "fail", loads(tmp_path, config, sound.schema.names)) == (is_valid, is_valid)
    assert outcomes == {True, False}


def test_a_fifth_kind_needs_only_its_model_to_have_its_rules_reported(monkeypatch, tmp_path):
    class Poses(Model):
        key: str = Field(unique=True)
        size: Int32 = Field(le=11, raise_warning=True)
        offset: Int64 = Field(ge=0)
        mol_block: str = Field(str_contains="M  END")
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
    assert [(one.level, one.code, one.row) for one in report["poses.schema"].findings] == [
        ("error", "duplicate", 2),
        ("error", "out-of-range", 3),
        ("error", "out-of-range", 3),
        ("warning", "out-of-range", 0),
    ]
    assert found(report["poses.offsets"]) == [("not-running-sum", 3)]
    assert report["poses.counts"].measurements["figures"]["rows"] == 4


def never(cls, data):
    return False


def always(cls, rows, column):
    return Answer(Broken(to_mask(rows.column(column).is_null()), "null", ""))


def config(**options):
    return {"Config": type("Config", (Model.Config,), options)}


ANGLES = {"angles": Annotated[nw.List, nw.Float32]}


@pytest.mark.parametrize(
    ("body", "annotations", "advice"),
    [
        ({"never": pandera.dataframe_check(never)}, {}, "dataframe check never: write a method marked @rule"),
        ({"never": pandera.check("key")(never)}, {}, "check never on 'key': write a method marked @rule"),
        ({"size": Field(unique_values_eq=[1])}, {}, "write a method marked @rule"),
        (config(unique=["key", "size"]), {}, "`unique`: write a method marked @rule"),
        (config(strict=False), {}, "declare further columns in the card file"),
        (config(strict="filter"), {}, "declare further columns in the card file"),
        (config(ordered=True), {}, "is an encoding"),
        (config(coerce=True), {}, "as it is stored"),
        (config(drop_invalid_rows=True), {}, "as it is stored"),
        ({"size": Field(default=1)}, {}, "as it is stored"),
        ({"size": Field(alias="s.*", regex=True)}, {}, "a field for each column"),
        ({"size": Field(required=False)}, {}, "an optional column"),
        ({"mol_block": Field(unique=True)}, {}, "small columns only: key, size, weight"),
        ({"key": Field(unique=True, nullable=True)}, {}, "`unique` with `nullable`"),
        ({"angles": Field(ge=0)}, ANGLES, r"for a list, write items\(ge=, le=\)"),
        ({"r": rule("own", "angles", claim="", codes={}, across_rows=True)(always)}, ANGLES, "small columns"),
        ({"r": rule("own", "key", claim="", codes={}, reads=["angles"])(always)}, ANGLES, "small columns"),
    ],
)
def test_what_the_audit_cannot_honour_is_refused_when_a_kind_is_defined(body, annotations, advice):
    with pytest.raises(SchemaInitError, match=advice):
        model_with(body, annotations)


def test_bounds_on_a_lists_items_are_accepted():
    assert model_with({"angles": items(ge=0)}, ANGLES).index_columns() == ("key", "size", "weight")


def test_a_users_subclass_may_use_all_of_pandera_but_cannot_reach_the_audit(monkeypatch, sample, draft):
    class Own(schemas.Rotation):
        fails = pandera.dataframe_check(never)

    assert by_validate(Own, draft.table("rotation"))[0] is False
    use_model(monkeypatch, "rotation", Own)
    with pytest.raises(SchemaInitError, match="cannot honour"):
        audit(sample.folder, "rotation")
