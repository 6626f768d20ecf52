"""Call huggingface_hub so that each call ends, with a result or with a `CannotRun` that names the cause."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from http.client import responses
from typing import Any, TypeVar

from huggingface_hub import constants, errors, get_session, utils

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
        return outcome.result(timeout_seconds())

    return _retried(task, attempt)


def transfer(task: str, download: Callable[[], T]) -> T:
    """Run a download, which may take any time as long as data arrives."""
    return _retried(task, _limited_client()(download))


@contextmanager
def _limited_client() -> Iterator[None]:
    """Make the client's downloads obey our limits for a while, as it takes no arguments for them.

    We download over plain HTTP unless the user asks for Xet. hf_xet waits five minutes in each attempt at a
    silent server, and reads its settings only once in a process.
    """
    settings = {
        "HF_HUB_ETAG_TIMEOUT": timeout_seconds(),
        "HF_HUB_DOWNLOAD_TIMEOUT": timeout_seconds(),
        "HF_HUB_DISABLE_XET": os.environ.get("HF_HUB_DISABLE_XET") != "0",
    }
    with ExitStack() as undo:
        for name, value in settings.items():
            undo.callback(setattr, constants, name, getattr(constants, name))
            setattr(constants, name, value)
        # The clients that have these hooks sleep through any Retry-After. Older ones ignore it.
        if hooks := getattr(get_session(), "event_hooks", None):
            hooks["response"].append(_refuse_a_long_wait)
            undo.callback(hooks["response"].remove, _refuse_a_long_wait)
        yield


def _refuse_a_long_wait(response: Any) -> None:
    if response.is_error and _wait_asked_by(response) > LONGEST_WAIT * timeout_seconds():
        utils.hf_raise_for_status(response)  # type: ignore[attr-defined]


def _retried(task: str, attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, trying again after a failure that may pass."""
    timeout, failures = timeout_seconds(), 0
    while True:
        try:
            return attempt()
        except Exception as error:  # A misshapen reply can make the client raise anything.
            cause, wait = _diagnosis(error)
            failures += 1
            if wait is None or wait > LONGEST_WAIT * timeout or failures == ATTEMPTS:
                raise CannotRun(printable(f"cannot {task}: {cause}")) from error
        announce(f"Trying again: {cause}")
        time.sleep(max(wait, failures * timeout / DEFAULT_TIMEOUT))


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
        case _ if (response := getattr(error, "response", None)) is not None:
            status, wait = response.status_code, _wait_asked_by(response)
            answer = f"the Hub answers {status} {responses.get(status, '')}"
            if status in (408, 429) or status >= 500:
                return f"{answer} and asks to wait {wait:,} s" if wait else answer, wait
            hint = "; check the name and your token (`hf auth login`)" if status in (401, 403) else ""
            return answer + hint, None
    if known := known_cause(error):
        return known, None
    if type(error).__module__.startswith(TRANSPORTS) and not isinstance(error, ValueError):
        hint = "try again, or set HF_HUB_OFFLINE=1 to use what is cached"
        return f"the connection to the Hub failed ({brief(error)}); {hint}", 0
    return f"the reply is not what a Hub sends ({brief(error)}); check HF_ENDPOINT and any proxy", None


def _wait_asked_by(response: Any) -> int:
    asked = re.findall(r"^([0-9]{1,12})$", response.headers.get("retry-after", ""))
    asked += re.findall(r"\br=0; ?t=([0-9]{1,12})", response.headers.get("ratelimit", ""))
    return max(map(int, asked), default=0)
