"""Find a release on disk or on the Hub, and sort its files into configs."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.sources.own_files import OWN_CARD
from threedcs_common.errors import CannotRun

if TYPE_CHECKING:
    from schemas.card import Card
    from schemas.sources.source import Location

HUB_PREFIX = "hf://datasets/"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)
USUAL_FOLDERS = ("data", "datasets")
"""A name under one of these folders is local. Otherwise the toolkit's `data/hf` would be a Hub id."""


def is_hub_id(source: str | os.PathLike[str]) -> bool:
    """Say whether the source names a dataset on the Hub.

    A path that exists is local. So is one under a folder that exists, so that a typing mistake stays offline.
    """
    if not isinstance(source, str):
        return False
    if source.startswith(HUB_PREFIX):
        return True
    first = source.partition("/")[0]
    local = os.path.lexists(source) or (
        (first in USUAL_FOLDERS or os.path.isdir(first)) and "@" not in source
    )
    return bool(HUB_ID.fullmatch(source)) and not local and not source.endswith((".parquet", ".arrow"))


def locate(
    source: str | os.PathLike[str], shape: Shape = PUBLISHED_SHAPE, *, stream: bool = False
) -> "Location":
    """Find a folder or file, or resolve a Hub id to a commit. With `stream`, nothing from the Hub is kept."""
    if is_hub_id(source):
        from schemas.sources.hub.location import locate_on_hub

        try:
            return locate_on_hub(str(source), shape, stream=stream)
        except CannotRun as error:
            if str(source).startswith(HUB_PREFIX) or "@" in str(source):
                raise
            raise CannotRun(f"{error}. There is no local folder {source!r} either") from error
    from schemas.sources.local.folder import LocalLocation

    label = os.fspath(source)
    path = Path(os.path.abspath(os.path.expanduser(label)))
    if not label or not os.path.lexists(path):
        may_be_on_hub = isinstance(source, str) and HUB_ID.fullmatch(label)
        hint = f"; for the Hub, write {HUB_PREFIX}{label}" if may_be_on_hub else ""
        raise CannotRun(f"there is no file or folder {label!r}{hint}")
    return LocalLocation(label, path, shape)


def locate_with_card(
    source: str | os.PathLike[str], card: str | os.PathLike[str] | None, *, stream: bool = False
) -> "tuple[Location, Card]":
    """Find a release, and the card file that it is held to: the named one, its own, or the published one."""
    from schemas.card import card_of_release, load_card

    named = None if card is None else load_card(card)  # A mistake in it is reported before the Hub is asked.
    location = locate(source, stream=stream)
    chosen = named or card_of_release(location.own_file(OWN_CARD))
    return location.shaped(chosen.shape), chosen
