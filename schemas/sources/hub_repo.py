"""The files of a dataset repository on the Hub, pinned to one commit."""

import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import HfApi, RepoFile, constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from rich.filesize import decimal

from schemas.errors import CannotRun
from schemas.sources import HUB_PREFIX
from schemas.sources.folder import SHA1
from schemas.sources.hub_calls import WatchedProgress, bounded
from schemas.sources.hub_store import Entry, Store
from schemas.support.output import printable

__all__ = ["PinnedRepo", "announce", "pin", "require_space"]

SPEC = re.compile(r"([^/@]+/[^/@]+)(?:@(.+?))?/?")


def announce(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def require_space(size: int, folder: Path) -> None:
    with suppress(OSError):  # The download will name a folder that cannot be used.
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if free < size:
            raise CannotRun(f"the download needs {decimal(size)}, but {folder} has {decimal(free)} free")


@dataclass(frozen=True)
class PinnedRepo:
    repo: str
    revision: str
    """As it was asked for."""
    commit: str
    store: Store
    endpoint: str | None
    """None when offline."""
    tree: Mapping[str, Entry] | None
    """Every file of the commit. None when offline, if the cache kept no listing."""

    def __str__(self) -> str:
        return f"{self.repo}@{self.commit[:7]}"

    @property
    def root(self) -> Path:
        """Where fetched files are, under their paths in the repository."""
        return self.store.snapshot(self.commit)

    @property
    def names(self) -> list[str]:
        """The commit's files; without a listing, those that are cached."""
        if self.tree is not None:
            return sorted(self.tree)
        paths = (path for path in self.root.rglob("*") if not path.is_dir())
        return sorted(path.relative_to(self.root).as_posix() for path in paths)

    def fetch(self, names: Iterable[str], *, quietly: bool = False) -> list[Path]:
        """The named files, in the cache. They are not hashed: `tree` has the digests to compare with."""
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

    def _download(self, entries: Mapping[str, Entry], quietly: bool) -> None:
        sizes = {name: entry.size for name, entry in entries.items() if not self.store.has_blob(entry.digest)}
        if sizes and not quietly:
            files = f"{len(sizes)} file{'s' * (len(sizes) > 1)}"
            announce(
                f"Fetching {decimal(sum(sizes.values()))} in {files} from {self} into {self.store.cache}"
            )
        require_space(sum(sizes.values()), self.store.cache)
        download = partial(
            HfApi(self.endpoint).hf_hub_download,
            self.repo,
            repo_type="dataset",
            revision=self.commit,
            cache_dir=self.store.cache,
            tqdm_class=WatchedProgress,
        )
        numbers = {name: number for number, name in enumerate(sizes, 1)}
        for name in entries:
            if name in sizes and not quietly:
                announce(f"  {numbers[name]}/{len(sizes)} {name} ({decimal(sizes[name])})")
            path = bounded(f"fetch {name} from {self}", partial(download, name))
            if Path(str(path)) != self.root / name:
                raise CannotRun(printable(f"the Hub sent {name} of another commit than {self}"))


def pin(spec: str) -> PinnedRepo:
    """Resolve `OWNER/NAME[@REVISION]` once. Only HF_HUB_OFFLINE lets the cache answer for the Hub."""
    repo, revision = _parse(spec)
    store = Store(Path(constants.HF_HUB_CACHE).expanduser().resolve(), repo)
    if constants.is_offline_mode():
        commit = store.commit_of(revision)
        if not commit.startswith(revision):
            announce(f"Offline: {repo}@{revision} was {commit} when last fetched, and may have moved since")
        return PinnedRepo(repo, revision, commit, store, None, store.tree(commit))
    api = HfApi()
    commit = bounded(f"resolve {repo}@{revision}", partial(_resolve, api, repo, revision))
    tree = bounded(f"list {repo}@{revision}", partial(_list, api, repo, commit))
    return PinnedRepo(repo, revision, commit, store, api.endpoint, tree)


def _parse(spec: str) -> tuple[str, str]:
    match = SPEC.fullmatch(spec.removeprefix(HUB_PREFIX))
    if match is None:
        raise CannotRun(f"{spec!r} is not OWNER/NAME[@REVISION]; name a whole dataset, not a path inside one")
    repo, revision = match[1], unquote(match[2] or constants.DEFAULT_REVISION)
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise CannotRun(f"{repo!r} is not a valid name of a dataset on the Hub") from None
    if not _stays_inside(revision) or not revision.isprintable():
        raise CannotRun(f"{revision!r} is not a valid branch, tag or commit")
    return repo, revision


def _stays_inside(name: str) -> bool:
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name))


def _resolve(api: HfApi, repo: str, revision: str) -> str:
    commit = api.dataset_info(repo, revision=revision).sha or ""
    if not SHA1.fullmatch(commit) or (SHA1.fullmatch(revision) and commit != revision):
        raise ValueError(f"it names the commit {commit!r}")
    return commit


def _list(api: HfApi, repo: str, commit: str) -> dict[str, Entry]:
    return {
        file.path: Entry(
            size=file.size,
            blob_id=file.blob_id,
            lfs_sha256=file.lfs.sha256 if file.lfs else None,
            lfs_size=file.lfs.size if file.lfs else None,
            xet_hash=file.xet_hash,
        )
        for file in api.list_repo_tree(repo, repo_type="dataset", revision=commit, recursive=True)
        if isinstance(file, RepoFile)
    }
