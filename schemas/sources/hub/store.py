"""Read and maintain one dataset's part of the user's Hub cache: its refs, snapshots and file listings."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import cached_assets_path
from pydantic import BaseModel, Field, TypeAdapter

from schemas.errors import CannotRun
from schemas.sources.files import Digest
from schemas.sources.local.folder import SHA1
from schemas.support.output import printable, write_text

SHORT_COMMIT = re.compile("[0-9a-f]{7,40}")


class RemoteFile(BaseModel, frozen=True):
    size: int = Field(ge=0)
    blob: str = Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")
    """The SHA-256 of a file in LFS or Xet, else its Git id."""

    @property
    def digest(self) -> Digest:
        return Digest("sha256" if len(self.blob) == 64 else "git-sha1", self.blob, "the Hub")


LISTING = TypeAdapter(Mapping[str, RemoteFile])


@dataclass(frozen=True)
class RepoCache:
    cache: Path
    repo: str

    @property
    def folder(self) -> Path:
        return self.cache / f"datasets--{self.repo.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def bytes_to_fetch(self, files: Iterable[RemoteFile]) -> int:
        """Return the size of those files that no other commit has brought into the cache."""
        return sum(file.size for file in files if not (self.folder / "blobs" / file.blob).is_file())

    def commit_of(self, revision: str) -> str:
        """Return the cached commit of exactly this revision, or raise `CannotRun`. No other one will do."""
        commits = sorted(path.name for path in self.folder.glob("snapshots/*") if SHA1.fullmatch(path.name))
        refs = {name: commit for name, commit in self._refs().items() if commit in commits}
        if revision in refs:
            return refs[revision]
        matching = [commit for commit in commits if commit.startswith(revision)]
        if SHORT_COMMIT.fullmatch(revision) and len(matching) == 1:
            return matching[0]
        present = [f"{commit} ({name})" for name, commit in refs.items()]
        present += [commit for commit in commits if commit not in refs.values()]
        absence = f"{self.repo}@{revision} is not in the cache {self.cache}, and HF_HUB_OFFLINE is set"
        raise CannotRun(printable(f"{absence}; revisions present: {', '.join(present) or 'none'}"))

    def _refs(self) -> dict[str, str]:
        refs, folder = {}, self.folder / "refs"
        for path in sorted(folder.rglob("*")):
            with suppress(OSError, ValueError):
                refs[path.relative_to(folder).as_posix()] = path.read_text().strip()
        return refs

    def _listing(self, commit: str) -> Path:
        return cached_assets_path("3dcs-check", self.repo, "listings-1") / f"{commit}.json"

    def tree(self, commit: str) -> Mapping[str, RemoteFile] | None:
        """Return the commit's whole listing if an earlier run kept it, and otherwise None."""
        with suppress(OSError, ValueError):
            return LISTING.validate_json(self._listing(commit).read_bytes())
        return None

    def remember(self, revision: str, commit: str, tree: Mapping[str, RemoteFile]) -> None:
        """Store the ref and the listing that an offline run needs.

        The client writes no ref when given a commit.
        """
        if not self.snapshot(commit).is_dir():
            return  # A ref without its snapshot makes `hf cache` drop the whole repository.
        with suppress(CannotRun, OSError, ValueError):  # A shared cache may be read-only.
            is_commit = SHORT_COMMIT.fullmatch(revision) and commit.startswith(revision)
            if not is_commit and self._refs().get(revision) != commit:
                write_text(self.folder / "refs" / revision, commit)
            write_text(self._listing(commit), LISTING.dump_json(tree).decode())
