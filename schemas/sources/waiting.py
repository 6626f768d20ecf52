"""The timeouts, retries and progress bar that downloads from the Hub and from figshare share."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from huggingface_hub.utils.tqdm import tqdm
from rich.filesize import decimal

from schemas.errors import CannotRun
from schemas.support.output import printable

TIMEOUT_VARIABLE, DEFAULT_TIMEOUT = "THREEDCS_TIMEOUT", 30.0
MIN_PROGRESS_BYTES = 16_384
"""A download that gains less than this within the timeout has stalled. This ends a trickle too."""
ATTEMPTS = 3
LONGEST_WAIT = 10
"""The longest `Retry-After` that we obey, as a multiple of the timeout. The Hub may ask for 5 minutes."""

T = TypeVar("T")


class DownloadError(Exception):
    """One attempt to reach a server failed. If `wait` is set, a retry after that many seconds may succeed."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


def announce(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def require_space(size: int, folder: Path) -> None:
    """Raise `CannotRun` if the folder's disk does not have room for this many bytes."""
    with suppress(OSError):  # The download will name a folder that cannot be used.
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        if free < size:
            raise CannotRun(f"the download needs {decimal(size)}, but {folder} has {decimal(free)} free")


def timeout_seconds() -> float:
    """Return how many seconds to wait for a server that makes no progress."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT)
    with suppress(ValueError):
        if 0 < float(text) <= 86_400:
            return float(text)
    raise CannotRun(f"{TIMEOUT_VARIABLE} must be a number of seconds, up to a day, not {text!r}")


def stalled() -> str:
    """Return the words for a download or a request that has timed out."""
    return f"it stalled for {timeout_seconds():g} s ({TIMEOUT_VARIABLE} sets this limit)"


class Progress(tqdm):
    def __init__(self, total: int, arrived: int = 0) -> None:
        super().__init__(total=total, unit="B", unit_scale=True, leave=False, disable=None)  # type: ignore[no-untyped-call]
        self._mark, self._marked_at = arrived, time.monotonic()

    def has_stalled(self, arrived: int, whole_files: int = 0) -> bool:
        """Show the bytes so far, and say if they have stopped. A whole file is progress, however small."""
        self.update(arrived - self.n)
        if (reached := arrived + whole_files * MIN_PROGRESS_BYTES) >= self._mark + MIN_PROGRESS_BYTES:
            self._mark, self._marked_at = reached, time.monotonic()
        return time.monotonic() - self._marked_at > timeout_seconds()


def refusal(answer: str, status: int, headers: Mapping[str, str]) -> DownloadError:
    """Return the error for an HTTP status, with the wait that the server asks for if a retry may help."""
    asked = re.findall(r"^([0-9]{1,12})$", headers.get("retry-after", ""))
    asked += re.findall(r"\br=0; ?t=([0-9]{1,12})", headers.get("ratelimit", ""))
    seconds = max(map(int, asked), default=0)
    if seconds:
        answer += f" and asks to wait {seconds:,} s"
    is_temporary = status in (408, 429) or status >= 500
    return DownloadError(answer, seconds if is_temporary else None)


def retried(attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, trying again after a failure that may pass."""
    for number in range(1, ATTEMPTS):
        try:
            return attempt()
        except DownloadError as failure:
            if failure.wait is None or failure.wait > LONGEST_WAIT * timeout_seconds():
                raise
            announce(f"Trying again: {failure}")
            time.sleep(max(failure.wait, number * timeout_seconds() / DEFAULT_TIMEOUT))
    return attempt()
