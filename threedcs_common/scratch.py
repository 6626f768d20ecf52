"""Scratch folders that a later run removes if their own run was killed."""

import glob
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _LOCK, _WORK = ".3dcs-scratch-", "lock", "work"


@contextmanager
def scratch_folder(home: Path | None, drafts: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder under `home`, or under the temporary folder, and remove it afterwards.

    First, this removes what killed runs have left: their scratch folders in `home`, and the `drafts`. A run
    holds a lock for as long as it lives, so the files of a run that is still at work are left alone. Every
    run that writes such drafts must therefore hold a scratch folder in the same `home` while it does so.
    """
    home = home or Path(tempfile.gettempdir())
    home.mkdir(parents=True, exist_ok=True)
    # The drafts are listed first, so that those of a run which starts in the meantime are spared.
    drafts = list(drafts)
    removed = [_remove_if_abandoned(work.parent) for work in list(home.glob(f"{_PREFIX}*/{_WORK}"))]
    for draft in drafts if all(removed) else ():
        with suppress(OSError):
            draft.unlink()
    ours = tempfile.TemporaryDirectory(prefix=_prefix_of_this_host(), dir=home, ignore_cleanup_errors=True)
    with ours as folder, ExitStack() as locks:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            locks.enter_context(FileLock(Path(folder, _LOCK)))
        # Other runs look for this inner folder, so they never find ours before it is locked.
        (work := Path(folder, _WORK).resolve()).mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def drafts_of(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield the unfinished files that `atomic_write` has started for these files of a folder."""
    for name in names:
        yield from folder.glob(f".{glob.escape(name[:100])}.{'[0-9a-f]' * 8}.tmp")


def _prefix_of_this_host() -> str:
    return f"{_PREFIX}{zlib.crc32(platform.node().encode()):08x}-"


def _remove_if_abandoned(folder: Path) -> bool:
    """Remove a scratch folder unless its run may still be alive, and say whether it was removed."""
    if not folder.name.startswith(_prefix_of_this_host()):
        return False  # On some network file systems, another machine's lock cannot be seen.
    try:
        with FileLock(folder / _LOCK, timeout=0):
            pass
    except (OSError, NotImplementedError):  # The lock is held, or cannot be tested.
        return False
    shutil.rmtree(folder, ignore_errors=True)
    return True
