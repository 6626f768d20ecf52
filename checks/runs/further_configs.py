"""The further configs that a release's card file has to declare."""

from dataclasses import replace

from checks.files.undeclared import kind_with_columns, undeclared_configs
from schemas.card_shape import flaw_in_config_name
from schemas.kinds import KINDS
from schemas.loading.parts import read_index
from schemas.shape import DeclaredConfig, Shape
from schemas.sources.source import Location, Source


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
