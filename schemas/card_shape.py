"""The part of a card file in which a revision declares its shape: configs, limits, molecules and columns."""

import math
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from molblocks.elements import atomic_numbers
from schemas.dataset import MOL_TYPES
from schemas.kinds import KINDS, release_kinds
from schemas.models import limits_of
from schemas.shape import PUBLISHED_SHAPE, DeclaredColumn, DeclaredConfig, Shape
from schemas.validation.base import Model
from schemas.validation.rule import RESERVED_NAMES
from schemas.validation.types import NUMBER_TYPES, SCALAR_TYPES, item_name, type_name
from threedcs_common.errors import unknown
from threedcs_common.typed_toml import Section, quoted, toml_name

LARGEST_LIMITS = {"conformers_per_row": 1000, "stereoisomers_per_parent": 1000, "shards": 10_000}
MOLECULE_NAME = re.compile(r"\w[\w.+-]{0,99}", re.ASCII)
"""The allowed form of a molecule's name. It is strict because it also names a file of embeddings."""
MAX_LIST_DEPTH = 3
SETTINGS = ("format", "name", "synthetic", "rmsd", "cip", "limits", "molecules")
"""The names at the top of a card file that are not configs."""
CONFIG_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,59}")
RESERVED_CONFIG_NAMES = (*SETTINGS, "files", "revision", "default", "data", "train")
"""No config may have these names, which already mean something in card files, check ids or repositories."""


def read_shape(top: Section) -> Shape:
    limits = top.table("limits")
    limits.names((*LARGEST_LIMITS, "rmsd_spacing"), "limit")
    for name, largest in LARGEST_LIMITS.items():
        if not 1 <= limits.get(name, int, 1) <= largest:
            limits.fail(name, f"{name} must be 1 to {largest:,}")
    spacing = limits.get("rmsd_spacing", float, PUBLISHED_SHAPE.rmsd_spacing)
    if not 0.001 <= spacing <= 10:
        limits.fail("rmsd_spacing", "rmsd_spacing must be 0.001 to 10, in Å")
    declared = _declared_configs(top)
    kinds = Shape(declared_configs=declared).configs
    return Shape(
        **{name: limits.get(name, int) for name in LARGEST_LIMITS},
        rmsd_spacing=spacing,
        molecules=tuple(_molecules(top.table("molecules"))),
        columns=tuple(
            column
            for config, kind in kinds.items()
            for column in _columns(config, kind.model, top.table(config).table("columns"))
        ),
        declared_configs=declared,
    )


def flaw_in_config_name(name: str, taken: Iterable[str]) -> str | None:
    """Say why a further config cannot have this name, or return None if it can."""
    if not CONFIG_NAME.fullmatch(name):
        return "a config's name is up to 60 lower-case letters, digits, _ and -"
    # Folders are matched to configs without telling `-` from `_`, so names must differ in more than that.
    if name.replace("-", "_") in {
        other.replace("-", "_") for other in (*RESERVED_CONFIG_NAMES, *KINDS, *taken)
    }:
        return "that name is taken"
    return None


def _declared_configs(top: Section) -> tuple[DeclaredConfig, ...]:
    """Return the further configs that the card file declares, which are its tables that have `like`."""
    declared: dict[str, DeclaredConfig] = {}
    sections = {}
    for typed in (name for name, value in top.values.items() if isinstance(value, dict)):
        name, section = typed.lower(), top.table(typed)
        if name in SETTINGS or section.get("like", str) is None:
            continue
        if flaw := flaw_in_config_name(name, declared):
            section.fail(None, f"the config {typed!r:.80} cannot be declared: {flaw}")
        like = section.choice("like", list(release_kinds()), "kind of config")
        declared[name], sections[name] = DeclaredConfig(name, like), section
    shape = Shape(declared_configs=tuple(declared.values()))
    for name, section in sections.items():
        frames_kind = shape.kind_of(name).frames
        if frames_kind and section.get("frames", str) is not None:
            frames = section.choice("frames", shape.configs_like(frames_kind), "config of frames")
            declared[name] = declared[name]._replace(frames=frames)
    return tuple(declared.values())


def _molecules(table: Section) -> Iterator[tuple[str, str]]:
    taken = set(MOL_TYPES)
    for name in table.values:
        if not MOLECULE_NAME.fullmatch(name):
            table.fail(name, f"a molecule's name is letters, digits and _ . + -, unlike {name!r:.80}")
        if name.lower() in taken:
            table.fail(name, f"{name} is one of rMD17's molecules, or is given twice")
        taken.add(name.lower())
        atoms = "".join(table.get(name, str).split())
        try:
            atomic_numbers(atoms or "?")
        except KeyError as error:
            table.fail(name, f'{error} is no element; write a symbol for each atom, in order, as in "CClHHH"')
        yield name, atoms


def _columns(config: str, model: type[Model], tables: Section) -> Iterator[DeclaredColumn]:
    for name in tables.values:
        column = tables.table(name)
        column.names(("type", "per", "min", "max", "nullable"))
        kind = "".join(column.get("type", str, "").lower().split())
        per_conformer = column.choice("per", ("row", "conformer"), "`per`") == "conformer"
        low, high = (column.get(bound, float, signed=True) for bound in ("min", "max"))
        if name in model.types() or name in RESERVED_NAMES:
            column.fail(None, f"{name!r} is a column of {config} already, or a name that cannot be checked")
        if not kind:
            column.fail(None, f'the column {name!r} needs a type, such as type = "list<float64>"')
        if not _can_be_declared(kind):
            hint = unknown("type", item_name(kind), SCALAR_TYPES)
            column.fail("type", f"{hint} (a list is list<TYPE>, up to {MAX_LIST_DEPTH} deep)")
        if per_conformer and not model.traits().count:
            column.fail("per", f"a row of {config} is one conformer; leave `per` out")
        if per_conformer and kind == item_name(kind):
            column.fail("per", f"a column with a value per conformer is a list, such as list<{kind}>")
        if (low, high) != (None, None) and item_name(kind) not in NUMBER_TYPES:
            column.fail("max" if low is None else "min", f"{kind} has no bounds: it holds no numbers")
        if (-math.inf if low is None else low) > (math.inf if high is None else high):
            column.fail("max", "max is less than min")
        yield DeclaredColumn(
            config, name, kind, per_conformer, low, high, column.get("nullable", bool, False)
        )


def _can_be_declared(kind: str) -> bool:
    return item_name(kind) in SCALAR_TYPES and kind.count("<") <= MAX_LIST_DEPTH


def further_columns(
    config: str, model: type[Model], schemas: Iterable[pa.Schema | None]
) -> tuple[DeclaredColumn, ...]:
    """Return the columns of these files that the model lacks and that a card file could declare.

    Each has the type that it has in the first file that stores it.
    """
    found: dict[str, str] = {}
    for field in (field for schema in schemas for field in schema or ()):
        found.setdefault(field.name, type_name(field.type))
    return tuple(
        DeclaredColumn(config, name, kind)
        for name, kind in found.items()
        if name not in (*model.types(), *RESERVED_NAMES) and _can_be_declared(kind)
    )


def shape_lines(shape: Shape) -> Iterator[str]:
    """Yield a card file's lines for each departure from the published shape, with a comment on each."""
    published = {**limits_of(), "rmsd_spacing": PUBLISHED_SHAPE.rmsd_spacing}
    if limits := [name for name in published if getattr(shape, name) != getattr(PUBLISHED_SHAPE, name)]:
        yield from ("", "[limits]")
        yield from (f"{name} = {getattr(shape, name)}  # published: {published[name]}" for name in limits)
    if shape.molecules:
        yield from ("", "[molecules]")
        yield from (
            f"{toml_name(name)} = {quoted(atoms)}  # not one of rMD17's ten"
            for name, atoms in shape.molecules
        )
    for column in shape.columns:
        yield from ("", f"[{column.config}.columns.{toml_name(column.name)}]  # not a published column")
        yield f"type = {quoted(column.type)}"
        if column.per_conformer:
            yield 'per = "conformer"'
        if column.nullable:
            yield "nullable = true"
        yield from (
            f"{bound} = {getattr(column, bound)}"
            for bound in ("min", "max")
            if getattr(column, bound) is not None
        )
