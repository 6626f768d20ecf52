"""The shape of a revision, which is how it departs from the published one.

A card file states the shape, and the models are extended to match it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from schemas.kinds import KINDS, Kind, release_kinds
from threedcs_common.errors import CannotRun, unknown


class DeclaredConfig(NamedTuple):
    """A further config, which gets the model and the checks of the kind that `like` names."""

    name: str
    like: str
    frames: str | None = None
    """For a config of energies, the config of their frames, if that is not the kind's default."""


class DeclaredColumn(NamedTuple):
    config: str
    name: str
    type: str
    per_conformer: bool = False
    min: float | None = None
    max: float | None = None
    nullable: bool = False


@dataclass(frozen=True)
class Shape:
    """A revision's configs, limits, molecules and further columns. A limit of None keeps the model's own."""

    conformers_per_row: int | None = None
    stereoisomers_per_parent: int | None = None
    shards: int | None = None
    rmsd_spacing: float = 0.350
    """The heavy-atom RMSD, in Å, that two conformers of a stereoisomer must exceed."""
    molecules: tuple[tuple[str, str], ...] = ()
    """The trajectories beyond rMD17's, each as its name and its element symbols in atom order."""
    columns: tuple[DeclaredColumn, ...] = ()
    declared_configs: tuple[DeclaredConfig, ...] = ()

    @property
    def configs(self) -> dict[str, Kind]:
        """The kind of every config in the revision: the published configs first, then the declared ones."""
        return release_kinds() | {config.name: KINDS[config.like] for config in self.declared_configs}

    def kind_of(self, config: str) -> Kind:
        return self.configs.get(config) or KINDS[config]

    def configs_like(self, kind: str) -> list[str]:
        return [config for config, own_kind in self.configs.items() if own_kind.name == kind]

    def frames_of(self, config: str) -> str | None:
        """Return the config that holds the frames of this config's energies, or None if it has none."""
        declared = {one.name: one.frames for one in self.declared_configs}
        return declared.get(config) or self.kind_of(config).frames

    def config_named(self, name: str) -> str:
        """Return the config that a user means by this name, or raise `CannotRun`."""
        config = name.strip().lower()
        if config not in self.configs:
            hint = unknown("config", name, self.configs)
            raise CannotRun(f"{hint} (a further config is declared in the card file, with `like`)")
        return config

    def configs_named(self, names: Iterable[str] | None) -> tuple[str, ...]:
        """Return the named configs in the card's order, or all configs if none is named."""
        typed = [names] if isinstance(names, str) else names or ()
        chosen = {self.config_named(name) for name in typed}
        return tuple(config for config in self.configs if config in chosen or not chosen)


PUBLISHED_SHAPE = Shape()
