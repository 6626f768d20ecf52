"""The files of a dataset repository on the Hub, pinned to one commit, and their place in the cache."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from huggingface_hub import (
    HfApi,
    cached_assets_path,
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    utils,
)
from huggingface_hub.hf_api import RepoFile
from pydantic import BaseModel, Field, TypeAdapter
from rich.filesize import decimal

from schemas.sources import HUB_PREFIX
from schemas.sources.files import Digest
from schemas.sources.hub.calls import GATED, ask, transfer
from schemas.sources.local.folder import SHA1
from schemas.sources.network import announce, require_space
from threedcs_common.errors import CannotRun
from threedcs_common.output import counted, printable, write_text

SHORT_COMMIT = re.compile("[0-9a-f]{7,40}")
SPEC = re.compile(r"([^/@]+/[^/@]+)(?:@(.+?))?/?")
PATHS_PER_REQUEST = 500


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
        """Store the listing for offline runs, and the ref, which the client omits when given a commit."""
        if not self.snapshot(commit).is_dir():
            return  # A ref without its snapshot makes `hf cache` drop the whole repository.
        with suppress(CannotRun, OSError, ValueError):  # A shared cache may be read-only.
            is_commit = SHORT_COMMIT.fullmatch(revision) and commit.startswith(revision)
            if not is_commit and self._refs().get(revision) != commit:
                write_text(self.folder / "refs" / revision, commit)
            write_text(self._listing(commit), LISTING.dump_json(tree).decode())


@dataclass(frozen=True)
class PinnedRepo:
    repo: str
    revision: str
    """The branch, tag or commit that the user named."""
    commit: str
    store: RepoCache
    endpoint: str | None
    """The Hub's address, or None when offline."""
    tree: Mapping[str, RemoteFile] | None
    """Every file of the commit, by name. It is None when offline, unless an earlier run kept it."""

    def __str__(self) -> str:
        return f"{self.repo}@{self.commit[:7]}"

    @property
    def root(self) -> Path:
        """The folder in which fetched files lie, under their paths in the repository."""
        return self.store.snapshot(self.commit)

    @property
    def names(self) -> list[str]:
        """The names of the commit's files. Without a listing, these are only the cached ones."""
        if self.tree is not None:
            return sorted(self.tree)
        paths = (path for path in self.root.rglob("*") if not path.is_dir())
        return sorted(path.relative_to(self.root).as_posix() for path in paths)

    def fetch(self, names: Iterable[str], *, quietly: bool = False) -> list[Path]:
        """Download the named files unless they are cached, and return their paths.

        The files are not hashed here. `tree` has the digests to compare them with.
        """
        wanted = list(names)
        for name in wanted:
            if not _stays_inside(name) or (self.tree is not None and name not in self.tree):
                raise CannotRun(f"{self} has no file {name!r}")
        missing = [name for name in dict.fromkeys(wanted) if not (self.root / name).is_file()]
        if self.endpoint is not None and self.tree is not None:
            self._download({name: self.tree[name] for name in missing}, quietly)
            self.store.remember(self.revision, self.commit, self.tree)
        elif missing:
            others = f" and {len(missing) - 1} more files" if len(missing) > 1 else ""
            raise self.not_cached(f"it lacks {missing[0]}{others}")
        return [self.root / name for name in wanted]

    def not_cached(self, why: str) -> CannotRun:
        remedy = "unset HF_HUB_OFFLINE to fetch the rest, or ask only for what is cached"
        return CannotRun(printable(f"{self} is only partly cached: {why}; {remedy}"))

    def _download(self, files: Mapping[str, RemoteFile], quietly: bool) -> None:
        size = self.store.bytes_to_fetch(files.values())
        if size and not quietly:
            count = counted(len(files), "files")
            announce(f"Fetching {decimal(size)} in {count} from {self} into {self.store.cache}")
        require_space(size, self.store.cache)
        place: dict[str, Any] = {"repo_type": "dataset", "revision": self.commit, "endpoint": self.endpoint}
        for name in files:
            task = f"fetch {name} from {self}"
            url = hf_hub_url(self.repo, name, **place)
            # The download starts with this question too, but would wait for its answer for seven minutes.
            if ask(task, partial(get_hf_file_metadata, url, timeout=None)).commit_hash != self.commit:
                raise CannotRun(printable(f"cannot {task}: the Hub would send it from another commit"))
            transfer(task, partial(hf_hub_download, self.repo, name, cache_dir=self.store.cache, **place))


def pin(spec: str) -> PinnedRepo:
    """Resolve `OWNER/NAME[@REVISION]` once. Only HF_HUB_OFFLINE lets the cache answer for the Hub."""
    repo, revision = _parse(spec)
    store = RepoCache(Path(constants.HF_HUB_CACHE).expanduser().resolve(), repo)
    if constants.HF_HUB_OFFLINE:
        commit = store.commit_of(revision)
        if not commit.startswith(revision):
            announce(f"Offline: {repo}@{revision} was {commit} when last fetched, and may have moved since")
        return PinnedRepo(repo, revision, commit, store, None, store.tree(commit))
    api = HfApi()
    commit, names = ask(f"resolve {repo}@{revision}", partial(_resolve, api, repo, revision))
    tree: dict[str, RemoteFile] = {}
    for start in range(0, len(names), PATHS_PER_REQUEST):
        some = names[start : start + PATHS_PER_REQUEST]
        tree |= ask(f"list {repo}@{revision}", partial(_describe, api, repo, commit, some))
    return PinnedRepo(repo, revision, commit, store, api.endpoint, tree)


def _parse(spec: str) -> tuple[str, str]:
    match = SPEC.fullmatch(spec.removeprefix(HUB_PREFIX))
    if match is None:
        raise CannotRun(f"{spec!r} is not OWNER/NAME[@REVISION]; name a whole dataset, not a path inside one")
    repo, revision = match[1], unquote(match[2] or constants.DEFAULT_REVISION)
    try:
        utils.validate_repo_id(repo)  # type: ignore[attr-defined]
    except errors.HFValidationError:
        raise CannotRun(f"{repo!r} is not a valid name of a dataset on the Hub") from None
    if not _stays_inside(revision) or not revision.isprintable():
        raise CannotRun(f"{revision!r} is not a valid branch, tag or commit")
    return repo, revision


def _stays_inside(name: str) -> bool:
    """Say whether a name that came from outside can be joined to a folder without leading out of it."""
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name))


def _resolve(api: HfApi, repo: str, revision: str) -> tuple[str, list[str]]:
    info = api.dataset_info(repo, revision=revision)
    commit = info.sha or ""
    if not SHA1.fullmatch(commit) or (SHA1.fullmatch(revision) and commit != revision):
        raise ValueError(f"it names the commit {commit!r}")
    return commit, [file.rfilename for file in info.siblings or ()]


def _describe(api: HfApi, repo: str, commit: str, names: list[str]) -> dict[str, RemoteFile]:
    """Return the size and the digest of each named file.

    This avoids `list_repo_tree`, which sleeps through any Retry-After and then hides the cause.
    """
    described = api.get_paths_info(repo, names, repo_type="dataset", revision=commit)
    files = {file.path: file for file in described if isinstance(file, RepoFile)}
    blobs = {name: files[name].lfs.sha256 if files[name].lfs else files[name].blob_id for name in names}  # type: ignore[union-attr]
    if any("*" in blob for blob in blobs.values()):  # The Hub masks digests from those without access.
        raise CannotRun(GATED)
    return {name: RemoteFile(size=files[name].size, blob=blobs[name]) for name in names}
