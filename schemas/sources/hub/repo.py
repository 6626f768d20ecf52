"""The files of a dataset repository on the Hub, pinned to one commit, and their place in the cache."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
    get_session,
    hf_hub_download,
    hf_hub_url,
    utils,
)
from huggingface_hub.hf_api import RepoFile
from pydantic import BaseModel, Field, TypeAdapter
from rich.filesize import decimal

from schemas.sources import HUB_PREFIX
from schemas.sources.files import Digest, hash_file
from schemas.sources.hub.calls import GATED, WrongBytes, ask, retried
from schemas.sources.local.folder import SHA1
from schemas.sources.network import announce, require_space
from threedcs_common.errors import CannotRun
from threedcs_common.output import counted, printable, write_text, writing_scratch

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

    def blob(self, file: RemoteFile) -> Path:
        """Return where the cache keeps a file's bytes, for all commits that have it."""
        return self.folder / "blobs" / file.blob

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
        absence += f"; revisions present: {', '.join(present) or 'none'}"
        # The Hub ignores the letter case of a name, but the cache has a folder for each spelling.
        for other in self.cache.glob("datasets--*"):
            if other.name.lower() == self.folder.name.lower() and other.name != self.folder.name:
                spelling = other.name.removeprefix("datasets--").replace("--", "/")
                absence += f"; {other} holds the dataset under the name {spelling}"
        raise CannotRun(printable(absence))

    def _refs(self) -> dict[str, str]:
        refs, folder = {}, self.folder / "refs"
        for path in sorted(folder.rglob("*")):
            with suppress(OSError, ValueError):
                refs[path.relative_to(folder).as_posix()] = path.read_text().strip()
        return refs

    def _listing(self, commit: str) -> Path:
        return cached_assets_path("3dcs-check", self.repo, "listings-1") / f"{commit}.json"

    def remap_note(self, file: RemoteFile) -> Path:
        return cached_assets_path("3dcs-check", self.repo, "remaps-1") / file.blob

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
    """A repository at one commit. It implements `Remote`."""

    repo: str
    revision: str
    """The branch, tag or commit that the user named."""
    commit: str
    store: RepoCache
    endpoint: str | None
    """The Hub's address, or None when offline."""
    tree: Mapping[str, RemoteFile] | None
    """Every file of the commit, by name. It is None when offline, unless an earlier run kept it."""
    streams: bool = False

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

    @property
    def cache(self) -> Path:
        return self.store.cache

    def on_disk(self, name: str) -> Path | None:
        if not _stays_inside(name) or (self.tree is not None and name not in self.tree):
            raise CannotRun(f"{self} has no file {name!r}")
        places = [self.root / name, *([self.store.blob(self.tree[name])] if self.tree else [])]
        return next((path for path in places if path.is_file()), None)

    def fetch(self, names: Iterable[str]) -> list[Path]:
        """Download the named files into the cache unless they are there, and return their paths."""
        wanted = list(names)
        missing = self.missing(wanted)
        if size := sum(self.tree[name].size for name in missing) if self.tree else 0:
            announce(
                f"Fetching {decimal(size)} in {counted(len(missing), 'files')} from {self} into {self.cache}"
            )
            require_space(size, self.cache)
        return list(map(self.download, wanted))

    def missing(self, names: Iterable[str]) -> list[str]:
        """Return those of the files that the cache lacks. Offline, any such file raises `CannotRun`."""
        missing = [name for name in dict.fromkeys(names) if not self.on_disk(name)]
        if missing and self.endpoint is None:
            others = f" and {len(missing) - 1} more files" if len(missing) > 1 else ""
            raise self.not_cached(f"it lacks {missing[0]}{others}")
        return missing

    def not_cached(self, why: str) -> CannotRun:
        remedy = "unset HF_HUB_OFFLINE to fetch the rest, or ask only for what is cached"
        return CannotRun(printable(f"{self} is only partly cached: {why}; {remedy}"))

    @contextmanager
    def borrowed(self, name: str) -> Iterator[Path]:
        """Yield the path of one file, which is deleted afterwards if it had to be streamed."""
        if not self.streams:
            yield self.download(name)
        elif cached := self.on_disk(name):
            yield cached
        else:
            with writing_scratch(), tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
                yield self.download(name, Path(scratch))

    def download(self, name: str, folder: Path | None = None) -> Path:
        """Fetch a file into the folder or else the cache. What is fetched now must have the listed digest."""
        self.missing([name])
        if self.endpoint is None or self.tree is None:
            return self.on_disk(name) or self.root / name
        path, task = self.root / name, f"fetch {name} from {self}"
        if folder or not path.is_file():
            # The download starts with this question too, but would wait for its answer for seven minutes.
            if (
                ask(task, partial(get_hf_file_metadata, self._url(name), timeout=None)).commit_hash
                != self.commit
            ):
                raise CannotRun(printable(f"cannot {task}: the Hub would send it from another commit"))
            path = retried(task, partial(self._verified_download, name, self.tree[name], folder))
        if not folder:
            self.store.remember(self.revision, self.commit, self.tree)
        return path

    def _verified_download(self, name: str, listed: RemoteFile, folder: Path | None) -> Path:
        """The client does not hash what it downloads, and would keep wrong bytes under the right name."""
        path = Path(hf_hub_download(self.repo, name, cache_dir=self.cache, local_dir=folder, **self._place))
        if (found := hash_file(path, listed.digest.algorithm)) != listed.blob:
            for link in (path.resolve(), path, *([] if folder else [self.store.blob(listed)])):
                link.unlink(missing_ok=True)
            raise WrongBytes(f"the bytes that arrived hash to {found}, but the Hub lists {listed.blob}")
        return path

    def partial_downloads(self, name: str) -> set[Path]:
        blob = self.store.blob(self.tree[name]) if self.tree else None
        return set(blob.parent.glob(f"{blob.name}.*.incomplete")) if blob else set()

    def remember_remap(self, name: str) -> None:
        """Note that a file is a remap. It is never fetched, so an offline run could not learn that."""
        if self.tree and not self.streams:
            with suppress(CannotRun, OSError):  # A shared cache may be read-only.
                write_text(self.store.remap_note(self.tree[name]), "")

    def is_known_remap(self, name: str) -> bool:
        return bool(self.tree and not self.endpoint and self.store.remap_note(self.tree[name]).exists())

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        """Return some bytes of a file. No digest can vouch for them, so they serve only to plan a run."""

        def request() -> bytes:
            headers = utils.build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}"}  # type: ignore[attr-defined]
            response = get_session().get(self._url(name), headers=headers)
            utils.hf_raise_for_status(response)  # type: ignore[attr-defined]
            return response.content if response.status_code == 206 else response.content[start:stop]

        return ask(f"read the footer of {name} in {self}", request)

    @property
    def _place(self) -> dict[str, Any]:
        return {"repo_type": "dataset", "revision": self.commit, "endpoint": self.endpoint}

    def _url(self, name: str) -> str:
        return hf_hub_url(self.repo, name, **self._place)


def pin(spec: str, *, stream: bool = False) -> PinnedRepo:
    """Resolve `OWNER/NAME[@REVISION]` once. Only HF_HUB_OFFLINE lets the cache answer for the Hub."""
    repo, revision = _parse(spec)
    store = RepoCache(Path(constants.HF_HUB_CACHE).expanduser().resolve(), repo)
    if constants.HF_HUB_OFFLINE:
        commit = store.commit_of(revision)
        if not commit.startswith(revision):
            announce(f"Offline: {repo}@{revision} was {commit} when last fetched, and may have moved since")
        return PinnedRepo(repo, revision, commit, store, None, store.tree(commit), stream)
    api = HfApi()
    commit, names = ask(f"resolve {repo}@{revision}", partial(_resolve, api, repo, revision))
    tree: dict[str, RemoteFile] = {}
    for start in range(0, len(names), PATHS_PER_REQUEST):
        some = names[start : start + PATHS_PER_REQUEST]
        tree |= ask(f"list {repo}@{revision}", partial(_describe, api, repo, commit, some))
    return PinnedRepo(repo, revision, commit, store, api.endpoint, tree, stream)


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
