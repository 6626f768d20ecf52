"""What a valid 3DCS release is, and the one way to read it."""

import importlib
from typing import TYPE_CHECKING, Any

from schemas.errors import CannotRun, InvalidData

if TYPE_CHECKING:
    from schemas.loading.release import Release, open_release
    from schemas.validation import schema_for

__all__ = ["CannotRun", "InvalidData", "Release", "open_release", "schema_for"]

# Imported on first use, so that a command's --help does not wait for pandera.
_HOMES = {"Release": "loading.release", "open_release": "loading.release", "schema_for": "validation"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
