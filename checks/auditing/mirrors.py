"""Resolve the `--mirror` options, and list the files of each config's mirror."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from checks.engine.context import Mirror
from schemas.card import Card, load_card
from schemas.dataset import PUBLISHED_REPO
from schemas.errors import CannotRun
from schemas.shape import Shape
from schemas.sources import is_hub_id, locate
from schemas.sources.source import Source

Named = Mapping[str, str | os.PathLike[str]]

PUBLISHED = "published"


def named_mirrors(specs: Named | Iterable[str], card: Card) -> Named:
    """Return the mirror of each config, given `CONFIG=SOURCE`, `CONFIG=published`, `published` or a
    mapping.
    """
    published = {**load_card(PUBLISHED).mirrors, **card.mirrors}
    if isinstance(specs, Mapping):
        pairs = list(specs.items())
    else:
        pairs = []
        for spec in specs:
            config, _, source = spec.partition("=")
            if spec.lower() == PUBLISHED:
                pairs[:0] = [(config, PUBLISHED) for config in published]
            elif source:
                pairs.append((config, source))
            else:
                raise CannotRun(f"a mirror is CONFIG=SOURCE or `{PUBLISHED}`, not {spec!r}")
    mirrors = {}
    for name, where in pairs:
        config = card.shape.config_named(name)
        if where == PUBLISHED and config not in published:
            raise CannotRun(f"{config} has no published mirror; name one with `mirror` in the card file")
        mirrors[config] = published[config] if where == PUBLISHED else where
        if not is_hub_id(mirrors[config]):
            locate(mirrors[config])
    return mirrors


def _entry(path: Path) -> Path:
    """Resolve the folders of a path but not the file's own link.

    In a Hub cache, a true mirror links to the same blobs as the source, and must not be taken for the source.
    """
    return path.parent.resolve() / path.name


def list_mirrors(named: Named, source: Source, shape: Shape) -> dict[str, Mirror]:
    if (source.repo or "").lower() == PUBLISHED_REPO.lower() and source.revision == "main":
        named = {**load_card(PUBLISHED).mirrors, **named}
    mirrors = {}
    for config in (config for config in source.configs if config in named):
        try:
            location = locate(named[config], shape)
            files = tuple(location.listing(config))
            if not files:
                raise CannotRun(f"it holds no {config} parquet files")
            if _entry(files[0].path) in {_entry(file.path) for file in source.configs[config].files}:
                raise CannotRun("it is the source itself")
            mirrors[config] = Mirror(location, files)
        except CannotRun as error:
            mirrors[config] = Mirror(None, problem=f"the mirror {named[config]} cannot be used: {error}")
    return mirrors
