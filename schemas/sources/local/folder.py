"""Open a release on disk: a repository's layout, a cache snapshot, `save_to_disk` output, or one file."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from schemas.shape import Shape
from schemas.sources.files import DataFile, Digest, hash_file, probe
from schemas.sources.layout import assemble, is_data_file
from schemas.sources.naming import Naming
from schemas.sources.own_files import read_own_file
from schemas.sources.readme import Readme, read_readme
from schemas.sources.source import ListedFile, Source
from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import TypedFile

SHA1, SHA256 = re.compile("[0-9a-f]{40}"), re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class LocalLocation:
    label: str
    path: Path
    shape: Shape
    is_remote: bool = False

    @property
    def commit(self) -> str | None:
        """The commit, if the path lies in a snapshot of the Hub cache."""
        folders = (self.path, *self.path.parents)
        return next(
            (f.name for f in folders if f.parent.name == "snapshots" and SHA1.fullmatch(f.name)), None
        )

    def readme(self) -> Readme | None:
        return read_readme(self.path / "README.md")

    def own_file(self, name: str) -> TypedFile | None:
        path = self.path / name
        return read_own_file(path, name, os.path.join(self.label, name)) if os.path.lexists(path) else None

    def shaped(self, shape: Shape) -> "LocalLocation":
        return replace(self, shape=shape)

    def open(self, configs: Sequence[str]) -> Source:
        alone = not self.path.is_dir()
        root = self.path.parent if alone else self.path
        everything, unlisted = ([self.path.name], []) if alone else files_under(root)
        names = [name for name in everything if alone or is_data_file(name)]
        naming = Naming(self.shape, self.readme())
        source = assemble(
            self.label, root, names, configs, naming, outline=partial(_outline, root), alone=alone
        )
        for file in source.files if self.commit else ():
            if file.path.is_symlink() and not file.path.exists():
                lack = f"{self.label} is only partly cached: {file.name} links to a file that is gone"
                raise CannotRun(f"{lack}; download the revision again")
        return replace(
            source,
            commit=self.commit,
            passed_over=(*source.passed_over, *unlisted),
            names=tuple(everything),
            lists_all=self.commit is None,
        )

    outline = open

    def schema_of(self, name: str) -> pa.Schema | None:
        return probe(self.path / name if self.path.is_dir() else self.path, name).schema

    def listing(self, config: str) -> list[ListedFile]:
        try:
            return [
                ListedFile(
                    file.name, file.path, file.size, Digest("sha256", hash_file(file.path), self.label)
                )
                for file in self.open([config]).files
                if file.is_parquet
            ]
        except OSError as error:
            raise CannotRun(f"cannot read {error.filename}: {error.strerror}") from None


def _outline(root: Path, name: str) -> DataFile:
    digest = blob_digest(root / name)
    return replace(probe(root / name, name), digests=(digest,) if digest else ())


def blob_digest(path: Path) -> Digest | None:
    """Return the digest that a Hub cache uses to name this file's blob, or None outside such a cache."""
    # We follow only one link. In the shared store the next name is a Xet hash, which looks like a SHA-256.
    blob = path.readlink() if path.is_symlink() and path.parent.name != "blobs" else path
    if blob.parent.name != "blobs":
        return None
    if SHA256.fullmatch(blob.name):
        return Digest("sha256", blob.name, "its name in the cache")
    return Digest("git-sha1", blob.name, "its name in the cache") if SHA1.fullmatch(blob.name) else None


def files_under(root: Path) -> tuple[list[str], list[str]]:
    """Return the names of the files under a folder, and of the folders that could not be listed."""
    names: list[str] = []
    errors: list[OSError] = []
    for folder, subfolders, files in os.walk(root, onerror=errors.append, followlinks=True):
        here = Path(folder)
        ancestors = {path.resolve() for path in (here, *here.parents)}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and (here / name).resolve() not in ancestors
        )
        names += ((here / name).relative_to(root).as_posix() for name in sorted(files))
    if any(Path(error.filename) == root for error in errors):
        raise CannotRun(f"cannot list {root}: {errors[0].strerror}")
    return names, [Path(error.filename).relative_to(root).as_posix() for error in errors]
