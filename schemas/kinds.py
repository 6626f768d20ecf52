"""The table of kinds. A kind is a pandera model together with its checks and its figures.

Every config is of one kind. The table names modules instead of importing them, so that a command which only
needs the names does not wait for pandera.
"""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from schemas.validation.base import Model


@dataclass(frozen=True)
class Kind:
    name: str
    model_path: str
    """The model's class, as `MODULE:CLASS`. Its further checks are in the package `checks.rules.<name>`."""
    frames: str | None = None
    """For a kind that holds energies, the kind that holds the frames which they belong to."""
    in_release: bool = True
    """Whether a release has a config of this name. If not, the kind is for files that stand on their own."""
    optional: tuple[str, ...] = ()
    """The columns that are null unless the user asks for them. A waiver must match in either case."""

    @property
    def model(self) -> "type[Model]":
        model: type[Model] = pkgutil.resolve_name(self.model_path)
        return model


KINDS = {
    kind.name: kind
    for kind in (
        Kind("chirality", "schemas.models.chirality:Chirality"),
        Kind("rotation", "schemas.models.rotation:Rotation"),
        Kind("traj_frames", "schemas.models.traj_frames:TrajFrames"),
        Kind("traj_energies", "schemas.models.traj_energies:TrajEnergies", frames="traj_frames"),
        Kind("conformers", "schemas.models.conformers:Conformers", in_release=False, optional=("smiles",)),
    )
}


def release_kinds() -> dict[str, Kind]:
    """Return the kinds that every release has a config of, by name and in the order of the dataset card."""
    return {name: kind for name, kind in KINDS.items() if kind.in_release}


def stands_alone(config: str | None) -> bool:
    """Say whether this config's rows come from separate files, so that a row is best named by its file."""
    return config in KINDS and not KINDS[config].in_release
