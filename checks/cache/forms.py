"""Infer from the folders and files around a copy which program put it there, and from which revision."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from checks.cache.report import Form
from schemas.dataset import LAST_FLOAT32_REVISION, PUBLISHED_REPO
from schemas.sources.local.folder import SHA1, SHA256

PUBLISHED_REPOS = (PUBLISHED_REPO.lower(), f"{PUBLISHED_REPO}-traj-energies".lower())
REPO_FOLDER = re.compile(r"(datasets|models|spaces)--(.+)")
BLOB_NAME = re.compile(r"([0-9a-f]{64}|[0-9a-f]{40})((\.[0-9a-f]{8})?\.incomplete)?")
HUB_URL = re.compile(r"/datasets/([\w.-]+/[\w.-]+)(?:@|/resolve/)([0-9a-f]{40})?")
MAP_RESULT = re.compile(r"cache-[0-9a-f]+(_[0-9]+_of_[0-9]+)?\.arrow")
VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
NOTE_BYTES = 1 << 20


class Origin(NamedTuple):
    form: Form
    home: Path
    """The folder that the copy belongs to: a repository in the Hub cache, a saved dataset or a clone."""
    repos: tuple[str, ...] = ()
    """The repositories that the copy came from."""
    revision: str | None = None
    name: str = ""
    """The copy's path in the repository. It is empty if the path on disk already shows it."""

    @property
    def is_published(self) -> bool:
        return bool(self.repos) and all(repo.lower() in PUBLISHED_REPOS for repo in self.repos)


def origin_of(path: Path, links: Sequence[Path]) -> Origin:
    # The user's own copies are tried first, so that one inside a cache is not mistaken for a download.
    return (
        _saved_dataset(path)
        or _local_dir(path)
        or _git(path)
        or _hub_cache(path, links)
        or _datasets_download(path)
        or _arrow_cache(path)
        or Origin(Form.FILE, path.parent)
    )


def read_note(path: Path) -> str:
    """Return the start of a small side file, or an empty string if it cannot be read."""
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(NOTE_BYTES)
    except OSError:
        return ""


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_note(path))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def repo_folder_of(path: Path) -> Path | None:
    """Return the repository's folder in a Hub cache if the path is one of its blobs or snapshot files."""
    for folder in path.parents:
        if REPO_FOLDER.fullmatch(folder.name):
            first, *rest = path.relative_to(folder).parts
            is_blob = first == "blobs" and len(rest) == 1 and BLOB_NAME.fullmatch(rest[0])
            if is_blob or (first == "snapshots" and len(rest) > 1 and SHA1.fullmatch(rest[0])):
                return folder
    return None


def _repo_named(folder: str) -> str:
    return folder.removeprefix("datasets--").replace("--", "/")


def _commit(text: str) -> str | None:
    return text if SHA1.fullmatch(text) else None


def _hub_cache(path: Path, links: Sequence[Path]) -> Origin | None:
    home = repo_folder_of(path)
    paths = [path, *links]
    if home is None:
        is_shared = path.parent.parent.name == "blobs" and path.parent.name == path.name[:2]
        if not is_shared or not SHA256.fullmatch(path.name):
            return None
        form, home = Form.SHARED_BLOB, path.parents[2]
        paths += [home / line for line in read_note(path.with_suffix(".refs")).splitlines()]
    elif path.parent != home / "blobs":
        form = Form.HUB_SNAPSHOT
    else:
        form = Form.PARTIAL_DOWNLOAD if path.suffix == ".incomplete" else Form.HUB_BLOB

    repos, commits, preferred, name = set(), set(), [LAST_FLOAT32_REVISION], ""
    for known in paths:
        if folder := repo_folder_of(known):
            repos.add(_repo_named(folder.name))
            kind, commit, *inside = known.relative_to(folder).parts
            if kind == "snapshots":
                commits.add(commit)
                preferred.append(read_note(folder / "refs" / "main").strip())
                name = "/".join(inside)
    revision = next((commit for commit in (*preferred, *sorted(commits)) if commit in commits), None)
    return Origin(form, home, tuple(sorted(repos)), revision, name or _listed_name(home, path.name[:64]))


def _listed_name(home: Path, sha256: str) -> str:
    """Look up a blob's name in the cached listings. This serves for a blob that nothing links to."""
    for tree in sorted(home.glob("trees/*.json")):
        files = read_json(tree).get("files")
        for name, entry in files.items() if isinstance(files, dict) else ():
            if isinstance(entry, dict) and entry.get("lfs_sha256") == sha256:
                return str(name)
    return ""


def _datasets_download(path: Path) -> Origin | None:
    if not re.fullmatch(r"[0-9a-f]{64}(\.incomplete)?", path.name):
        return None
    url = read_json(path.with_suffix(".json")).get("url")
    if not isinstance(url, str):
        return None
    form = Form.PARTIAL_DOWNLOAD if path.suffix else Form.DATASETS_DOWNLOAD
    if match := HUB_URL.search(url):
        return Origin(form, path.parent, (match[1],), match[2], url[match.end() :])
    return Origin(form, path.parent)


def _arrow_cache(path: Path) -> Origin | None:
    """Recognise a file that `datasets` built, at `<owner>___<name>/<config>/<version>/<hash>/*.arrow`."""
    if path.suffix != ".arrow" or len(path.parts) < 6 or not VERSION.fullmatch(path.parts[-3]):
        return None
    dataset, config, _, folder = path.parts[-5:-1]
    form = Form.MAP_CACHE if MAP_RESULT.fullmatch(path.name) else Form.ARROW_CACHE
    if form == Form.ARROW_CACHE and not re.search(r"-train(-[0-9]+-of-[0-9]+)?$", path.stem):
        return None
    repo, commit = _downloaded_from(path.parent)
    repos = (dataset.replace("___", "/"),) if "___" in dataset else ()
    if dataset.endswith("___parquet") and repo:  # Older versions name the folder after the builder.
        repos = (repo,)
    return Origin(form, path.parent, repos, commit or (_commit(folder) if repos else None), f"{config}/")


def _downloaded_from(folder: Path) -> tuple[str | None, str | None]:
    """Return the repository and the commit that `datasets` recorded, as it did up to version 3.6."""
    checksums = read_json(folder / "dataset_info.json").get("download_checksums")
    match = HUB_URL.search(" ".join(checksums)) if isinstance(checksums, dict) else None
    return (match[1], match[2]) if match else (None, None)


def _saved_dataset(path: Path) -> Origin | None:
    folder = path.parent
    if path.suffix != ".arrow" or not os.path.lexists(folder / "state.json"):
        return None
    repo, commit = _downloaded_from(folder)
    home = folder.parent if os.path.lexists(folder.parent / "dataset_dict.json") else folder
    return Origin(Form.SAVED_DATASET, home, (repo,) if repo else (), commit)


def _local_dir(path: Path) -> Origin | None:
    for folder in path.parents:
        name = path.relative_to(folder).as_posix()
        if note := read_note(folder / ".cache" / "huggingface" / "download" / f"{name}.metadata"):
            return Origin(Form.LOCAL_DIR, folder, (), _commit(note.partition("\n")[0].strip()), name)
    return None


def _git(path: Path) -> Origin | None:
    if path.parts[-6:-3] == (".git", "lfs", "objects"):
        return Origin(Form.LFS_OBJECT, path.parents[5])
    home = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)
    if home is None or path.suffix != ".parquet":
        return None
    # A Git repository may be any project, so we count the file as part of a clone only if the remote is a
    # dataset or the path looks like that of a config's file.
    git, inside = home / ".git", path.relative_to(home)
    remote = re.search(
        r"url = \S*[/:]datasets/([\w.-]+/[\w.-]+?)(\.git)?/?$", read_note(git / "config"), re.M
    )
    if not remote:
        return Origin(Form.GIT_CLONE, home) if len(inside.parts) == 2 and inside.match("train-*") else None
    head = read_note(git / "HEAD").strip().removeprefix("ref: ")
    packed = re.search(rf"^(\S+) {re.escape(head)}$", read_note(git / "packed-refs"), re.M)
    loose = read_note(git / head).strip() if re.fullmatch(r"refs(/[\w-][\w.-]*)+", head) else head
    return Origin(Form.GIT_CLONE, home, (remote[1],), _commit(loose or (packed[1] if packed else "")))
