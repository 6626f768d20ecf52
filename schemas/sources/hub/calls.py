"""Call huggingface_hub so that each call ends, with a result or with a `CannotRun` that names the cause.

We change none of the client's settings, so its own decide the transport and the time-outs of a download.
"""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from http.client import responses
from typing import Any, TypeVar
from urllib.parse import urlsplit

from huggingface_hub import constants, errors

from schemas.sources.files import brief
from schemas.sources.network import ATTEMPTS, DEFAULT_TIMEOUT, announce, known_cause, timeout_seconds
from threedcs_common.errors import CannotRun
from threedcs_common.output import printable

GATED = "the dataset is gated; ask for access on its page, then run `hf auth login`"
TRANSPORTS = ("httpx", "httpcore", "requests", "urllib3")
"""The HTTP libraries that the versions of huggingface_hub use. It lets their errors through unchanged."""
LONGEST_WAIT = 10
"""The longest `Retry-After` that we obey, as a multiple of the timeout. The Hub may ask for 5 minutes."""

T = TypeVar("T")


def ask(task: str, question: Callable[[], T]) -> T:
    """Return the answer to a short question, which must come within the timeout.

    `task` completes the message "cannot ..." if it fails. The question runs on a thread that we can abandon,
    as some of the client's requests have no timeout.
    """

    def answer(outcome: Future[T]) -> None:
        try:
            outcome.set_result(question())
        except Exception as error:  # noqa: BLE001  (it is raised again in the caller's thread)
            outcome.set_exception(error)

    def attempt() -> T:
        outcome: Future[T] = Future()
        threading.Thread(target=answer, args=[outcome], name="hub call", daemon=True).start()
        if not wait([outcome], timeout_seconds()).done:
            raise CannotRun(f"{_host(constants.ENDPOINT)} did not answer: {known_cause(TimeoutError())}")
        return outcome.result()

    return retried(task, attempt)


class WrongBytes(Exception):
    """A download does not have the digest that the Hub lists for it."""


def retried(task: str, attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, trying again after a failure that may pass."""
    timeout, failures = timeout_seconds(), 0
    while True:
        try:
            return attempt()
        except Exception as error:  # A misshapen reply can make the client raise anything.
            cause, pause = _diagnosis(error)
            failures += 1
            if pause is None or pause > LONGEST_WAIT * timeout or failures == ATTEMPTS:
                raise CannotRun(printable(f"cannot {task}: {cause}")) from error
        announce(f"Trying again: {cause}")
        time.sleep(max(pause, failures * timeout / DEFAULT_TIMEOUT))


def _diagnosis(error: BaseException) -> tuple[str, int | None]:
    """Return the cause of an error, and the seconds after which a retry may succeed, or None if none will."""
    match error:
        case CannotRun():
            return str(error), None
        case errors.LocalEntryNotFoundError(__cause__=BaseException() as cause):
            return _diagnosis(cause)
        case errors.RevisionNotFoundError():
            return "the repository has no such branch, tag, commit or pull request", None
        case errors.GatedRepoError():
            return GATED, None
        case errors.RepositoryNotFoundError():
            return "the Hub has no such dataset, or it is private (`hf auth login` gives access)", None
        case WrongBytes():
            return str(error), 0
        case _ if (response := getattr(error, "response", None)) is not None:
            return _refusal(response)
    if type(error).__module__.startswith(TRANSPORTS) and not isinstance(error, ValueError):
        hint = "try again, or set HF_HUB_OFFLINE=1 to use what is cached"
        if "timed out" in str(error):
            hint += "; HF_HUB_DOWNLOAD_TIMEOUT sets how long a download may be silent"
        return f"the connection to {_host_of(error)} failed ({brief(error)}); {hint}", 0
    if known := known_cause(error):
        return known, None
    hint = "check HF_ENDPOINT and any proxy" + ", or set HF_HUB_DISABLE_XET=1" * (
        not constants.HF_HUB_DISABLE_XET
    )
    return f"the reply of {_host_of(error)} is not what a Hub sends ({brief(error)}); {hint}", None


def _host_of(error: BaseException) -> str:
    with suppress(AttributeError, RuntimeError):  # httpx raises the latter for an error without a request.
        return _host(error.request.url)  # type: ignore[attr-defined]
    return _host(constants.ENDPOINT)


def _host(url: object) -> str:
    """Return the host and port of an address, without its password or its signature."""
    return urlsplit(str(url)).netloc.rpartition("@")[2]


def _refusal(response: Any) -> tuple[str, int | None]:
    """Do as `_diagnosis` does, for an answer with an error's status."""
    status, pause, host = response.status_code, _wait_asked_by(response), _host(response.url)
    answer = f"{host} answers {status} {responses.get(status, '')}"
    if own_words := response.headers.get("x-error-message"):
        answer += f" ({own_words:.300})"
    if pause:
        answer += f" and asks to wait {pause:,} s"
    if status == 429:
        answer += "; the limit is higher after `hf auth login`"
    # The Hub sends a download to a signed address on another host, and a new attempt gets a fresh one.
    if status in (408, 429) or status >= 500 or (status == 403 and host != _host(constants.ENDPOINT)):
        return answer, pause
    return answer + "; check the name and your token (`hf auth login`)" * (status in (401, 403)), None


def _wait_asked_by(response: Any) -> int:
    asked = re.findall(r"^([0-9]{1,12})$", response.headers.get("retry-after", ""))
    asked += re.findall(r"\br=0; ?t=([0-9]{1,12})", response.headers.get("ratelimit", ""))
    return max(map(int, asked), default=0)
