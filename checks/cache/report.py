"""The result of a scan of the caches."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

Status = Literal["float32", "float64", "unreadable"]
Cause = Literal["old-revision", "own-cast", "unknown"]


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


@dataclass(frozen=True)
class CacheReport:
    roots: tuple[Path, ...]
    files: int
    """The number of files that were looked at."""
    copies: tuple[Copy, ...]
    unexamined: tuple[Unexamined, ...]

    @property
    def float32(self) -> tuple[Copy, ...]:
        return tuple(copy for copy in self.copies if copy.status == "float32")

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
        }
