"""Problems with embeddings: errors, which stop a run, and warnings, which config.json records."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from schemas.errors import InvalidData

_RECORD: ContextVar[list[dict[str, str]]] = ContextVar("record")


def bad_embeddings(code: str, message: str) -> InvalidData:
    return InvalidData(message, check="embeddings", code=code)


class EvaluationWarning(UserWarning):
    """A doubt about the scores. Its two arguments are a code and a message."""

    def __str__(self) -> str:
        return f"{self.args[1]} [{self.args[0]}]"


def warn(code: str, message: str) -> None:
    """Record a warning, and issue it under the caller's warning filters."""
    record, entry = _RECORD.get([]), {"code": code, "message": message}
    if entry not in record:
        record.append(entry)
        # Unlike `warnings.warn`, this shows the same text again for the next model in a loop.
        warnings.warn_explicit(EvaluationWarning(code, message), EvaluationWarning, "gce_eval", 0, "gce_eval")


@contextmanager
def recording_warnings(record: list[dict[str, str]]) -> Iterator[None]:
    """Add the warnings of this block to `record`, even those that a filter hides."""
    token = _RECORD.set(record)
    try:
        yield
    finally:
        _RECORD.reset(token)
