"""Each config's model, extended to a revision's shape."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pandera.pyarrow import DataFrameSchema, Field

from schemas.chirality import Chirality
from schemas.configs import MOL_TYPES, config_named
from schemas.model.base import Model, items
from schemas.model.columns import Columns
from schemas.model.rule import Answer, rule
from schemas.model.types import arrow_type
from schemas.model.values import as_long_as
from schemas.rotation import Rotation
from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.traj_energies import TrajEnergies
from schemas.traj_frames import TrajFrames

MODELS: dict[str, type[Model]] = {
    model.traits().name: model for model in (Chirality, Rotation, TrajFrames, TrajEnergies)
}


def schema_for(config: str) -> DataFrameSchema:
    """The pandera schema of a whole config, as published: its model's columns, types and rules."""
    return MODELS[config_named(config)].to_schema()


def model_for(config: str, shape: Shape = PUBLISHED_SHAPE) -> type[Model]:
    return extended(MODELS[config], shape)


def limits_of(shape: Shape = PUBLISHED_SHAPE) -> Mapping[str, int]:
    """The limits in force, under their names in the card file."""

    def stated(config: str, column: str) -> dict[str, Any]:
        checks = model_for(config, shape).to_schema().columns[column].checks
        return {name: value for check in checks for name, value in check.statistics.items()}

    return {
        "conformers_per_row": stated("chirality", "n_conformers")["max_value"],
        "stereoisomers_per_parent": len(stated("chirality", "en_id")["allowed_values"]),
        "shards": stated("rotation", "shard")["max_value"] + 1,
    }


@cache
def extended(model: type[Model], shape: Shape) -> type[Model]:
    limited = {
        "n_conformers": shape.conformers_per_row and Field(ge=1, le=shape.conformers_per_row),
        "en_id": shape.stereoisomers_per_parent
        and Field(isin=list(map(str, range(shape.stereoisomers_per_parent)))),
        "shard": shape.shards and Field(ge=0, le=shape.shards - 1),
        "mol_type": shape.molecules and Field(isin=[*MOL_TYPES, *dict(shape.molecules)]),
    }
    body = {name: field for name, field in limited.items() if field and name in model.types()}
    traits, annotations = model.traits(), {}
    declared = [column for column in shape.columns if column.config == traits.name]
    for number, column in enumerate(declared):
        # Under an alias, since a column may be called anything: `validate`, say.
        annotations[f"declared_{number}"] = arrow_type(column.type)
        body[f"declared_{number}"] = items(ge=column.min, le=column.max, alias=column.name)
    if (aligned := [column.name for column in declared if column.per_conformer]) and (count := traits.count):

        @rule(f"{traits.name}.lengths", *aligned, reads=[count])
        def is_as_long_as_the_row(_: type[Model], rows: Columns, column: str) -> Answer:
            return as_long_as(rows, column, count)

        body[is_as_long_as_the_row.__name__] = is_as_long_as_the_row
    return type(model.__name__, (model,), body | {"__annotations__": annotations}) if body else model
