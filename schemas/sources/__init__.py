"""Where releases come from."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from schemas.errors import CannotRun

if TYPE_CHECKING:
    from schemas.sources.source import Location

HUB_PREFIX = "hf://datasets/"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)


def is_hub_id(source: str | os.PathLike[str]) -> bool:
    """A path that exists wins; so does a mistyped one under a folder that exists, which must stay offline."""
    if not isinstance(source, str):
        return False
    if source.startswith(HUB_PREFIX):
        return True
    local = os.path.lexists(source) or (os.path.isdir(source.partition("/")[0]) and "@" not in source)
    return bool(HUB_ID.fullmatch(source)) and not local and not source.endswith((".parquet", ".arrow"))


def locate(source: str | os.PathLike[str]) -> "Location":
    """Find a folder or file, or resolve a Hub id to a commit."""
    if is_hub_id(source):
        from schemas.sources.hub import locate_on_hub

        return locate_on_hub(str(source))
    from schemas.sources.folder import LocalLocation

    label = os.fspath(source)
    path = Path(os.path.abspath(os.path.expanduser(label)))
    if not label or not os.path.lexists(path):
        hint = (
            f"; for the Hub, write {HUB_PREFIX}{label}"
            if isinstance(source, str) and HUB_ID.fullmatch(label)
            else ""
        )
        raise CannotRun(f"there is no file or folder {label!r}{hint}")
    return LocalLocation(label, path)
