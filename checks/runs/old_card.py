"""Carry what was set by hand in an old card file over into a new one."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from schemas.card import Card
from schemas.card_shape import LARGEST_LIMITS
from schemas.shape import DeclaredColumn, Shape

Value = TypeVar("Value")


def with_old_settings(
    new: Card,
    old: Card,
    needed: Mapping[str, int],
    measured: Collection[str],
    gone: Collection[str],
    comments: list[str],
) -> Card:
    """Return the new card with the old one's conventions, bounds and mirrors.

    The configs that are not `measured` keep their old figures and digests too. Those that are `gone` from the
    source are left out. `needed` has the limits that the data needs. Whatever could not be kept,
    or no longer fits the data, gets a line in `comments`.
    """

    def of_other_configs(by_config: Mapping[str, Value]) -> dict[str, Value]:
        return {config: value for config, value in by_config.items() if config not in measured}

    declared = [config for config in new.shape.declared_configs if config.name not in gone]
    comments += [f"{config} is no longer in the source." for config in gone if config in old.figures]
    names = {config.name for config in declared} | set(Shape().configs)
    # A limit that the old card states is kept even if the data now breaks it, because that may be a fault.
    limits = {name: stated for name in LARGEST_LIMITS if (stated := getattr(old.shape, name)) is not None}
    for name in (name for name in limits if needed[name] > limits[name]):
        comments.append(
            f"The data needs {name} = {needed[name]}, but the old limit of {limits[name]} was kept."
        )
    shape = replace(
        new.shape,
        **limits,
        rmsd_spacing=old.shape.rmsd_spacing,
        molecules=tuple((dict(new.shape.molecules) | dict(old.shape.molecules)).items()),
        columns=_columns(new.shape, old.shape, measured, comments),
        declared_configs=tuple(one if one.frames in names else one._replace(frames=None) for one in declared),
    )
    return replace(
        old,
        shape=shape,
        mirrors={config: mirror for config, mirror in old.mirrors.items() if config in names},
        figures=of_other_configs(old.figures),
        sha256=of_other_configs(old.sha256),
        content=of_other_configs(old.content),
    )


def _columns(
    new: Shape, old: Shape, measured: Collection[str], comments: list[str]
) -> tuple[DeclaredColumn, ...]:
    columns = {(column.config, column.name): column for column in new.columns}
    for column in old.columns:
        found = columns.get((column.config, column.name))
        if column.config not in measured or (found and found.type == column.type):
            columns[column.config, column.name] = column
        else:
            change = f"is now {found.type}, so its old settings were not kept" if found else "is gone"
            comments.append(f"The column {column.name} of {column.config} {change}.")
    return tuple(columns.values())
