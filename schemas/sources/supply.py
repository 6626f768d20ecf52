"""Fetch the files of a run in the background, in the order of their use, and delete those that are streamed.

Keeping and streaming differ only in where a file lands, and in whether it is deleted after its last use.
"""

import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Self

from rich.filesize import decimal

from schemas.sources.files import DataFile, Remote, brief
from schemas.sources.network import announce, free_bytes, require_space
from threedcs_common.errors import CannotRun
from threedcs_common.output import counted, writing_scratch

MAX_STREAMED_FILES = 3
SECONDS_BETWEEN_LOOKS = 0.1
"""A wait is cut into short ones, because a Ctrl-C just before a long wait would be lost."""
SPARE_SHARE = 0.15
"""A download is kept only if the disk has this much more room, which the run's own scratch files may need."""


class Supply:
    """A context in which the files arrive. `uses` names a file as often as it will be released."""

    def __init__(self, uses: Iterable[DataFile], *, may_stream: bool = True) -> None:
        remote = [(file, file.remote) for file in uses if file.remote]
        self._uses = Counter(file.path for file, _ in remote)
        self._files = list({file.path: (file, origin) for file, origin in remote}.values())
        self._may_stream = may_stream
        self._scratch: Path | None = None
        self._streams = self._has_stopped = False
        self._changed = threading.Condition()
        self._arrived: dict[Path, Path] = {}
        self._held: dict[Path, Path] = {}
        """The folder of each streamed file that is on the disk, or on its way there."""
        self._failure: CannotRun | None = None
        self._in_transit: tuple[Remote, str, set[Path]] | None = None
        self.is_fetching = False

    def __enter__(self) -> Self:
        missing = [(file, origin) for file, origin in self._files if not origin.on_disk(file.name)]
        self._streams = any(origin.streams for _, origin in self._files)
        if missing:
            self._choose_where_files_land(missing)
        if self._files:
            self.is_fetching = bool(missing)
            threading.Thread(target=self._fetch_all, name="downloads", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop, and leave nothing unfinished behind. A transfer under way cannot be aborted from here."""
        with self._changed:
            self._has_stopped = True
            self._changed.notify_all()
        if in_transit := self._in_transit:
            origin, name, of_others = in_transit
            for path in origin.partial_downloads(name) - of_others:
                path.unlink(missing_ok=True)
        self._remove_scratch()

    def arrived(self, file: DataFile) -> DataFile | None:
        """Return the file at its path, or None if it is still on its way after a short wait.

        This raises `CannotRun` if the file will never arrive.
        """
        if not file.remote:
            return file
        with self._changed:
            self._changed.wait_for(lambda: file.path in self._arrived or self._failure, SECONDS_BETWEEN_LOOKS)
            if file.path in self._arrived:
                return file.at(self._arrived[file.path])
            if self._failure or self._has_stopped:
                raise self._failure or CannotRun("the run was stopped")
        return None

    def awaited(self, file: DataFile) -> DataFile:
        while (here := self.arrived(file)) is None:
            pass
        return here

    def release(self, file: DataFile) -> None:
        """Say that one use of the file is over."""
        with self._changed:
            self._uses[file.path] -= 1
            if not self._uses[file.path] and file.path in self._held:
                shutil.rmtree(self._held.pop(file.path), ignore_errors=True)
                self._changed.notify_all()

    def _choose_where_files_land(self, missing: Sequence[tuple[DataFile, Remote]]) -> None:
        size, cache = sum(file.size for file, _ in missing), missing[0][1].cache
        origins = " and ".join(dict.fromkeys(str(origin) for _, origin in missing))
        what = f"{decimal(size)} in {counted(len(missing), 'files')} from {origins}"
        if not self._may_stream:
            require_space(size, cache)
        elif not self._streams and (free := free_bytes(cache)) < size * (1 + SPARE_SHARE):
            announce(f"{cache} has only {decimal(free)} free, so this run keeps nothing, as with --stream")
            self._streams = True
        if self._streams:
            largest, advice = max(file.size for file, _ in missing), "; set TMPDIR to a folder with more room"
            require_space(largest, Path(tempfile.gettempdir()), advice)
            with writing_scratch():
                self._scratch = Path(tempfile.mkdtemp(prefix="3dcs-check-"))
        announce(f"Streaming {what}" if self._streams else f"Fetching {what} into {cache}")

    def _fetch_all(self) -> None:
        try:
            for number, (file, origin) in enumerate(self._files):
                if self._has_stopped:
                    return
                path = self._stream(file, origin, number) if self._streams else self._keep(file, origin)
                with self._changed:
                    self._arrived[file.path] = path
                    self._changed.notify_all()
        except Exception as error:  # noqa: BLE001  (a thread that died in silence would leave the run waiting)
            crash = CannotRun(f"the download crashed: {type(error).__name__}: {brief(error)}")
            with self._changed:
                self._failure = error if isinstance(error, CannotRun) else crash
                self._changed.notify_all()
        finally:
            self.is_fetching = False
            if self._has_stopped:  # The client may have made its folders again after they were removed.
                self._remove_scratch()

    def _keep(self, file: DataFile, origin: Remote) -> Path:
        self._in_transit = origin, file.name, origin.partial_downloads(file.name)
        try:
            return origin.download(file.name)
        finally:
            self._in_transit = None

    def _stream(self, file: DataFile, origin: Remote, number: int) -> Path:
        if cached := origin.on_disk(file.name):
            return cached
        if (scratch := self._scratch) is None:
            raise CannotRun(f"{file.name} was removed from the cache during the run")
        with self._changed:
            self._changed.wait_for(lambda: self._has_stopped or self._has_room_for(file, scratch))
            if self._has_stopped:
                raise CannotRun("the run was stopped")
            folder = self._held[file.path] = scratch / str(number)
        return origin.download(file.name, folder)

    def _has_room_for(self, file: DataFile, scratch: Path) -> bool:
        """Fewer files are held on a small disk, where twice a file's size is left for other scratch files."""
        is_roomy = len(self._held) < MAX_STREAMED_FILES and free_bytes(scratch) > 2 * file.size
        return is_roomy or not self._held

    def _remove_scratch(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def arriving(files: Sequence[DataFile]) -> Generator[DataFile, None, None]:
    """Yield each file once it is on this machine. A streamed one is deleted when the next is asked for."""
    with Supply(files) as supply:
        for file in files:
            yield supply.awaited(file)
            supply.release(file)
