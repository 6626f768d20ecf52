"""Fetch the official rMD17 files into the user's cache."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import httpx2
from huggingface_hub.utils.tqdm import tqdm
from rich.filesize import decimal

from schemas.configs import OFFICIAL_FRAMES, RMD17_ATOMS
from schemas.errors import CannotRun
from schemas.sources.files import brief
from schemas.sources.hub_calls import MIN_PROGRESS_BYTES, patience
from schemas.sources.hub_repo import announce, require_space
from schemas.sources.rmd17 import MAX_NPZ_BYTES
from schemas.support.output import atomic_write, printable

__all__ = ["download_rmd17"]

DOI = "https://doi.org/10.6084/m9.figshare.12672038"


class OfficialFile(NamedTuple):
    url: str
    md5: str
    size: int
    """Of its arrays, before any compression; figshare's own figure is known only once it answers."""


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
        f"https://ndownloader.figshare.com/files/{number}",
        md5,
        # Per frame, at 8 bytes a value: three arrays of atoms × 3, and three single values.
        OFFICIAL_FRAMES[mol_type] * 8 * (9 * len(RMD17_ATOMS[mol_type]) + 3),
    )
    for mol_type, (number, md5) in _VERSION_4.items()
}


class _BadTransfer(Exception):
    pass


def download_rmd17() -> Path:
    """A folder with the ten .npz files, each verified by its MD5. Sound files are not fetched again."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "3dcs-check" / "rmd17"
    missing = {name: file for name, file in OFFICIAL_FILES.items() if _md5(folder / name) != file.md5}
    if missing:
        size = sum(file.size for file in missing.values())
        announce(f"Fetching about {decimal(size)} of rMD17 from figshare into {folder}")
        require_space(size, folder)
    for number, (name, file) in enumerate(missing.items(), 1):
        announce(f"  {number}/{len(missing)} {name}")
        try:
            _download(file, folder / name)
        except (_BadTransfer, httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = "it stalled" if isinstance(error, httpx2.TimeoutException) else brief(error)
            remedy = f"try again, or get the files from {DOI} and name their folder with --rmd17"
            raise CannotRun(printable(f"cannot fetch {name} from {file.url}: {cause}; {remedy}")) from None
    return folder


def _md5(path: Path) -> str | None:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    except OSError:
        return None


def _download(file: OfficialFile, path: Path) -> None:
    with httpx2.stream("GET", file.url, follow_redirects=True, timeout=patience()) as response:
        if response.status_code != 200:
            raise _BadTransfer(f"the server answers {response.status_code} {response.reason_phrase}")
        if response.headers.get("content-type", "").startswith("text/html"):
            raise _BadTransfer("the server sent an HTML page, not the file")
        total = int(response.headers.get("content-length", file.size))
        digest = hashlib.md5(usedforsecurity=False)
        bar = tqdm(desc=path.name, total=total, unit="B", unit_scale=True, leave=False, disable=None)  # type: ignore[no-untyped-call]
        with bar, atomic_write(path) as stream:
            for chunk in _bounded_chunks(response):
                stream.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
            if digest.hexdigest() != file.md5:
                raise _BadTransfer(f"its MD5 is {digest.hexdigest()}, not the official {file.md5}")


def _bounded_chunks(response: httpx2.Response) -> Iterator[bytes]:
    """A time-out on each read stops neither a trickle nor an endless body."""
    seconds = patience()
    arrived, mark, deadline = 0, 0, time.monotonic() + seconds
    for chunk in response.iter_bytes():
        arrived += len(chunk)
        if arrived > MAX_NPZ_BYTES:
            raise _BadTransfer("it is larger than any rMD17 file")
        if arrived - mark >= MIN_PROGRESS_BYTES:
            mark, deadline = arrived, time.monotonic() + seconds
        elif time.monotonic() > deadline:
            raise _BadTransfer("it stalled")
        yield chunk
