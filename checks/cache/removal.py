"""Which float32 copies may be removed, and removing them so that any interruption can be resumed."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from checks.cache.forms import BLOB_NAME, MAP_RESULT, Origin, read_json, repo_folder_of
from checks.cache.remedies import command
from checks.cache.report import CacheReport, Copy, Form
from checks.cache.walk import Walk
from schemas.errors import CannotRun
from schemas.sources.files import hash_file

HUB_FORMS = (Form.HUB_BLOB, Form.SHARED_BLOB, Form.HUB_SNAPSHOT)
CACHE_FORMS = (*HUB_FORMS, Form.PARTIAL_DOWNLOAD, Form.DATASETS_DOWNLOAD, Form.ARROW_CACHE, Form.MAP_CACHE)
BUILDER_FILES = re.compile(r"dataset_info\.json|LICENSE|tmp[a-z0-9_]{8}")
SET_ASIDE = ".removing-"
"""`datasets` does not look into a folder whose name starts with a dot; the scan does."""


def obstacle_to_removal(
    path: Path, links: Sequence[Path], place: Origin, walk: Walk, stale: set[Path]
) -> str | None:
    """Why a float32 copy must stay. `stale` holds all the float32 copies found."""
    if place.form not in CACHE_FORMS:
        return "it is not in a Hugging Face cache"
    if not place.is_published:
        origin = " and ".join(place.repos) or "an unknown source"
        return f"it came from {origin} and may not be there to fetch again"
    if place.form == Form.PARTIAL_DOWNLOAD:
        return "its download may still be under way"
    if place.form in (*HUB_FORMS, Form.ARROW_CACHE) and not walk.covers(place.home):
        return f"the scan did not see all of {place.home} (try {command('3dcs-check', 'cache', place.home)})"
    try:
        if place.form in HUB_FORMS and not is_as_downloaded(path, links, place):
            return "it is not what the Hub sent, and could not be fetched again"
        if place.form in (Form.ARROW_CACHE, Form.MAP_CACHE) and not _is_energies_config(place):
            return "it lies in the cache of another config"
        if place.form == Form.ARROW_CACHE and (stranger := _stranger_in(place.home, stale)):
            return f"its folder also holds {stranger}"
    except OSError as error:
        return f"{error.filename} cannot be read"
    return None


def is_as_downloaded(path: Path, links: Sequence[Path], place: Origin) -> bool:
    """A write through a snapshot's link changes the blob, and users do put files into snapshots."""
    if place.form == Form.HUB_SNAPSHOT:
        commit = path.relative_to(place.home).parts[1]
        files = read_json(place.home / "trees" / f"{commit}.json").get("files")
        if not isinstance(files, dict):
            return path.match("train*.parquet")
        entry = files.get(place.name)
        digests = [str(entry.get("lfs_sha256") or entry.get("blob_id"))] if isinstance(entry, dict) else [""]
    else:
        blobs = [path] if place.form == Form.HUB_BLOB else links
        digests = [
            blob.name for blob in blobs if blob.parent.name == "blobs" and BLOB_NAME.fullmatch(blob.name)
        ]
    try:
        return all(hash_file(path, "git-sha1" if len(one) == 40 else "sha256") == one for one in digests)
    except OSError:
        return False


def _is_energies_config(place: Origin) -> bool:
    is_mirror = place.repos[0].lower().endswith("traj-energies")
    return is_mirror or place.name.startswith("traj_energies")


def _stranger_in(folder: Path, stale: set[Path]) -> str | None:
    """The folder goes as a whole, for `datasets` takes an emptied one for a finished build."""
    for path in sorted(folder.iterdir()):
        is_prepared = path in stale and "-train" in path.name
        is_known = is_prepared or MAP_RESULT.fullmatch(path.name) or BUILDER_FILES.fullmatch(path.name)
        if not is_known or path.is_symlink() or not path.is_file():
            return path.name
    return None


@dataclass(frozen=True)
class Removal:
    paths: tuple[Path, ...]
    """In order. A float32 file goes after whatever depends on it, so that a later scan can carry on."""
    stamps: tuple[tuple[int, ...] | None, ...]
    folder: Path | None
    """If the paths are all of its files."""
    orphans: tuple[Path, ...]
    """Links of the user's own, which stay and will lead nowhere."""

    def carry_out(self) -> None:
        """Raises CannotRun, having touched nothing, if the files are no longer those of the plan."""
        try:
            has_grown = self.folder is not None and set(self.folder.iterdir()) != set(self.paths)
            if has_grown or tuple(map(_stamp, self.paths)) != self.stamps:
                raise CannotRun(f"left {self.folder or self.paths[-1]}: it changed after the scan")
            if self.folder is None:
                for path in self.paths:
                    path.unlink()
                return
            aside = self.folder
            if not aside.name.startswith(SET_ASIDE):
                aside = aside.rename(aside.with_name(f"{SET_ASIDE}{aside.name}-{os.getpid()}"))
            for path in self.paths:
                (aside / path.name).unlink()
            aside.rmdir()
        except OSError as error:
            raise CannotRun(f"cannot remove {error.filename}: {error.strerror}") from None


def plan_removals(report: CacheReport) -> list[Removal]:
    removable = [copy for copy in report.copies if copy.removable]
    folders = sorted({copy.path.parent for copy in removable if copy.form == Form.ARROW_CACHE})
    plan = []
    for folder in folders:
        copies = [copy for copy in removable if copy.path.parent == folder]
        prepared = {copy.path for copy in copies if copy.form == Form.ARROW_CACHE}
        paths = sorted(folder.glob("*"), key=lambda path: (path in prepared, path))
        plan.append(_removal(paths, copies, folder))
    plan += [_removal(list(_paths_of(copy)), [copy]) for copy in removable if copy.path.parent not in folders]
    return plan


def _removal(paths: list[Path], copies: Sequence[Copy], folder: Path | None = None) -> Removal:
    orphans = tuple(link for copy in copies for link in copy.links if link not in paths)
    return Removal(tuple(paths), tuple(map(_stamp, paths)), folder, orphans)


def _paths_of(copy: Copy) -> Iterator[Path]:
    if copy.form in HUB_FORMS:
        # A snapshot's link goes before the repository's, through which it leads.
        yield from sorted(filter(repo_folder_of, copy.links), key=lambda link: link.parent.name == "blobs")
    yield copy.path
    suffix = {Form.SHARED_BLOB: ".refs", Form.DATASETS_DOWNLOAD: ".json"}.get(copy.form)
    if suffix and copy.path.with_suffix(suffix).is_file():
        yield copy.path.with_suffix(suffix)


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
