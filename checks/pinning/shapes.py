"""Work out the configs, limits, molecules and further columns that a release's card file has to declare."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from checks.rules.files.integrity import kind_with_columns, undeclared_configs
from molblocks.elements import symbols_of
from molblocks.scanner import scan
from schemas.card_shape import LARGEST_LIMITS, MOLECULE_NAME, flaw_in_config_name, further_columns
from schemas.dataset import MOL_TYPES
from schemas.kinds import KINDS
from schemas.loading.parts import decodable_rows, read_index
from schemas.loading.rows import Rows
from schemas.models import limits_of
from schemas.shape import DeclaredColumn, DeclaredConfig, Shape
from schemas.sources.source import ConfigFiles, Location, Source


def with_further_configs(source: Source, location: Location) -> Shape:
    """Return the location's shape with each config of the source declared whose columns are a kind's."""
    declared = list(location.shape.declared_configs)
    for name, files in undeclared_configs(source).items():
        schema = location.schema_of(files[0].name)
        kind = schema and kind_with_columns(schema.names)
        if kind and not flaw_in_config_name(name, (config.name for config in declared)):
            declared.append(DeclaredConfig(name, kind))
    return replace(location.shape, declared_configs=tuple(declared))


def with_frames_paired(source: Source, shape: Shape) -> Shape:
    """Give each declared config of energies the config of frames that shares most molecules with it.

    Where several share as many, one whose name matches is preferred: `md22_frames` for `md22_energies`.
    """

    def molecules(config: str) -> set[str]:
        files = source.configs.get(config)
        return set(read_index(files)[0].value_counts("mol_type")) if files else set()

    def paired(config: DeclaredConfig) -> DeclaredConfig:
        default = KINDS[config.like].frames
        if default is None or config.frames:
            return config
        own, namesake = molecules(config.name), config.name.replace("energies", "frames")
        best = max(
            shape.configs_like(default), key=lambda name: (len(own & molecules(name)), name == namesake)
        )
        return config if best == default else config._replace(frames=best)

    return replace(shape, declared_configs=tuple(map(paired, shape.declared_configs)))


def why_undeclared(source: Source) -> dict[str, str]:
    """Say for each config of the source that is still unknown why it could not be declared."""
    return {
        name: flaw_in_config_name(name, source.configs) or "its files do not have all columns of any kind"
        for name in undeclared_configs(source)
    }


def needed_shape(source: Source, shape: Shape) -> tuple[Shape, dict[str, int]]:
    """Return the shape, extended to fit the data, and the least value of each limit that the data needs.

    A value past what any card file may declare is left to the audit.
    """
    needs: dict[str, list[int]] = {name: [] for name in LARGEST_LIMITS}
    molecules: dict[str, str] = {}
    for files in source.configs.values():
        rows, _ = read_index(files)
        names = rows.table.schema.names
        if "n_conformers" in names:
            needs["conformers_per_row"] += np.unique(rows.integers("n_conformers")).tolist()
        if "shard" in names:
            needs["shards"] += (np.unique(rows.integers("shard")) + 1).tolist()
        if "en_id" in names:
            indices = (
                text for text in rows.value_counts("en_id") if text and text.isdecimal() and len(text) < 9
            )
            needs["stereoisomers_per_parent"] += [int(text) + 1 for text in indices]
        if "frame_idx" in names:
            molecules |= _new_molecules(files, rows)
    needed = {name: max((n for n in needs[name] if n <= LARGEST_LIMITS[name]), default=0) for name in needs}
    limits = {name: needed[name] for name, published in limits_of().items() if needed[name] > published}
    columns = (column for files in source.configs.values() for column in _further_columns_of(files))
    return replace(shape, **limits, molecules=tuple(molecules.items()), columns=tuple(columns)), needed  # type: ignore[arg-type]


def _new_molecules(files: ConfigFiles, index: Rows) -> dict[str, str]:
    """Return the molecules that rMD17 lacks, each with the elements of its first well-formed frame."""
    by_lower_case = {
        name.lower(): name for name in index.value_counts("mol_type") if MOLECULE_NAME.fullmatch(name or "")
    }
    wanted = {name for lowered, name in by_lower_case.items() if lowered not in MOL_TYPES}
    found: dict[str, str] = {}
    for rows in decodable_rows(files, ["mol_type", "mol_block"]) if wanted else ():
        blocks = scan(rows.column("mol_block"))
        for row, name in enumerate(rows.column("mol_type").to_pylist()):
            if name in wanted and name not in found and blocks.ok[row]:
                found[name] = "".join(symbols_of(blocks.elements(row)))
    return found


def _further_columns_of(files: ConfigFiles) -> Iterator[DeclaredColumn]:
    """Yield the columns that the config has beyond those of its kind.

    A list has an item for each conformer if most rows say so. A few lists that were cut short are then found
    by the audit, instead of being excused.
    """
    model = files.shape.kind_of(files.config).model
    columns = further_columns(files.config, model, (file.schema for file in files.files))
    files, count = files.shaped(replace(files.shape, columns=columns)), model.traits().count
    for column in files.shape.columns:
        aligned = present = 0
        has_nulls = False
        for rows in decodable_rows(files, [*filter(None, [count]), column.name]):
            lists, is_present = rows.lists(column.name), rows.present(column.name)
            present += int(np.count_nonzero(is_present))
            has_nulls |= not is_present.all() or lists.values.null_count > 0
            if count and column.type.startswith("list"):
                aligned += int(np.count_nonzero(is_present & (lists.lengths == rows.integers(count))))
        yield column._replace(per_conformer=aligned > present / 2, nullable=has_nulls)
