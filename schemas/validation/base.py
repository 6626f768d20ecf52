"""The base class of the models, and the traits that tell generic code what each column is for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import narwhals.stable.v1 as nw
import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.api.pyarrow.model_config import BaseConfig
from pandera.config import ValidationDepth, config_context

from schemas.validation.algorithms import UNKNOWN, is_not_finite, no_item, outside
from schemas.validation.columns import Columns, Integers, Mask, blanked, to_mask
from schemas.validation.rule import FOLLOWS, SCHEMA_RULE, Answer, Test, column_check, stated_rule
from schemas.validation.types import (
    Types,
    convert,
    to_working_types,
    type_faults,
    type_name,
    without_encoding,
)


@dataclass(frozen=True)
class Traits:
    name: str
    """The name of the config. A kind's own model has the kind's name."""
    key: tuple[str, ...]
    """The columns that name a row. Their values are joined by `:`."""
    items: str
    """The column that holds a row's conformers, or its energies."""
    count: str | None = None
    """The column that states how many items a row has, if there is such a column."""
    item_name: str = "conformers"
    figures: tuple[str, ...] = ()
    """The figures that a card file can state for this kind, beyond those that every kind has."""
    is_noisy: bool = False
    """Whether the atoms were displaced at random, so that no conformer can be planar."""
    any_conformer: bool = False
    """Whether V3000 is valid, and a planar molecule may lie in the plane z = 0."""
    part_megabytes: float = 400
    """The size of a part, which is the amount of stored data that takes about a second to check."""
    tasks_per_row_group: int = 2
    """The most tasks that may share a single row group. Each of them decodes all rows before its own."""

    @property
    def mol_blocks(self) -> str | None:
        """The column of MolBlocks, or None for a kind that has none."""
        return self.items if self.item_name == "conformers" else None


def items(*, ge: float | None = None, le: float | None = None, **settings: Any) -> Any:
    """Return a pandera `Field` for a list column, with bounds that apply to each item of the list."""
    bounds = float(-math.inf if ge is None else ge), float(math.inf if le is None else le)
    return pandera.Field(metadata={"items": bounds}, **settings)


class Schema(pandera.DataFrameSchema):
    """A pandera schema that accepts any Arrow encoding of its types, and ignores the PANDERA_* variables.

    Those variables can switch validation off, which must never turn invalid data into a pass.
    """

    @classmethod
    def get_backend(cls, *args: Any, **kwargs: Any) -> Any:
        # Pandera registers its backends by exact class, so a subclass has to ask for its parent's.
        return pandera.DataFrameSchema.get_backend(*args, **kwargs)

    def validate(self, check_obj: pa.Table, *args: Any, **kwargs: Any) -> pa.Table:
        for index, column in enumerate(check_obj.columns):
            if column.type != (plain := without_encoding(column.type)):
                chunks = pa.chunked_array([convert(chunk, plain) for chunk in column.chunks], plain)
                check_obj = check_obj.set_column(index, check_obj.field(index).name, chunks)
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            return super().validate(check_obj, *args, **kwargs)


class Model(pandera.DataFrameModel):
    """The columns of a config and the rules on them.

    No value, and no item of a list, may be null, NaN or infinite. The audit reports a breach of a field's
    type or bounds under `<config>.schema`. It judges a batch at a time, so of pandera's own checks a kind may
    use only `ge`, `le` and `isin`. Any other rule is a method that is marked `@rule`.
    """

    _traits: ClassVar[Traits]

    class Config(BaseConfig):
        strict = True

    @classmethod
    def traits(cls) -> Traits:
        return cls._traits

    @classmethod
    @cache
    def types(cls) -> Types:
        return {field.name: field.type for field in cls.empty().schema}

    @classmethod
    def arrow_schema(cls) -> pa.Schema:
        return pa.schema(cls.types())

    @classmethod
    @cache
    def index_columns(cls) -> tuple[str, ...]:
        """Return the small columns that identify and order the rows, and are read for a whole config."""
        columns = cls.to_schema().columns
        return tuple(
            name
            for name, kind in cls.types().items()
            if not (
                pa.types.is_list(kind)
                or name == cls._traits.items
                or "items" in (columns[name].metadata or ())
            )
        )

    @classmethod
    @cache
    def columns_read_whole(cls) -> tuple[str, ...]:
        """Return the index columns, and any list of numbers that a rule compares across rows."""
        return tuple(
            name
            for name, column in cls.to_schema().columns.items()
            if name in cls.index_columns()
            or any(rule and rule.across_rows for rule in map(stated_rule, column.checks))
        )

    @classmethod
    def is_nullable(cls, column: str) -> bool:
        return bool(cls.to_schema().columns[column].nullable)

    @classmethod
    def holds_lists(cls) -> bool:
        """Say whether a row holds a list of conformers or energies, rather than a single one."""
        return bool(pa.types.is_list(cls.types()[cls._traits.items]))

    @classmethod
    @cache
    def aligned_columns(cls) -> tuple[str, ...]:
        """Return the list columns that must have one item for each conformer, or for each energy."""
        return tuple(
            name
            for name, column in cls.to_schema().columns.items()
            if any(
                rule and rule.name == "lengths" and not rule.across_rows
                for rule in map(stated_rule, column.checks)
            )
        )

    @classmethod
    def accepts(cls, column: str, values: pa.Array) -> Mask:
        """Return a mask of the values that are within this column's bounds or among its choices."""
        frame, accepted = nw.from_native(pa.table({column: values})), to_mask(values.is_valid())
        for check in cls.to_schema().columns[column].checks:
            if not check.native:
                accepted = accepted & to_mask(frame.select(check(frame, column).check_output).to_native()[0])
        return accepted

    @classmethod
    def groups(cls, rows: Columns, column: str) -> Integers:
        """Number the rows so that equal values share a number. One that the field refuses is UNKNOWN."""
        values = rows.column(column)
        distinct = values.unique()
        numbers = pc.index_in(values, distinct.filter(cls.accepts(column, distinct)))
        return np.asarray(numbers.fill_null(UNKNOWN).to_numpy(), np.int64)

    @classmethod
    def working_columns(cls, table: pa.Table, names: Sequence[str]) -> Columns:
        """Return these columns in the form that rules expect: in working types, and without MolBlock text."""
        types = {name: cls.types()[name] for name in names}
        types |= {FOLLOWS: pa.bool_()} if FOLLOWS in table.schema.names else {}
        unusable = {fault.column for fault in type_faults(types, table.schema) if not fault.is_usable}
        batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
        pieces = [
            blanked(to_working_types(types, batch, unusable), cls._traits.mol_blocks) for batch in batches
        ]
        return Columns(pa.concat_tables(pieces).combine_chunks())

    @classmethod
    def build_schema_(cls, **kwargs: Any) -> Schema:
        """Build the pandera schema, and add the rules on list items and infinities that pandera lacks."""
        name = cls._traits.name
        kwargs["name"] = name
        built = super().build_schema_(**kwargs)
        for column in built.columns.values():
            kind, tests = column.dtype.type, list[Test]()
            if kind == nw.List and not column.nullable:
                tests.append(holds_no_null)
            while kind == nw.List:
                kind = kind.inner
            if kind.is_float():
                tests.append(is_finite)
            if kind.is_numeric() and "items" in (column.metadata or ()):
                tests.append(is_within_bounds)
            column.checks += [column_check(cls, SCHEMA_RULE, test) for test in tests]
            for check in column.checks:
                if stated := stated_rule(check):
                    check.error = f"{name}.{stated.name}: {check.name}"
        return Schema(built.columns, checks=built.checks, **kwargs)


def bounds_in_words(low: float, high: float) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"{low:.15g} or more" if math.isinf(high) else f"{high:.15g} or less"
    return f"{low:.15g} to {high:.15g}"


def holds_no_null(_: type[Model], rows: Columns, column: str) -> Answer:
    return no_item(rows, column, pc.is_null, "null", "is null")


def is_finite(_: type[Model], rows: Columns, column: str) -> Answer:
    return no_item(rows, column, is_not_finite, "not-finite", "is {value!s:.80}")


def is_within_bounds(model: type[Model], rows: Columns, column: str) -> Answer:
    bounds = model.to_schema().columns[column].metadata["items"]
    text = f"is {{value!s:.80}}, but must be {bounds_in_words(*bounds)}"
    low, high = bounds
    # Storing a value as float32 can round it past the bound, so the bounds are rounded outwards too.
    if "float32" in type_name(model.types()[column]):
        with np.errstate(over="ignore"):
            low, high = min(low, float(np.float32(low))), max(high, float(np.float32(high)))
    return no_item(rows, column, outside(low, high), "out-of-range", text)
