"""Locate the caches, and find the files in them that start like a parquet or Arrow file."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from schemas.sources.files import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, PARQUET_MAGIC
from schemas.sources.layout import DATA_SUFFIXES
from threedcs_common.errors import CannotRun
from threedcs_common.file_heads import HEAD_BYTES

MAGICS = (PARQUET_MAGIC, ARROW_STREAM_MAGIC, ARROW_FILE_MAGIC)
LONGEST_ARROW_SCHEMA = 1 << 22
BYTES_OF_TEXT = b"\0\a\b\t\n\v\f\r\x1a\x1b" + bytes(range(32, 256))
"""The bytes that text may contain, which include the control codes of tables and terminal logs."""
TOOLKIT_DATA = Path("data/hf")
LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def is_text(data: bytes) -> bool:
    return not data.translate(None, BYTES_OF_TEXT)


def starts_like_a_table(head: bytes) -> bool:
    """Say whether a parquet or Arrow file starts with these bytes. Other files can share the magic number."""
    if head.startswith(ARROW_STREAM_MAGIC):
        return 0 < int.from_bytes(head[4:8], "little") < LONGEST_ARROW_SCHEMA
    return head.startswith(MAGICS) and not is_text(head)


def is_side_file(path: str) -> bool:
    """Say whether this is a `._NAME` file, in which macOS keeps the attributes of the file NAME."""
    return os.path.basename(path).startswith("._")


def _is_named_like_a_table(path: str) -> bool:
    return path.endswith(DATA_SUFFIXES) and not is_side_file(path)


def default_roots() -> list[Path]:
    """Return the caches in use, as huggingface_hub and `datasets` choose them, and the toolkit's data."""
    home = _setting("HF_HOME") or (_setting("XDG_CACHE_HOME") or _expanded("~/.cache")) / "huggingface"
    toolkit_home = _setting("THREE_DBENCH_HOME")
    roots = [
        _setting("HF_HUB_CACHE") or _setting("HUGGINGFACE_HUB_CACHE") or home / "hub",
        _setting("HF_DATASETS_CACHE") or home / "datasets",
        _setting("HF_DATASETS_DOWNLOADED_DATASETS_PATH"),
        _setting("HF_DATASETS_EXTRACTED_DATASETS_PATH"),
        _setting("HF_XET_CACHE") or home / "xet",
        toolkit_home / TOOLKIT_DATA if toolkit_home else None,
        TOOLKIT_DATA,
    ]
    return [root for root in roots if root and not _is_absent(root)]


def named_roots(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    roots = []
    for path in paths:
        root = os.path.expanduser(path)
        try:
            if not stat.S_ISREG(os.stat(root).st_mode):
                os.scandir(root).close()  # This also refuses a pipe or a device.
        except OSError as error:
            raise CannotRun(f"cannot scan {root!r}: {error.strerror}") from None
        roots.append(Path(root))
    return roots


def _setting(name: str) -> Path | None:
    return _expanded(os.environ[name]) if os.environ.get(name) else None


def _expanded(text: str) -> Path:
    return Path(os.path.expandvars(os.path.expanduser(text)))


def _is_absent(path: Path) -> bool:
    """Say whether the path does not exist. An unreadable path counts as existing, so that it is reported."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


@dataclass
class Walk:
    """What a walk through the folders has found.

    Paths have their links resolved, except for a link's own name. They are strings, as there may be millions.
    """

    candidates: set[str] = field(default_factory=set)
    links: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The symbolic links that were seen, by the file that they lead to."""
    folders: set[str] = field(default_factory=set)
    unexamined: dict[str, str] = field(default_factory=dict)
    sniffed: set[str] = field(default_factory=set)
    broken_links: set[str] = field(default_factory=set)
    upward_links: dict[str, str] = field(default_factory=dict)
    """The links that were not followed, each with the folder above it to which it leads."""
    _real_folders: dict[str, str] = field(default_factory=dict)

    def real_file(self, path: str) -> str:
        """Resolve a file's links. Each folder is resolved only once, because `realpath` is slow."""
        try:
            target = os.readlink(path)
        except OSError:  # It is not a link.
            return path
        folder, name = os.path.split(os.path.join(os.path.dirname(path), target))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return self.real_file(os.path.join(self._real_folders[folder], name))

    def covers(self, folder: Path) -> bool:
        """Say whether the walk has seen every link inside the folder."""
        missed = (path for path in self.unexamined if path in self.folders)
        return str(folder) in self.folders and not any(Path(path).is_relative_to(folder) for path in missed)


def walk(roots: Iterable[Path]) -> Walk:
    found = Walk()
    pending: list[str] = []
    for root in roots:
        _follow(os.path.normpath(os.path.join(os.path.realpath(root.parent), root.name)), found, pending)
    while pending:
        folder = pending.pop()
        if folder in found.folders:
            continue
        found.folders.add(folder)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        _follow(entry.path, found, pending, inside=folder)
                    elif entry.is_dir():
                        pending.append(entry.path)
                    elif entry.is_file():
                        _sniff(entry.path, found)
        except OSError as error:
            found.unexamined[folder] = f"it cannot be listed: {error.strerror}"
    for link, folder in found.upward_links.items():
        if folder not in found.folders:
            found.unexamined[link] = f"it leads up to {folder}, which is scanned only if you name it"
    return found


def _follow(path: str, found: Walk, pending: list[str], inside: str | None = None) -> None:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        if error.errno in LEADS_NOWHERE and inside:
            found.broken_links.add(path)
        else:
            found.unexamined[path] = f"it cannot be reached: {error.strerror}"
        return
    if stat.S_ISREG(mode):
        real = found.real_file(path)
        if real != path:
            found.links[real].add(path)
        _sniff(real, found)
        if _is_named_like_a_table(path):
            found.candidates.add(real)
    elif stat.S_ISDIR(mode):
        real = os.path.realpath(path)
        # A link upwards, to the home folder or to /, would widen the scan to all of it.
        if inside and Path(inside).is_relative_to(real):
            found.upward_links[path] = real
        else:
            pending.append(real)


def _sniff(path: str, found: Walk) -> None:
    """Note the file as a candidate if its suffix or its first bytes are those of a table."""
    if path in found.sniffed:
        return
    found.sniffed.add(path)
    # The suffix is enough, because the file may be damaged or an LFS pointer.
    if _is_named_like_a_table(path):
        found.candidates.add(path)
        return
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
        try:
            # Files without a size are not read, because reading one in /proc can have side effects.
            if os.fstat(descriptor).st_size and starts_like_a_table(os.read(descriptor, HEAD_BYTES)):
                found.candidates.add(path)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        pass  # It was a lock or a temporary file of a running download.
    except OSError as error:
        # In a shared cache we cannot read other users' lock files, but they hold no data.
        if not path.endswith(".lock"):
            found.unexamined[path] = f"it cannot be read: {error.strerror}"
