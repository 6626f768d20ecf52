"""Let the controller fetch the files, while xdist's workers wait for the ones that their tests need.

xdist has no channel to a worker that is running, so each arrival is noted in a folder that all processes see.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from schemas.sources.files import DataFile
from schemas.sources.supply import SECONDS_BETWEEN_LOOKS, Supply
from threedcs_common.errors import CannotRun
from threedcs_common.output import write_text

RESERVED_BYTES = 4096


@dataclass(frozen=True)
class Arrivals:
    folder: Path

    def prepare(self) -> None:
        """Write the note of a failure in advance, because the failure may be that the disk is full."""
        write_text(self.folder / "reserve", " " * RESERVED_BYTES)

    def follow(self, supply: Supply, files: Sequence[DataFile]) -> None:
        """Note each of these files as it arrives, in the background."""

        def note_all() -> None:
            try:
                for file in files:
                    write_text(self._note_of(file), str(supply.awaited(file).path))
            except CannotRun as error:
                self.give_up(str(error))

        threading.Thread(target=note_all, name="arrivals", daemon=True).start()

    def give_up(self, reason: str) -> None:
        """Tell the workers that no more files will arrive."""
        with suppress(OSError):  # An earlier failure has been noted, or the run is over.
            with (self.folder / "reserve").open("r+", encoding="utf-8") as note:
                note.write(reason)
            (self.folder / "reserve").rename(self.folder / "failure")

    def awaited(self, file: DataFile | None) -> DataFile | None:
        """Return the file once it is on this machine, or raise `CannotRun` if it never will be."""
        while file and file.remote:
            if self._note_of(file).exists():
                return file.at(Path(self._note_of(file).read_text(encoding="utf-8")))
            if (self.folder / "failure").exists():
                raise CannotRun((self.folder / "failure").read_text(encoding="utf-8").rstrip())
            time.sleep(SECONDS_BETWEEN_LOOKS)
        return file

    def _note_of(self, file: DataFile) -> Path:
        return self.folder / xxh3_64_hexdigest(file.name.encode())
