"""Ask the Hub a short question, so that it ends in bounded time, with an answer or a `CannotRun`."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from http.client import responses

from huggingface_hub import errors

from schemas.errors import CannotRun
from schemas.sources.files import brief
from schemas.sources.waiting import DownloadError, T, refusal, retried, stalled, timeout_seconds
from schemas.support.output import printable

GATED = "the dataset is gated; ask for access on its page, then run `hf auth login`"
TRANSPORTS = ("httpx", "httpcore", "requests", "urllib3")
"""The HTTP libraries that the versions of huggingface_hub use. It lets their errors through unchanged."""


def bounded(task: str, call: Callable[[], T]) -> T:
    """Return the result of `call`, with a timeout and retries. `call` must not retry by itself.

    `task` completes the message "cannot ..." if it fails.
    """
    try:
        return retried(lambda: _attempt(call))
    except DownloadError as failure:
        raise CannotRun(printable(f"cannot {task}: {failure}")) from failure.__cause__


def _attempt(call: Callable[[], T]) -> T:
    """Make one call on a thread that we can abandon, as some of the client's requests have no timeout."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:  # noqa: BLE001  (a misshapen reply can make the client raise anything)
            outcome.set_exception(error)

    threading.Thread(target=work, name="hub call", daemon=True).start()
    if not wait([outcome], timeout_seconds()).done:
        raise DownloadError(stalled())
    if (error := outcome.exception()) and not isinstance(error, DownloadError):
        raise _explained(error) from error
    return outcome.result()


def _explained(error: BaseException) -> DownloadError:
    """Turn any error of the client into one that names the cause, and says whether a retry may help."""
    match error:
        case errors.RevisionNotFoundError():
            return DownloadError("the repository has no such branch, tag, commit or pull request")
        case errors.GatedRepoError():
            return DownloadError(GATED)
        case errors.RepositoryNotFoundError():
            return DownloadError(
                "the Hub has no such dataset, or it is private (`hf auth login` gives access)"
            )
        case errors.HfHubHTTPError(response=response):
            status, headers = response.status_code, response.headers
            hint = "; check the name and your token (`hf auth login`)" if status in (401, 403) else ""
            return refusal(f"the Hub answers {status} {responses.get(status, '')}{hint}", status, headers)
    if type(error).__module__.startswith(TRANSPORTS) and not isinstance(error, ValueError):
        hint = "try again, or set HF_HUB_OFFLINE=1 to use what is cached"
        return DownloadError(f"the connection to the Hub failed ({brief(error)}); {hint}", wait=0)
    return DownloadError(
        f"the reply is not what a Hub sends ({brief(error)}); check HF_ENDPOINT and any proxy"
    )
