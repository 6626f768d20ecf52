"""The result of a scan of the caches, as values, as JSON and as lines for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from threedcs_common.output import counted

Status = Literal["float32", "float64", "unreadable"]
Cause = Literal["old-revision", "own-cast", "unknown"]

MAX_PATHS_SHOWN = 10
CAUSES = {
    "old-revision": "from an old revision",
    "own-cast": "cast by your own code",
    "unknown": "from an old revision, or cast after the download",
    None: None,
}


class Form(StrEnum):
    """The way in which a copy is stored, which shows what put it there."""

    HUB_BLOB = "hub-blob"
    SHARED_BLOB = "shared-blob"
    HUB_SNAPSHOT = "hub-snapshot"
    PARTIAL_DOWNLOAD = "partial-download"
    DATASETS_DOWNLOAD = "datasets-download"
    ARROW_CACHE = "arrow-cache"
    MAP_CACHE = "map-cache"
    LOCAL_DIR = "local-dir"
    SAVED_DATASET = "saved-dataset"
    GIT_CLONE = "git-clone"
    LFS_OBJECT = "lfs-object"
    LFS_POINTER = "lfs-pointer"
    FILE = "file"


class Unexamined(NamedTuple):
    """A folder or file that could hide a copy."""

    path: Path
    reason: str


@dataclass(frozen=True)
class Copy:
    """One real file that holds traj_energies."""

    path: Path
    links: tuple[Path, ...]
    """The symbolic links that lead to it."""
    form: Form
    status: Status
    evidence: str
    revision: str | None
    cause: Cause | None
    """The reason why the copy is float32, or None if it is not."""
    remedy: str | None
    """What the user should do about the copy, or None if it is float64."""
    removable: bool
    """Whether `--fix` removes it."""

    def lines(self) -> Iterator[str]:
        yield f"{self.status}  {self.path}"
        facts = (self.form, f"revision {self.revision or 'unknown'}", CAUSES[self.cause])
        yield f"  form    {', '.join(filter(None, facts))}"
        yield from (f"  link    {link}" for link in self.links)
        if self.remedy:
            yield f"  found   {self.evidence}"
            yield f"  remedy  {self.remedy}"


@dataclass(frozen=True)
class CacheReport:
    roots: tuple[Path, ...]
    files: int
    """The number of files that were looked at."""
    copies: tuple[Copy, ...]
    unexamined: tuple[Unexamined, ...]
    unopened: tuple[Path, ...]
    """The files that we never load, such as pickles. Those that may hold energies are also `unexamined`."""
    broken_links: tuple[Path, ...] = ()
    """The links that lead to no file. Nothing can be loaded through them, so they hide no copy."""

    @property
    def float32(self) -> tuple[Copy, ...]:
        return tuple(copy for copy in self.copies if copy.status == "float32")

    @property
    def exit_code(self) -> int:
        """This is 1 if a float32 copy exists, 2 if one cannot be ruled out, and 0 otherwise."""
        if self.float32:
            return 1
        never_loaded = (Form.PARTIAL_DOWNLOAD, Form.LFS_POINTER)
        is_damaged = any(
            copy.status == "unreadable" and copy.form not in never_loaded for copy in self.copies
        )
        return 2 if is_damaged or self.unexamined else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "copies": [
                vars(copy) | {"path": str(copy.path), "links": list(map(str, copy.links))}
                for copy in self.copies
            ],
            "roots": list(map(str, self.roots)),
            "files": self.files,
            "unexamined": [{"path": str(path), "reason": reason} for path, reason in self.unexamined],
            "unopened": list(map(str, self.unopened)),
            "broken_links": list(map(str, self.broken_links)),
        }

    def lines(self) -> Iterator[str]:
        if not self.roots:
            yield "There is no Hugging Face cache and no data/hf here. Name a folder to scan it."
            return
        yield f"Scanned {counted(self.files, 'files')} in"
        yield from (f"  {root}" for root in self.roots)
        for copy in sorted(self.copies, key=lambda copy: copy.status):
            yield ""
            yield from copy.lines()
        reasons = dict(self.unexamined)
        yield from _listed("broken link", list(map(str, self.broken_links)))
        yield from _listed("not opened", [str(path) for path in self.unopened if path not in reasons])
        yield from _listed("not examined", [f"{path}: {reason}" for path, reason in reasons.items()])
        yield ""
        yield self.summary()

    def summary(self) -> str:
        counts = Counter(copy.status for copy in self.copies)
        statuses = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        copies = counted(len(self.copies), "copies", "copy")
        text = f"{copies} of traj_energies: {statuses}." if counts else "No copy of traj_energies was found."
        if self.unopened:
            text += f" Not opened: {counted(len(self.unopened), 'files')}, such as pickles."
        if self.broken_links:
            text += f" Not followed: {counted(len(self.broken_links), 'broken links')}."
        if self.unexamined:
            text += f" {counted(len(self.unexamined), 'paths')} could not be examined."
        return f"{text} A float32 copy cannot be ruled out." if self.exit_code == 2 else text


def _listed(label: str, entries: Sequence[str]) -> Iterator[str]:
    if entries:
        yield ""
    yield from (f"{label}  {entry}" for entry in entries[:MAX_PATHS_SHOWN])
    if len(entries) > MAX_PATHS_SHOWN:
        yield f"{label}  {len(entries) - MAX_PATHS_SHOWN:,} more, which --json lists"
