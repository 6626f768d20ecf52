"""Fetch the official rMD17 files into the user's cache."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import httpx2
from rich.filesize import decimal

from schemas.dataset import OFFICIAL_FRAMES, RMD17_ATOMS
from schemas.errors import CannotRun
from schemas.sources.files import brief
from schemas.sources.waiting import (
    DownloadError,
    Progress,
    announce,
    refusal,
    require_space,
    retried,
    stalled,
    timeout_seconds,
)
from schemas.support.output import atomic_write, printable, user_cache

ADDRESSES = ("https://ndownloader.figshare.com/files/{}", "https://api.figshare.com/v2/file/download/{}")
DOI = "https://doi.org/10.6084/m9.figshare.12672038"
MAX_NPZ_BYTES = 1 << 30


class OfficialFile(NamedTuple):
    urls: tuple[str, ...]
    """The addresses to try, in order."""
    md5: str
    size: int
    """The size of its arrays before compression. The true size is known only once figshare answers."""


_VERSION_4 = {
    "rmd17_aspirin": (62265757, "17fd6fb69066888613f7e16b358a7553"),
    "rmd17_azobenzene": (62265754, "be79df918468eb3579aa73a0becf7390"),
    "rmd17_benzene": (62265739, "18c9242bc90fbf28215f6dd81e650f16"),
    "rmd17_ethanol": (62265733, "eb837fb8deb27d4e0d52f71a03aff776"),
    "rmd17_malonaldehyde": (62265736, "cdc1d70c0c34062ddde6e5071eb6fe21"),
    "rmd17_naphthalene": (62265751, "0efba19c9907e3852318b1e6008b3b9e"),
    "rmd17_paracetamol": (62265760, "ba10784f7b67635427085f6d7ec2dd97"),
    "rmd17_salicylic": (62265748, "900fedf242da438400fa4293348d7dd1"),
    "rmd17_toluene": (62265742, "0f2913d51f8149c90ab28d697a076f64"),
    "rmd17_uracil": (62265745, "992a4479c28a07e0cce6da964805be31"),
}
OFFICIAL_FILES: Mapping[str, OfficialFile] = {
    f"{mol_type}.npz": OfficialFile(
        tuple(address.format(number) for address in ADDRESSES),
        md5,
        # Per frame, at 8 bytes a value: three arrays of atoms × 3, and three single values.
        OFFICIAL_FRAMES[mol_type] * 8 * (9 * len(RMD17_ATOMS[mol_type]) + 3),
    )
    for mol_type, (number, md5) in _VERSION_4.items()
}


def rmd17_folder() -> Path:
    return user_cache() / "rmd17"


def download_rmd17() -> Path:
    """Download whichever of the ten .npz files are missing or damaged, and return their folder.

    Even if this raises `CannotRun`, each file in the folder has its official MD5.
    """
    folder = rmd17_folder()
    missing = {name: file for name, file in OFFICIAL_FILES.items() if _md5(folder / name) != file.md5}
    for name in missing:
        if (folder / name).is_file():
            (folder / name).unlink()
    if missing:
        size = sum(file.size for file in missing.values())
        announce(f"Fetching about {decimal(size)} of rMD17 from figshare into {folder}")
        require_space(size, folder)
    for number, (name, file) in enumerate(missing.items(), 1):
        announce(f"  {number}/{len(missing)} {name}")
        _download(file, folder / name)
    return folder


def _md5(path: str | Path) -> str | None:
    try:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    except OSError:
        return None


def _download(file: OfficialFile, path: Path) -> None:
    causes = []
    with atomic_write(path) as draft:
        for url in file.urls:
            try:
                return retried(partial(_attempt, url, file, draft))
            except DownloadError as failure:
                causes.append(f"from {url}: {failure}")
        remedy = f"try again, or get the files from {DOI} and name their folder with --rmd17"
        raise CannotRun(printable(f"cannot fetch {path.name} {', nor '.join(causes)}; {remedy}"))


def _attempt(url: str, file: OfficialFile, draft: BinaryIO) -> None:
    """Make one attempt to download the file, resuming at the end of what `draft` already holds."""
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={draft.tell()}-"} if draft.tell() else {})
    try:
        with httpx2.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=timeout_seconds()
        ) as reply:
            _receive(reply, draft, file.size)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DownloadError(
            stalled() if isinstance(error, httpx2.TimeoutException) else brief(error), 0
        ) from None
    draft.flush()
    if (found := _md5(draft.name)) != file.md5:
        draft.truncate(draft.seek(0))
        raise DownloadError(f"its MD5 is {found}, not the official {file.md5}", 0)


def _receive(response: httpx2.Response, draft: BinaryIO, size: int) -> None:
    status = response.status_code
    if status == 416:  # The line broke after the last byte.
        return
    if status not in (200, 206):
        raise refusal(f"the server answers {status} {response.reason_phrase}", status, response.headers)
    if response.headers.get("content-type", "").startswith("text/html"):
        raise DownloadError("the server sent an HTML page, not the file")
    if status == 200:
        draft.truncate(draft.seek(0))
    with Progress(size, draft.tell()) as progress:
        # A time-out on each read stops neither a trickle nor an endless body.
        for chunk in response.iter_bytes():
            draft.write(chunk)
            if draft.tell() > MAX_NPZ_BYTES:
                draft.truncate(draft.seek(0))
                raise DownloadError("it is larger than any rMD17 file")
            if progress.has_stalled(draft.tell()):
                raise DownloadError(stalled(), 0)
