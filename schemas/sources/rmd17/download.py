"""Fetch the official rMD17 files into the user's cache."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pooch
from rich.filesize import decimal

from schemas.dataset import OFFICIAL_FRAMES, RMD17_ATOMS
from schemas.sources.files import brief
from schemas.sources.network import ATTEMPTS, announce, known_cause, require_space, timeout_seconds
from threedcs_common.errors import CannotRun
from threedcs_common.output import printable

ADDRESSES = ("https://ndownloader.figshare.com/files/{}", "https://api.figshare.com/v2/file/download/{}")
DOI = "https://doi.org/10.6084/m9.figshare.12672038"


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
        # Each frame has three arrays of atoms × 3 values and three single values, all of 8 bytes.
        OFFICIAL_FRAMES[mol_type] * 8 * (9 * len(RMD17_ATOMS[mol_type]) + 3),
    )
    for mol_type, (number, md5) in _VERSION_4.items()
}


def rmd17_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "3dcs-check", "rmd17")


def download_rmd17() -> Path:
    """Download whichever of the ten .npz files are missing or damaged, and return their folder.

    Even if this raises `CannotRun`, each file in the folder has its official MD5.
    """
    folder = rmd17_folder()
    for name, file in OFFICIAL_FILES.items():
        # pooch would leave a damaged file in place if it could not replace it.
        if (folder / name).is_file() and pooch.file_hash(folder / name, "md5") != file.md5:
            (folder / name).unlink()
    missing = {name: file for name, file in OFFICIAL_FILES.items() if not (folder / name).is_file()}
    if missing:
        size = sum(file.size for file in missing.values())
        announce(f"Fetching about {decimal(size)} of rMD17 from figshare into {folder}")
        require_space(size, folder)
    for name, file in missing.items():
        _download(name, file, folder)
    return folder


def _require_content(response: Any, **_: object) -> None:
    """Refuse a successful status that comes without the file, as figshare sends to suspected robots."""
    if 200 < response.status_code < 300:
        raise ValueError(f"the server answers {response.status_code} {response.reason}, without the file")


def _download(name: str, file: OfficialFile, folder: Path) -> None:
    downloader = pooch.HTTPDownloader(
        sys.stderr.isatty(),
        chunk_size=1 << 18,
        timeout=timeout_seconds(),
        hooks={"response": _require_content},
    )
    registry, causes = {name: f"md5:{file.md5}"}, []
    for url in file.urls:
        store = pooch.Pooch(folder, "", registry, urls={name: url}, retry_if_failed=ATTEMPTS - 1)
        try:
            store.fetch(name, downloader=downloader)
            return
        except (OSError, ValueError) as error:  # These cover all errors of requests, and a wrong MD5.
            # requests hides the reason for a failed connection at the end of a long message.
            reason = getattr(error.__context__, "reason", error)
            causes.append(f"from {url}: {known_cause(error) or brief(reason)}")
    remedy = f"try again, or get the files from {DOI} and name their folder with --rmd17"
    raise CannotRun(printable(f"cannot fetch {name} {', nor '.join(causes)}; {remedy}"))
