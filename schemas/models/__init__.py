"""The model of each kind, one to a file, and how a config's model is derived from its kind's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from pandera.pyarrow import DataFrameSchema, Field

from schemas.dataset import MOL_TYPES
from schemas.kinds import release_kinds
from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.validation.algorithms import LENGTH_MISMATCH, as_long_as
from schemas.validation.base import Model, items
from schemas.validation.columns import Columns
from schemas.validation.rule import Answer, rule
from schemas.validation.types import arrow_type


def schema_for(config: str) -> DataFrameSchema:
    """Return the pandera schema of a whole config as published: its model's columns, types and rules."""
    return model_for(PUBLISHED_SHAPE.config_named(config), PUBLISHED_SHAPE).to_schema()


def model_for(config: str, shape: Shape) -> type[Model]:
    """Return the model of a config in a revision of this shape."""
    return extended(shape.kind_of(config).model, config, shape)


def limits_of(shape: Shape = PUBLISHED_SHAPE) -> Mapping[str, int]:
    """Return the limits in force, under their names in the card file."""

    def stated(column: str) -> dict[str, Any]:
        models = (model_for(config, shape) for config in release_kinds())
        checks = next(model for model in models if column in model.types()).to_schema().columns[column].checks
        return {name: value for check in checks for name, value in check.statistics.items()}

    return {
        "conformers_per_row": stated("n_conformers")["max_value"],
        "stereoisomers_per_parent": len(stated("en_id")["allowed_values"]),
        "shards": stated("shard")["max_value"] + 1,
    }


@cache
def extended(model: type[Model], config: str, shape: Shape) -> type[Model]:
    """Return a subclass with the config's name and the shape's limits and columns, if they differ at all."""
    body = {name: field for name, field in _limited_fields(shape).items() if name in model.types()}
    traits, annotations = model.traits(), {}
    if config != traits.name:
        body["_traits"] = replace(traits, name=config)
    declared = [column for column in shape.columns if column.config == config]
    for number, column in enumerate(declared):
        # The field gets an alias, because the column's name could clash with a method such as `validate`.
        annotations[f"declared_{number}"] = arrow_type(column.type)
        body[f"declared_{number}"] = items(
            ge=column.min, le=column.max, alias=column.name, nullable=column.nullable
        )
    if (aligned := [column.name for column in declared if column.per_conformer]) and (count := traits.count):

        @rule(
            "lengths",
            *aligned,
            reads=[count],
            claim=f"Each declared column per conformer has `{count}` items.",
            codes=LENGTH_MISMATCH,
        )
        def is_as_long_as_the_row(own: type[Model], rows: Columns, column: str) -> Answer:
            return as_long_as(rows, column, count, nullable=own.is_nullable(column))

        body[is_as_long_as_the_row.__name__] = is_as_long_as_the_row
    return type(model.__name__, (model,), body | {"__annotations__": annotations}) if body else model


def _limited_fields(shape: Shape) -> dict[str, Any]:
    """Return the fields whose bounds the shape changes, by column."""
    fields = {}
    if shape.conformers_per_row:
        fields["n_conformers"] = Field(ge=1, le=shape.conformers_per_row)
    if shape.stereoisomers_per_parent:
        fields["en_id"] = Field(isin=[str(index) for index in range(shape.stereoisomers_per_parent)])
    if shape.shards:
        fields["shard"] = Field(ge=0, le=shape.shards - 1)
    if shape.molecules:
        fields["mol_type"] = Field(isin=[*MOL_TYPES, *dict(shape.molecules)])
    return fields
