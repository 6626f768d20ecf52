"""The definition of a valid 3DCS release, and the validated loaders that read one."""

import importlib
from typing import TYPE_CHECKING, Any

from schemas.errors import CannotRun, InvalidData
from schemas.kinds import KINDS

if TYPE_CHECKING:
    from schemas.loading.release import Release, open_release
    from schemas.models import schema_for
    from schemas.models.chirality import Chirality
    from schemas.models.rotation import Rotation
    from schemas.models.traj_energies import TrajEnergies
    from schemas.models.traj_frames import TrajFrames

__all__ = [
    "CannotRun",
    "Chirality",
    "InvalidData",
    "Release",
    "Rotation",
    "TrajEnergies",
    "TrajFrames",
    "open_release",
    "schema_for",
]

# These are imported on first use, so that a command's --help waits for neither pandera nor RDKit.
_HOMES = {"Release": "loading.release", "open_release": "loading.release", "schema_for": "models"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return next(kind.model for kind in KINDS.values() if kind.model_path.endswith(f":{name}"))
