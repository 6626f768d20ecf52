"""Run a huggingface_hub call so that it ends in bounded time, with a result or a `CannotRun`.

Left alone, the client lists a tree with no time-out, obeys any Retry-After and takes its other time-outs
from the environment. So each call runs on a thread of its own, which the caller abandons when bytes stop
arriving. Hooks on the client's session, inert on all other threads, count bytes and end an abandoned call.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2
from huggingface_hub import errors, get_session
from huggingface_hub.utils import parse_ratelimit_headers, tqdm  # type: ignore[attr-defined]

from schemas.errors import CannotRun
from schemas.support.output import printable

__all__ = ["MIN_PROGRESS_BYTES", "WatchedProgress", "bounded", "patience"]

PATIENCE_VARIABLE = "THREEDCS_TIMEOUT"
DEFAULT_PATIENCE = 30.0
MIN_PROGRESS_BYTES = 16_384
"""Less than this within the patience is a stall, so that a trickle cannot last for ever."""
ATTEMPTS = 3
MAX_REQUESTS = 200
"""Of one call: the pages of a listing, or the resumptions of a download."""
CLEAN_UP_SECONDS = 2.5
OFFLINE_HINT = "set HF_HUB_OFFLINE=1 to use what is cached"

T = TypeVar("T")


def patience() -> float:
    """How many seconds to wait for a server that makes no progress."""
    text = os.environ.get(PATIENCE_VARIABLE) or str(DEFAULT_PATIENCE)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise CannotRun(f"{PATIENCE_VARIABLE} must be a number of seconds, up to a day, not {text!r}")
    return seconds


class _GiveUp(Exception):
    """Of a type that the client neither retries nor answers from its cache."""


class _Busy(_GiveUp):
    def __init__(self, response: httpx2.Response) -> None:
        limit, retry_after = (
            parse_ratelimit_headers(response.headers),
            response.headers.get("retry-after", ""),
        )
        self.wait = int(retry_after[:12]) if retry_after.isdecimal() else 0
        if limit and limit.remaining == 0:
            self.wait = max(self.wait, limit.reset_in_seconds)
        asks = f" and asks to wait {self.wait:,} s" if self.wait else ""
        status = f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
        super().__init__(f"the Hub answers {status}{asks}; try again later")


class _Watch:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self.requests = self.arrived = 0
        self.abandoned = False

    def advance(self, size: int) -> None:
        self.arrived += size
        if self.arrived >= MIN_PROGRESS_BYTES:
            self.arrived, self.deadline = 0, time.monotonic() + self.seconds

    def check(self) -> None:
        if self.abandoned:
            raise _GiveUp("abandoned")


_WATCH: ContextVar[_Watch | None] = ContextVar("hub_watch", default=None)


class WatchedProgress(tqdm):
    """A progress bar that is also a sign of life: Xet transfers bypass the session and its hooks."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._watch = _WATCH.get()
        super().__init__(*args, **options | {"leave": False})  # type: ignore[no-untyped-call]

    def update(self, n: float | None = 1) -> Any:
        if self._watch:
            self._watch.advance(max(int(n or 0), 0))
        return super().update(n)


class _WatchedBody(httpx2.SyncByteStream):
    def __init__(self, body: httpx2.SyncByteStream, watch: _Watch) -> None:
        self._body, self._watch = body, watch

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._body:
            self._watch.check()
            self._watch.advance(len(chunk))
            yield chunk

    def close(self) -> None:
        self._body.close()


def _before_request(request: httpx2.Request) -> None:
    if watch := _WATCH.get():
        watch.check()
        watch.requests += 1
        if watch.requests > MAX_REQUESTS:
            raise _GiveUp(f"it was not finished after {MAX_REQUESTS} requests")
        # Half, so that the client has time to resume a stalled transfer once.
        request.extensions["timeout"] = httpx2.Timeout(watch.seconds / 2).as_dict()


def _after_response(response: httpx2.Response) -> None:
    if watch := _WATCH.get():
        if response.status_code in (408, 429) or response.status_code >= 500:
            raise _Busy(response)
        if isinstance(response.stream, httpx2.SyncByteStream):
            response.stream = _WatchedBody(response.stream, watch)


def bounded(task: str, call: Callable[[], T]) -> T:
    """The result of `call`, tried again while the Hub is briefly busy. `task` completes "cannot ..."."""
    seconds, attempt = patience(), 1
    while True:
        try:
            return _watched(call, _Watch(seconds))
        except Exception as error:  # A misshapen reply can make the client raise anything.
            if not isinstance(error, _Busy) or attempt == ATTEMPTS or error.wait > seconds:
                raise CannotRun(printable(f"cannot {task}: {_cause(error)}")) from error
            time.sleep(max(error.wait, attempt * seconds / DEFAULT_PATIENCE))
            attempt += 1


def _watched(call: Callable[[], T], watch: _Watch) -> T:
    outcome: Future[T] = Future()

    def work() -> None:
        _WATCH.set(watch)
        try:
            # Added to the session in use, so that a user's own proxy or certificates stay in force.
            hooks = get_session().event_hooks
            if _before_request not in hooks["request"]:
                hooks["request"].append(_before_request)
                hooks["response"].append(_after_response)
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001  (raised again on the caller's thread)
            outcome.set_exception(error)

    threading.Thread(target=work, name="hub call", daemon=True).start()
    try:
        while not outcome.done():
            if (left := watch.deadline - time.monotonic()) <= 0:
                raise _GiveUp(
                    f"it stalled for {watch.seconds:g} s ({PATIENCE_VARIABLE} sets this limit); the Hub "
                    "is not answering, or another process is fetching the same file"
                )
            wait([outcome], left)  # Not `join`, which returns at once after a Ctrl-C.
    finally:
        watch.abandoned = True
        wait([outcome], CLEAN_UP_SECONDS)  # Lets the client delete its partial file and free its lock.
    return outcome.result()


def _cause(error: BaseException) -> str:
    text = " ".join(str(error).split())[:200] or type(error).__name__
    match error:
        case _GiveUp():
            return str(error)
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _cause(error.__cause__)
        case errors.RevisionNotFoundError():
            return "the repository has no such branch, tag, commit or pull request"
        case errors.GatedRepoError():
            return "the dataset is gated; ask for access on its page, then run `hf auth login`"
        case errors.RepositoryNotFoundError():
            return "the Hub has no such dataset, or it is private (`hf auth login` gives access)"
        case errors.HfHubHTTPError(response=response):
            hint = "; check the name and your token (`hf auth login`)"
            refused = response.status_code in (401, 403)
            return f"the Hub answers {response.status_code} {response.reason_phrase}{hint if refused else ''}"
        case httpx2.TimeoutException():
            return f"the Hub stalled ({PATIENCE_VARIABLE} sets the limit); try again, or {OFFLINE_HINT}"
        case httpx2.HTTPError():
            return f"the connection to the Hub failed ({text}); try again, or {OFFLINE_HINT}"
        case OSError():
            return text
    return f"the reply is not what a Hub sends ({text}); check HF_ENDPOINT and any proxy"
