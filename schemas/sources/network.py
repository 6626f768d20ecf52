"""The timeout, the check of disk space and the error messages of downloads from the Hub and figshare."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from threedcs_common.errors import CannotRun
from threedcs_common.output import printable

TIMEOUT_VARIABLE, DEFAULT_TIMEOUT = "THREEDCS_TIMEOUT", 30.0
ATTEMPTS = 3


def announce(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def free_bytes(folder: Path) -> int:
    """Return the room on the disk of a folder, which need not exist yet."""
    with suppress(OSError):
        return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    return sys.maxsize  # If the folder is unusable, the download itself will say so.


def require_space(size: int, folder: Path, advice: str = "") -> None:
    """Raise `CannotRun` if the folder's disk does not have room for this many bytes."""
    if (free := free_bytes(folder)) < size:
        raise CannotRun(f"the download needs {decimal(size)}, but {folder} has {decimal(free)} free{advice}")


def timeout_seconds() -> float:
    """Return how many seconds to wait for a server that sends nothing."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT)
    with suppress(ValueError):
        if 0 < float(text) <= 86_400:
            return float(text)
    raise CannotRun(f"{TIMEOUT_VARIABLE} must be a number of seconds, up to a day, not {text!r}")


def known_cause(error: BaseException) -> str | None:
    """Describe an error that the user can do something about, or return None for any other.

    We go by the error's text, because requests and httpx each raise errors of several types for these.
    """
    if isinstance(error, TimeoutError) or "timed out" in str(error):
        return f"it stalled for {timeout_seconds():g} s ({TIMEOUT_VARIABLE} sets this limit)"
    if isinstance(error, ImportError | ValueError) and "SOCKS" in str(error):
        return "your settings name a SOCKS proxy, which needs `pip install socksio PySocks`"
    if isinstance(error, OSError) and error.errno:
        return ": ".join(map(str, filter(None, (error.filename, error.strerror))))
    return None
