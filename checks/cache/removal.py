"""Decide which float32 copies may be removed, and remove them so that an interrupted run can be resumed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from checks.cache.forms import MAP_RESULT, Origin, repo_folder_of
from checks.cache.proof import BUILD_RECORD, HUB_FORMS, doubt_about, is_prepared
from checks.cache.remedies import command
from checks.cache.report import CacheReport, Copy, Form
from checks.cache.walk import Walk
from schemas.sources.files import DECODE_ERRORS
from threedcs_common.errors import CannotRun

CACHE_FORMS = (*HUB_FORMS, Form.PARTIAL_DOWNLOAD, Form.DATASETS_DOWNLOAD, Form.ARROW_CACHE, Form.MAP_CACHE)
SET_ASIDE = ".set-aside-"
"""The prefix of a folder that is being removed. `datasets` ignores hidden folders, but our scan does not."""


def obstacle_to_removal(
    path: Path, links: Sequence[Path], place: Origin, walk: Walk, stale: set[Path]
) -> str | None:
    """Return the reason why a float32 copy must stay, or None. `stale` holds all the float32 copies found."""
    if place.form not in CACHE_FORMS:
        return "it is not in a Hugging Face cache"
    if not place.is_published:
        origin = " and ".join(place.repos) or "an unknown source"
        return f"it came from {origin} and may not be there to fetch again"
    if place.form == Form.PARTIAL_DOWNLOAD:
        return "its download may still be under way"
    if place.form in (*HUB_FORMS, Form.ARROW_CACHE) and not walk.covers(place.home):
        return f"the scan did not see all of {place.home} (try {command('3dcs-check', 'cache', place.home)})"
    if place.form in (Form.ARROW_CACHE, Form.MAP_CACHE) and not _is_energies_config(place):
        return "it lies in the cache of another config"
    if doubt := doubt_about(path, links, place):
        return doubt
    try:
        if place.form == Form.ARROW_CACHE and (stranger := _stranger_in(place.home, stale)):
            return f"its folder also holds {stranger}"
    except DECODE_ERRORS:
        return f"part of {place.home} cannot be read"
    return None


def _is_energies_config(place: Origin) -> bool:
    is_mirror = place.repos[0].lower().endswith("traj-energies")
    return is_mirror or place.name.startswith("traj_energies")


def _stranger_in(folder: Path, stale: set[Path]) -> str | None:
    """Return the name of a file in an Arrow cache's folder that keeps us from removing the folder, or None.

    The folder must go as a whole, because `datasets` takes whatever is left for a finished build.
    """
    for path in sorted(folder.iterdir()):
        is_known = path.name in (BUILD_RECORD, "LICENSE") or MAP_RESULT.fullmatch(path.name)
        if path.is_symlink() or not path.is_file() or not (is_known or (path in stale and is_prepared(path))):
            return path.name
    return None


@dataclass(frozen=True)
class Removal:
    paths: tuple[Path, ...]
    """The files in the order of removal.

    A file goes before whatever proves it to be a download, so that a later scan can carry on.
    """
    stamps: tuple[tuple[int, ...] | None, ...]
    folder: Path | None
    """The folder to remove as a whole, if `paths` and `kept` are all of its files."""
    orphans: tuple[Path, ...]
    """The user's own links to these files. They stay, and will lead nowhere."""
    kept: tuple[Path, ...] = ()
    """The files of the folder that are not proved to be rebuildable. They move to `aside`."""

    @property
    def aside(self) -> Path | None:
        """The hidden name that the folder gets before its files are deleted."""
        if self.folder is None or self.folder.name.startswith(SET_ASIDE):
            return self.folder
        return self.folder.with_name(f"{SET_ASIDE}{self.folder.name}-{os.getpid()}")

    def lines(self) -> Iterator[str]:
        """Describe the removal, for the plan that the user confirms."""
        if self.folder:
            yield f"  {self.folder}, a folder that holds"
        yield from (f"    {path.name}" if self.folder else f"  {path}" for path in self.paths)
        yield from (f"    ({path.name} is kept, in {self.aside})" for path in self.kept)
        yield from (f"    (your link {link} stays, and will lead nowhere)" for link in self.orphans)

    def carry_out(self) -> None:
        """Remove the files. If they changed after the scan, raise CannotRun and touch nothing."""
        try:
            has_grown = self.folder is not None and set(self.folder.iterdir()) != {*self.paths, *self.kept}
            if has_grown or tuple(map(_stamp, self.paths)) != self.stamps:
                raise CannotRun(f"left {self.folder or self.paths[-1]}: it changed after the scan")
            if self.folder is None or self.aside is None:
                for path in self.paths:
                    path.unlink()
                return
            aside = self.folder.rename(self.aside)
            for path in self.paths:
                (aside / path.name).unlink()
            if not self.kept:
                aside.rmdir()
        except OSError as error:
            raise CannotRun(f"cannot remove {error.filename}: {error.strerror}") from None


def plan_removals(report: CacheReport) -> list[Removal]:
    removable = [copy for copy in report.copies if copy.removable]
    folders = sorted({copy.path.parent for copy in removable if copy.form == Form.ARROW_CACHE})
    plan = []
    for folder in folders:
        copies = [copy for copy in removable if copy.path.parent == folder]
        paths = [copy.path for copy in sorted(copies, key=lambda copy: copy.form == Form.ARROW_CACHE)]
        kept = sorted(set(folder.iterdir()) - set(paths))
        # If map results are kept, the build record stays too, because it shows where they came from.
        if kept == [folder / BUILD_RECORD]:
            paths, kept = paths + kept, []
        plan.append(_removal(paths, copies, folder, kept))
    plan += [_removal(list(_paths_of(copy)), [copy]) for copy in removable if copy.path.parent not in folders]
    return plan


def _removal(
    paths: list[Path], copies: Sequence[Copy], folder: Path | None = None, kept: Sequence[Path] = ()
) -> Removal:
    orphans = tuple(link for copy in copies for link in copy.links if link not in paths)
    return Removal(tuple(paths), tuple(map(_stamp, paths)), folder, orphans, tuple(kept))


def _paths_of(copy: Copy) -> Iterator[Path]:
    if copy.form in HUB_FORMS:
        # A snapshot's link points at the link in `blobs`, so it is removed first.
        yield from sorted(
            filter(_is_the_clients_link, copy.links), key=lambda link: link.parent.name == "blobs"
        )
    yield copy.path
    suffix = {Form.SHARED_BLOB: ".refs", Form.DATASETS_DOWNLOAD: ".json"}.get(copy.form)
    if suffix and copy.path.with_suffix(suffix).is_file():
        yield copy.path.with_suffix(suffix)


def _is_the_clients_link(link: Path) -> bool:
    """Say whether huggingface_hub made this link. It links into `blobs`, while a user links to a snapshot."""
    return repo_folder_of(link) is not None and "blobs" in link.readlink().parts[-3:-1]


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Return values that change when the file is replaced or written to, or None if it is gone."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
