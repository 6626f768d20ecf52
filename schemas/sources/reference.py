"""What `--rmd17` names: a path, or `download`."""

import os
from pathlib import Path

from schemas.sources.rmd17 import FrameCounts, Reference, unpack_reference


def open_reference(rmd17: str | os.PathLike[str], scratch: Path, release_frames: FrameCounts) -> Reference:
    if rmd17 == "download":
        from schemas.sources.rmd17_download import download_rmd17

        rmd17 = download_rmd17()
    return unpack_reference(Path(rmd17).expanduser(), scratch, release_frames)
