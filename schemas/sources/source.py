"""The files of a release, sorted into configs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.sources.files import DataFile, Digest
from schemas.sources.readme import Readme
from threedcs_common.typed_toml import TypedFile


class LayoutFault(NamedTuple):
    """A file that is missing from a config, or that should not be there."""

    code: str
    file: str
    message: str


@dataclass(frozen=True)
class ConfigFiles:
    config: str
    files: tuple[DataFile, ...]
    """The files of the train split, in row order."""
    faults: tuple[LayoutFault, ...] = ()
    is_excerpt: bool = False
    """Whether this is one file out of several, which the user named on its own."""
    shape: Shape = PUBLISHED_SHAPE

    def shaped(self, shape: Shape) -> "ConfigFiles":
        return replace(self, files=tuple(replace(file, shape=shape) for file in self.files), shape=shape)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def is_parquet(self) -> bool:
        return all(file.is_parquet for file in self.files)

    @property
    def shortfall(self) -> str | None:
        """The reason why these files are not all of the config's rows, or None if they are."""
        if self.is_excerpt:
            return f"{self.files[0].name} is one file out of several"
        lost = [f"{file.name} is unreadable" for file in self.files if file.damage]
        lost += [f"{fault.file} is missing" for fault in self.faults if fault.code == "missing-file"]
        return lost[0] if lost else None if self.files else "it has no train split"


@dataclass(frozen=True)
class Source:
    label: str
    root: Path
    configs: Mapping[str, ConfigFiles]
    readme: Readme | None = None
    unidentified: tuple[DataFile, ...] = ()
    """The unreadable files whose config cannot be inferred."""
    passed_over: tuple[str, ...] = ()
    """The folders that were not read, because they hold a deeper copy of a config or cannot be listed."""
    repo: str | None = None
    """The repository, if the source is on the Hub. `revision` is then the one that the user named."""
    revision: str | None = None
    commit: str | None = None
    unknown: tuple[DataFile, ...] = ()
    """Parquet and Arrow files of no known config. Those on the Hub are not fetched, and have a digest."""
    unread: tuple[str, ...] = ()
    """The files of a folder of conformers that hold molecules in a format that we do not read."""
    names: tuple[str, ...] = ()
    """The names of all files outside hidden folders, whether they hold data or not."""
    lists_all: bool = True
    """This is False for a cache, whose `names` are only those of the files that were fetched."""

    @property
    def files(self) -> list[DataFile]:
        return [file for config in self.configs.values() for file in config.files]

    @property
    def all_files(self) -> list[DataFile]:
        """The files of the configs, and the data files that belong to none."""
        return [*self.files, *self.unidentified, *self.unknown]

    @property
    def configs_in_readme(self) -> Collection[str]:
        """The configs that the README lists, whether the source has their files or not."""
        return self.readme.config_names if self.readme else ()

    def shaped(self, shape: Shape) -> "Source":
        return replace(self, configs={name: files.shaped(shape) for name, files in self.configs.items()})


class ListedFile(NamedTuple):
    """What is known about a file without fetching it."""

    name: str
    path: Path
    """Where the file lies, or would lie once it was fetched."""
    size: int
    digest: Digest


class Location(Protocol):
    """Where a release is. On the Hub it is pinned to one commit, and nothing is fetched until `open`."""

    @property
    def label(self) -> str: ...

    @property
    def commit(self) -> str | None: ...

    @property
    def is_remote(self) -> bool: ...

    @property
    def shape(self) -> Shape:
        """The shape that the release is expected to have, which says what its configs are."""

    def readme(self) -> Readme | None:
        """Return the README, if there is one, without fetching any data."""

    def own_file(self, name: str) -> TypedFile | None:
        """Return `OWN_CARD` or `OWN_WAIVERS`, if the release carries it."""

    def shaped(self, shape: Shape) -> "Location":
        """Return the same location, expected to have another shape."""

    def outline(self, configs: Sequence[str]) -> Source:
        """Return those of the named configs that exist here, as far as the files' footers tell."""

    def open(self, configs: Sequence[str]) -> Source:
        """Return the same as `outline`, after fetching any files on the Hub into the cache."""

    def schema_of(self, name: str) -> pa.Schema | None:
        """Return the columns of a data file without fetching all of it, or None if they cannot be read."""

    def listing(self, config: str) -> list[ListedFile]:
        """Return the config's parquet files in row order, without fetching them."""
