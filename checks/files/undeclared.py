"""Data files that belong to no config that the card file knows."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from schemas.card_shape import flaw_in_config_name
from schemas.kinds import release_kinds
from schemas.sources.files import DataFile
from schemas.sources.source import Source


def undeclared_configs(source: Source) -> dict[str, list[DataFile]]:
    """Group the unknown files by the name that their config has in the README, or else by their folder.

    A stray file at the top of the source makes a group of its own.
    """
    groups = defaultdict(list)
    for file in source.unknown:
        groups[config_name_of(file)].append(file)
    return dict(groups)


def config_name_of(file: DataFile) -> str:
    folders = [name for name in PurePosixPath(file.name).parent.parts if name not in ("data", "train")]
    return file.config or "_".join(folders) or file.name


def kind_with_columns(columns: Iterable[str]) -> str | None:
    """Return the kind whose columns are all among these. If several are, return the one that has most."""
    present = set(columns)
    models = {name: set(kind.model.types()) for name, kind in release_kinds().items()}
    fitting = [name for name, own in models.items() if own <= present]
    return max(fitting, key=lambda name: len(models[name]), default=None)


def advice_to_declare(file: DataFile, source: Source) -> str:
    """Say how the file's config could be checked. Its columns come from the README if it was not fetched."""
    name = config_name_of(file)
    info = source.readme.infos.get(name) if source.readme else None
    columns = file.schema.names if file.schema else info and info.features
    kind = kind_with_columns(columns) if columns else "KIND"
    if kind is None or flaw_in_config_name(name, ()):
        return "waive this finding to accept it unexamined"
    return f'to check it, add two lines to the card file: [{name}] and like = "{kind}"'
