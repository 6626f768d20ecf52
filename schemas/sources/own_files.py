"""The folder `.3dcs-check/`, in which a release carries its own card file and its maintainers' waivers.

`load_dataset` ignores hidden folders. Nothing in this one is ever read as data, or run as code.
"""

from pathlib import Path

from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import TypedFile

FOLDER = ".3dcs-check"
OWN_CARD, OWN_WAIVERS = f"{FOLDER}/card.toml", f"{FOLDER}/waivers.toml"
KINDS = {OWN_CARD: "card file", OWN_WAIVERS: "waiver file"}
MAX_BYTES = 64 << 20


def refuse_if_too_large(size: int, label: str) -> None:
    if size > MAX_BYTES:
        raise CannotRun(f"{label} has {size:,} bytes, over the limit of {MAX_BYTES >> 20} MB")


def read_own_file(path: Path, name: str, label: str) -> TypedFile:
    """Read `OWN_CARD` or `OWN_WAIVERS`, which lies at this path. `label` names it in messages."""
    if not path.is_file():
        raise CannotRun(f"cannot read the {KINDS[name]} {label}: it is a broken link, or no regular file")
    refuse_if_too_large(path.stat().st_size, label)
    return TypedFile.read(path, KINDS[name], label)
