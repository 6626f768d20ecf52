"""Open a release on the Hugging Face Hub, by working out which of a commit's files make up each config."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import pyarrow as pa

from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.sources import own_files
from schemas.sources.files import DataFile, Digest, hash_or_refuse, probe
from schemas.sources.hub.footers import outline
from schemas.sources.hub.repo import PinnedRepo, pin
from schemas.sources.layout import assemble, is_data_file, one_copy
from schemas.sources.local.folder import blob_digest
from schemas.sources.naming import Naming, config_by_folder, kind_by_columns
from schemas.sources.readme import README, Readme, read_readme
from schemas.sources.series import arrange, position_of
from schemas.sources.source import ListedFile, Source
from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import TypedFile

UNKNOWN = "?"
"""This stands in place of a config for a file whose columns cannot be read."""
REQUESTS_AT_A_TIME = 4


def locate_on_hub(spec: str, shape: Shape = PUBLISHED_SHAPE, *, stream: bool = False) -> "HubLocation":
    """Pin `OWNER/NAME[@REVISION]`, or its `hf://datasets/` form, to a commit. No file is fetched yet."""
    return HubLocation(spec, pin(spec, stream=stream), shape)


@dataclass(frozen=True)
class HubLocation:
    """A release on the Hub, pinned to one commit. It implements `Location`."""

    label: str
    pinned: PinnedRepo
    """The repository at that commit, through which any of its files can be fetched."""
    shape: Shape
    is_remote: bool = True
    _outlines: dict[str, DataFile] = field(default_factory=dict, repr=False, compare=False)
    _readmes: list[Readme | None] = field(default_factory=list, repr=False, compare=False)
    """These two hold what has been asked already. Copies with another shape share them."""

    @property
    def commit(self) -> str:
        return self.pinned.commit

    def shaped(self, shape: Shape) -> "HubLocation":
        return replace(self, shape=shape)

    def readme(self) -> Readme | None:
        if README in self.pinned.names and not self._readmes:
            with self._verified(README) as path:
                self._readmes.append(read_readme(path))
        return next(iter(self._readmes), None)

    def own_file(self, name: str) -> TypedFile | None:
        tree, carried = self.pinned.tree or {}, [one for one in own_files.KINDS if one in self.pinned.names]
        if name not in carried:
            return None
        for one in carried if self.pinned.endpoint else ():
            own_files.refuse_if_too_large(tree[one].size, f"{one} of {self.label}")
            if not self.pinned.streams:  # Whatever fills the cache, a later offline audit needs both files.
                self.pinned.download(one)
        with self._verified(name) as path:
            return own_files.read_own_file(path, name, f"{name} of {self.label}")

    def open(self, configs: Sequence[str]) -> Source:
        names = self._files_of(configs)
        for name, path in zip(names, self.pinned.fetch(names), strict=True):
            self._outlines[name] = probe(path, name)
        return self.outline(configs)

    def outline(self, configs: Sequence[str]) -> Source:
        pinned, names = self.pinned, self._files_of(configs)
        if missing := pinned.missing(names):
            self._outline_together(missing)
            if not pinned.streams:  # An Arrow file has no footer to plan from.
                pinned.fetch(name for name in missing if not name.endswith(".parquet"))
        source = assemble(
            self.label,
            pinned.root,
            names,
            configs,
            self._naming,
            outline=self._outline,
            all_names=self._data_files,
        )
        if pinned.tree is None:
            for config in configs:
                self._require_whole(config, source)
        of_no_config = [name for name in self._data_files if self._config_of(name, configs) is None]
        remaps = {name for name, file in self._outlines.items() if file.is_remap}
        unfetched = [self._unfetched(name) for name in of_no_config if name not in remaps]
        return replace(
            source,
            repo=pinned.repo,
            revision=pinned.revision,
            commit=pinned.commit,
            unknown=tuple(sorted([*source.unknown, *unfetched], key=lambda file: file.name)),
            names=tuple(pinned.names),
            lists_all=pinned.tree is not None,
        )

    def listing(self, config: str) -> list[ListedFile]:
        tree = self.pinned.tree
        if tree is None:
            return [self._as_cached(file) for file in self.open([config]).files if file.is_parquet]
        names = [name for name in self._data_files if name.endswith(".parquet")]
        folders = {PurePosixPath(name).parent for name in names if self._config_of(name, [config]) == config}
        files = [
            DataFile(name, self.pinned.root / name, tree[name].size)
            for name in names
            if self._config_of(name, [config]) in (config, UNKNOWN)
            and PurePosixPath(name).parent in folders
            and self._naming.split_of(name) == "train"
        ]
        files, _ = one_copy(config, files, self.label, self._naming)
        ordered = arrange(config, files, (), alone=False).files
        return [ListedFile(file.name, file.path, file.size, tree[file.name].digest) for file in ordered]

    @cached_property
    def _data_files(self) -> list[str]:
        return [
            name for name in self.pinned.names if is_data_file(name) and not self.pinned.is_known_remap(name)
        ]

    def _files_of(self, configs: Sequence[str]) -> list[str]:
        return [name for name in self._data_files if self._config_of(name, configs) in (*configs, UNKNOWN)]

    def _outline(self, name: str) -> DataFile:
        if name not in self._outlines:
            self._outlines[name] = outline(self.pinned, name)
            if self._outlines[name].is_remap:
                self.pinned.remember_remap(name)
        file, digest = self._outlines[name], self._digest(name)
        return replace(file, digests=(*file.digests, digest)) if digest else file

    def _outline_together(self, names: Sequence[str]) -> None:
        """Ask for several footers at a time, because each request is mostly waiting."""
        pool = ThreadPoolExecutor(REQUESTS_AT_A_TIME)
        try:
            list(pool.map(self._outline, [name for name in names if name.endswith(".parquet")]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _verified(self, name: str) -> Iterator[Path]:
        """Yield the path of a small file that steers the run. No check hashes it, so we do that here."""
        with self.pinned.borrowed(name) as path:
            digest = self._digest(name)
            if digest and hash_or_refuse(path, digest.algorithm) != digest.value:
                damage = f"{name} of {self.pinned} differs from its digest"
                raise CannotRun(f"{damage}; delete {path.resolve()} and try again")
            yield path

    @cached_property
    def _naming(self) -> Naming:
        return Naming(self.shape, self.readme())

    def _digest(self, name: str) -> Digest | None:
        tree = self.pinned.tree
        return blob_digest(self.pinned.root / name) if tree is None else tree[name].digest

    def _as_cached(self, file: DataFile) -> ListedFile:
        digest = self._digest(file.name) or Digest("sha256", hash_or_refuse(file.path), self.label)
        return ListedFile(file.name, file.path, file.size, digest)

    def _unfetched(self, name: str) -> DataFile:
        tree, digest = self.pinned.tree, self._digest(name)
        size, digests = tree[name].size if tree else 0, (digest,) if digest else ()
        file = DataFile(name, self.pinned.root / name, size, name.endswith(".parquet"), digests=digests)
        return self._naming.as_unknown(file)

    def _config_of(self, name: str, wanted: Sequence[str]) -> str | None:
        """Return a file's config, or None for an unknown one. Its footer is read as a last resort."""
        naming = self._naming
        config = naming.config_by_name(name) or self._config_by_description(name, wanted)
        if config is None and not naming.is_declared_apart(name, None):
            schema = self.schema_of(name)
            config = UNKNOWN if schema is None else self._config_by_columns(schema.names, wanted)
        return None if naming.is_declared_apart(name, config) else config

    def _config_by_description(self, name: str, wanted: Sequence[str]) -> str | None:
        claim = self._naming.claim(name)
        readme = self.readme()
        info = readme.infos.get(claim[0]) if readme and claim else None
        if info and info.features and (config := self._config_by_columns(info.features, wanted)):
            return config
        is_default_config = PurePosixPath(name).parent.name == "data"
        return config_by_folder(self._repo_name, self.shape) if is_default_config else None

    def _config_by_columns(self, columns: Iterable[str], wanted: Sequence[str]) -> str | None:
        kind = kind_by_columns(columns)
        return kind and self._naming.config_of_kind(kind, self._data_files, self._repo_name, wanted)

    @property
    def _repo_name(self) -> str:
        return self.pinned.repo.partition("/")[2]

    def schema_of(self, name: str) -> pa.Schema | None:
        can_be_read = self.pinned.on_disk(name) or (self.pinned.endpoint and name.endswith(".parquet"))
        return self._outline(name).schema if can_be_read else None

    def _require_whole(self, config: str, source: Source) -> None:
        """Raise `CannotRun` unless the cache is shown to hold every file of the config.

        Offline and without a listing, a file that is not cached would look like one that the release lacks.
        """
        readme, found = self.readme(), source.configs.get(config)
        if found is None or not found.files:
            if not readme or not readme.patterns or config in readme.patterns:
                raise self.pinned.not_cached(f"it has no file of {config}")
            return
        for fault in found.faults:
            if fault.code == "missing-file":
                raise self.pinned.not_cached(f"it lacks {fault.file}")
        claim = self._naming.claim(found.files[0].name)
        info = readme.infos.get(claim[0]) if readme and claim else None
        adds_up = info is not None and info.download_size == sum(file.size for file in found.files)
        if not adds_up and not position_of(found.files[0].name):
            raise self.pinned.not_cached(f"nothing shows that it has every file of {config}")
