"""Write files atomically, and escape text from the data so that it cannot act as a command or formula."""

import itertools
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

from threedcs_common.errors import CannotRun

FORMULA_STARTS = ("=", "+", "-", "@")
SCRATCH_PREFIX = ".3dcs-check-"
STANDARD_OUTPUT = tuple(map(Path, ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")))


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the block raises nothing. Missing folders are made."""
    target = Path(path)
    try:
        if target in STANDARD_OUTPUT or (target.exists() and not target.is_file()):
            # A pipe or a device must not be replaced, and nor must a file that the shell appends to.
            with target.open("ab") as stream:
                yield stream
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder whose content moves to `path` only if the block raises nothing.

    `path` must not exist yet, or must be an empty folder.
    """
    # A run that was killed leaves its draft behind. That is ours, and must not block the next attempt.
    abandoned = {draft.parent for draft in path.glob(f"{SCRATCH_PREFIX}*/draft")}
    if path.exists() and (not path.is_dir() or set(path.iterdir()) - abandoned):
        raise CannotRun(f"{path} exists and is not an empty folder; it was left as it is")
    try:
        for folder in abandoned:
            shutil.rmtree(folder)
        # An existing folder cannot be replaced, as it may be the working directory or a mount point.
        home = path if path.exists() else path.absolute().parent
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=home) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            yield draft
            if home == path:
                for entry in list(draft.iterdir()):
                    entry.rename(path / entry.name)
            else:
                draft.rename(path)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def writing_scratch() -> Iterator[None]:
    """Blame an error in the block on the folder of temporary files, and not on the user's data."""
    try:
        yield
    except OSError as error:
        cause = f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror or error}"
        raise CannotRun(f"{cause}; set TMPDIR to a folder with more room") from None


def unused_name(pattern: str) -> str:
    """Return a path that does not exist, by trying "", "-2", "-3" and so on for the pattern's last `{}`."""
    before, _, after = pattern.rpartition("{}")
    names = (f"{before}{'' if number == 1 else f'-{number}'}{after}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def counted(count: int, plural: str, singular: str = "") -> str:
    return f"{count:,} {(singular or plural.removesuffix('s')) if count == 1 else plural}"


def in_words(names: Sequence[str], conjunction: str = "and") -> str:
    """Join names as a sentence does: `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def printable(text: str) -> str:
    """Spell out control and formatting characters, so that text cannot drive a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_safe(text: str) -> str:
    """Return the text as a CSV cell that a spreadsheet displays instead of running it as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def refuse_unwritable(path: str | os.PathLike[str]) -> None:
    """Raise `CannotRun` if the path is plainly unwritable, so that a long run does not fail at its end."""
    target = Path(path).absolute()
    if target.is_dir():
        raise CannotRun(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        return
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CannotRun(f"cannot write {path}: {folder} is not a folder that you may write to")


@cache
def versions_of(*libraries: str) -> Mapping[str, str]:
    """Return the version of each of these libraries, for the outputs that record them."""
    found = dict.fromkeys(libraries, "unknown")
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
