"""Open the reference that `--rmd17` names, which is a path or the word `download`."""

import os
from dataclasses import replace
from pathlib import Path

from schemas.dataset import MOL_TYPES
from schemas.errors import CannotRun
from schemas.sources.rmd17 import FrameCounts, Reference, unpack_reference


def open_reference(rmd17: str | os.PathLike[str], scratch: Path, release_frames: FrameCounts) -> Reference:
    """Return the reference. If the download fails, the run goes on with the molecules that did arrive."""
    if rmd17 != "download":
        return unpack_reference(Path(rmd17).expanduser(), scratch, release_frames)
    from schemas.sources.rmd17_download import download_rmd17, rmd17_folder

    try:
        folder = download_rmd17()
    except CannotRun as error:
        folder = rmd17_folder()
        rest = Reference(str(folder), scratch, {}, {})
        rest = unpack_reference(folder, scratch, release_frames) if folder.is_dir() else rest
        return replace(rest, problems={name: str(error) for name in MOL_TYPES if name not in rest.frames})
    return unpack_reference(folder, scratch, release_frames)
