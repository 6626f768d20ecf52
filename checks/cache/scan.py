"""Find the copies of traj_energies, and work out where each float32 one came from."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from checks.cache import remedies
from checks.cache.contents import Contents, examine, search
from checks.cache.forms import Origin, origin_of, read_json
from checks.cache.proof import HUB_FORMS, doubt_about
from checks.cache.readers import TELLING_SUFFIXES, NotOpened
from checks.cache.removal import obstacle_to_removal
from checks.cache.report import CacheReport, Cause, Copy, Form, Unexamined
from checks.cache.walk import Walk, default_roots, named_roots, walk
from schemas.dataset import LAST_FLOAT32_REVISION, MOL_TYPES
from schemas.sources.files import brief, sha256_of
from schemas.sources.naming import config_by_folder

PathName = str | os.PathLike[str]

PLACE_OF_ENERGIES = re.compile(r"traj[-_/\\]energies")
HINTS_IN_FOLDER = ("energies", "md17")
HINTS_IN_NAME = ("energ", "md17", *(name.removeprefix("rmd17_") for name in MOL_TYPES))


@dataclass(frozen=True)
class _Found:
    path: Path
    links: tuple[Path, ...]
    contents: Contents
    place: Origin

    @property
    def is_original(self) -> bool:
        """Whether it holds the values of a published revision, untouched by the user's code."""
        if not self.place.is_published or self.contents.is_narrow:
            return False
        is_of_a_download = self.place.form in (*HUB_FORMS, Form.DATASETS_DOWNLOAD, Form.ARROW_CACHE)
        return is_of_a_download and doubt_about(self.path, self.links, self.place) is None

    @cached_property
    def sha256(self) -> str | None:
        return sha256_of(self.path)

    @cached_property
    def download_size(self) -> object:
        """The size of the copy's original parquet file, which `datasets` keeps through maps and saves."""
        if self.path.suffix == ".arrow":
            return read_json(self.path.with_name("dataset_info.json")).get("download_size")
        with suppress(OSError):
            return self.path.stat().st_size
        return None


def scan_caches(paths: PathName | Iterable[PathName] | None = None) -> CacheReport:
    """Find the copies of traj_energies and judge each by its values, offline and without changing anything.

    Without `paths`, this scans the Hugging Face caches in use, and `data/hf` under `$THREE_DBENCH_HOME` and
    under the current folder. In named paths it also searches arrays, text and tables of any shape for rMD17
    energies. A named path that cannot be scanned raises `CannotRun`. Anything below it that is out of reach
    goes into `unexamined`.
    """
    named = named_roots([paths] if isinstance(paths, str | os.PathLike) else paths or ())
    roots = named or default_roots()
    walked = walk(roots)
    examiner = _Examiner(walked, [root.resolve() for root in named])
    found = list(filter(None, map(examiner.copy_in, sorted(walked.sniffed if named else walked.candidates))))
    originals = [one for one in found if one.is_original]
    stale = {one.path for one in found if one.contents.status == "float32" and one.place.form != Form.FILE}
    absolute = [root.absolute() for root in roots]
    copies = [_describe(one, originals, walked, stale, absolute if named else ()) for one in found]
    return CacheReport(
        tuple(dict.fromkeys(absolute)),
        len(walked.sniffed),
        tuple(copies),
        tuple(Unexamined(Path(path), reason) for path, reason in sorted(walked.unexamined.items())),
        tuple(examiner.unopened),
        tuple(map(Path, sorted(walked.broken_links))),
    )


@dataclass
class _Examiner:
    """Finds the copy in each file of a walk, and notes in the walk which files could not be examined."""

    walked: Walk
    named: Sequence[Path]
    """The paths that the user gave, with their links resolved."""
    unopened: list[Path] = field(default_factory=list)

    def copy_in(self, real: str) -> _Found | None:
        try:
            return self._copy_in(real)
        except Exception as error:  # noqa: BLE001 (Whatever one file holds, the others must be scanned.)
            cause = getattr(error, "strerror", None) or brief(error)
            self.walked.unexamined[real] = f"it cannot be read: {cause}"
            return None

    def _copy_in(self, real: str) -> _Found | None:
        # A blob in the Hub cache has its name only in the links to it.
        names = [real, *sorted(self.walked.links.get(real, ()))]
        table = _table_in(names) if real in self.walked.candidates else None
        if table and table.contents.status != "float64":
            return table
        # A table can hold the energies a second time, in a column of another name.
        contents = self._search(names) if self.named or _lies_among_energies(names) else None
        if contents is None or (table and contents.status == "float64"):
            return table
        path, *links = map(Path, names)
        return _Found(path, tuple(links), contents, Origin(Form.FILE, path.parent))

    def _search(self, names: Sequence[str]) -> Contents | None:
        real = names[0]
        if real.endswith((".incomplete", ".lock")) or real in self.walked.unexamined:
            return None
        name = next((name for name in names if name.lower().endswith(TELLING_SUFFIXES)), names[-1])
        try:
            # Files without a size are not read, because reading one in /proc can have side effects.
            is_read = os.path.getsize(real) or name.lower().endswith(TELLING_SUFFIXES)
            contents = search(Path(real), name) if is_read else None
        except FileNotFoundError:
            return None  # It was a temporary file of a running download.
        except NotOpened as left:
            is_suspect = Path(real) in self.named or any(map(_suggests_energies, (*names, *left.args)))
            self._note_unopened(real, is_suspect)
            return None
        if contents and contents.unopened:
            self._note_unopened(real, is_suspect=any(map(_suggests_energies, contents.unopened)))
        return contents

    def _note_unopened(self, real: str, is_suspect: bool) -> None:
        self.unopened.append(Path(real))
        if is_suspect:
            self.walked.unexamined[real] = remedies.FOR_UNOPENED


def _suggests_energies(path: str) -> bool:
    """Say whether a file's name hints at energies, or one of its three nearest folders does.

    PyTorch Geometric keeps them in float32 in files like `rmd17/aspirin/processed/data.pt`.
    """
    *folders, name = Path(path.lower()).parts[-4:]
    is_folder_hinting = any(hint in folder for folder in folders for hint in HINTS_IN_FOLDER)
    return is_folder_hinting or any(hint in name for hint in HINTS_IN_NAME)


def _table_in(names: Sequence[str]) -> _Found | None:
    """Return the copy in a file that has the shape of traj_energies. `names` are its path and its links."""
    contents = examine(Path(names[0]))
    if contents is None:
        return None
    path, *links = map(Path, names)
    place = origin_of(path, links)
    return _Found(path, tuple(links), contents, place) if _is_a_copy(path, contents, place) else None


def _lies_among_energies(names: Sequence[str]) -> bool:
    """Say whether the path names traj_energies. Such a table is searched whatever its columns are."""
    return any(map(PLACE_OF_ENERGIES.search, names))


def _is_a_copy(path: Path, contents: Contents, place: Origin) -> bool:
    """Say whether the file is a copy of traj_energies.

    If its bytes do not show that, its repository or its nearest folders must name the config.
    """
    listed = place.name and config_by_folder(str(PurePosixPath(f"{place.name}_").parent))
    if contents.status == "unreadable" and listed and listed != "traj_energies":
        return False
    if contents.is_recognised:
        return True
    if place.repos and not any("3dcs" in repo.lower() for repo in place.repos):
        return False
    nearby = [place.name.rpartition("/")[0]] if place.name else ["/".join(path.parts[-4:-1])]
    is_named = "traj_energies" in map(config_by_folder, (*nearby, *place.repos))
    if path.suffix == ".arrow":
        is_named |= read_json(path.with_name("dataset_info.json")).get("config_name") == "traj_energies"
    return is_named


def _describe(
    found: _Found, originals: Sequence[_Found], walked: Walk, stale: set[Path], named: Sequence[Path]
) -> Copy:
    path, contents, place = found.path, found.contents, found.place
    twins = [
        one for one in originals if one.download_size == found.download_size and one.sha256 == found.sha256
    ]
    # Several revisions can have the same bytes. We then name the last float32 one, which users know.
    revisions = [twin.place.revision for twin in twins if twin.place.revision]
    revision = place.revision or max(revisions, key=LAST_FLOAT32_REVISION.__eq__, default=None)
    cause, remedy, removable = None, None, False
    if contents.status == "float32":
        cause = "old-revision" if twins else _cause(found, originals)
        obstacle = obstacle_to_removal(path, found.links, place, walked, stale)
        remedy, removable = remedies.for_float32(path, place, cause, obstacle, named), obstacle is None
    elif contents.status == "unreadable":
        remedy = remedies.for_unreadable(path, place)
    form = Form.LFS_POINTER if contents.is_pointer else place.form
    return Copy(
        path, found.links, form, contents.status, contents.evidence, revision, cause, remedy, removable
    )


def _cause(found: _Found, originals: Sequence[_Found]) -> Cause:
    """Decide from related copies whether a float32 copy is of the old revision or the user's own cast.

    Its values cannot tell, because the old revision is the same cast of the same energies.
    """
    place = found.place
    if place.revision == LAST_FLOAT32_REVISION:
        return "old-revision"
    prepared = [one for one in originals if one.place.form == Form.ARROW_CACHE]
    beside_it = [one for one in prepared if one.place.home == place.home]
    for relatives in (
        beside_it,
        [one for one in originals if place.revision and one.place.revision == place.revision],
        [one for one in originals if found.download_size and one.download_size == found.download_size],
    ):
        statuses = {one.contents.status for one in relatives} - {"unreadable"}
        if statuses == {"float32"}:
            return "old-revision"
        # `datasets` itself narrows a float64 download, if the README declares a float32 feature.
        if statuses == {"float64"} and (relatives is beside_it or not found.contents.is_narrow):
            return "own-cast"
    return "unknown"
