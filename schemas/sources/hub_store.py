"""What the user's Hub cache knows of one dataset repository: its refs, snapshots and file listings."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from schemas.errors import CannotRun
from schemas.sources.files import Digest
from schemas.sources.folder import SHA1
from schemas.support.output import printable, write_text

__all__ = ["Entry", "Store"]

SHORT_COMMIT = re.compile("[0-9a-f]{7,40}")
TREE_FORMAT = 1


class Entry(BaseModel, frozen=True):
    """A file at one commit, in the fields of huggingface_hub's `trees/<commit>.json`."""

    size: int = Field(ge=0)
    blob_id: str = Field(pattern="^[0-9a-f]{40}$")
    lfs_sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    lfs_size: int | None = None
    xet_hash: str | None = None

    @property
    def digest(self) -> Digest:
        if self.lfs_sha256:  # Then `blob_id` hashes the pointer, not the data.
            return Digest("sha256", self.lfs_sha256, "the Hub")
        return Digest("git-sha1", self.blob_id, "the Hub")


@dataclass(frozen=True)
class Store:
    cache: Path
    repo: str

    @property
    def folder(self) -> Path:
        return self.cache / f"datasets--{self.repo.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def has_blob(self, digest: Digest) -> bool:
        return (self.folder / "blobs" / digest.value).exists()

    def commit_of(self, revision: str) -> str:
        """Exactly that revision; never the nearest or the latest one."""
        commits = sorted(path.name for path in self.folder.glob("snapshots/*") if SHA1.fullmatch(path.name))
        refs = {name: commit for name, commit in self._refs().items() if commit in commits}
        if revision in refs:
            return refs[revision]
        matching = [commit for commit in commits if commit.startswith(revision)]
        if SHORT_COMMIT.fullmatch(revision) and len(matching) == 1:
            return matching[0]
        present = []
        for commit in commits:
            names = ", ".join(name for name in refs if refs[name] == commit)
            present.append(f"{commit} ({names})" if names else commit)
        raise CannotRun(
            printable(
                f"{self.repo}@{revision} is not in the cache {self.cache}, and HF_HUB_OFFLINE is set; "
                f"revisions present: {', '.join(present) or 'none'}"
            )
        )

    def _refs(self) -> dict[str, str]:
        refs, folder = {}, self.folder / "refs"
        for path in sorted(folder.rglob("*")):
            with suppress(OSError, ValueError):
                refs[path.relative_to(folder).as_posix()] = path.read_text().strip()
        return refs

    def tree(self, commit: str) -> dict[str, Entry] | None:
        """The commit's whole listing, if it was kept. `load_dataset` keeps none."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads((self.folder / "trees" / f"{commit}.json").read_bytes())
            if stored["format_version"] == TREE_FORMAT:
                return {name: Entry(**fields) for name, fields in stored["files"].items()}
        return None

    def remember(self, revision: str, commit: str, tree: Mapping[str, Entry]) -> None:
        """Keep what an offline run needs. The client notes no ref for a download by commit."""
        if not self.snapshot(commit).is_dir():
            return  # A ref without its snapshot makes `hf cache` drop the whole repository.
        with suppress(CannotRun):  # A shared cache may be read-only.
            if self.tree(commit) != tree:
                files = {name: entry.model_dump(exclude_none=True) for name, entry in tree.items()}
                text = json.dumps({"format_version": TREE_FORMAT, "files": files}, indent=1)
                write_text(self.folder / "trees" / f"{commit}.json", text)
            is_commit = SHORT_COMMIT.fullmatch(revision) and commit.startswith(revision)
            if not is_commit and self._refs().get(revision) != commit:
                write_text(self.folder / "refs" / revision, commit)
