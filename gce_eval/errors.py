"""What goes wrong with embeddings: errors, which stop a run, and warnings, which config.json records."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from schemas.errors import InvalidData


def bad_embeddings(code: str, message: str) -> InvalidData:
    return InvalidData(message, check="embeddings", code=code)


class EvaluationWarning(UserWarning):
    """Its arguments are a code and a message."""

    def __str__(self) -> str:
        return f"{self.args[1]} [{self.args[0]}]"


def warn(code: str, message: str) -> None:
    warnings.warn(EvaluationWarning(code, message), stacklevel=2)


@contextmanager
def recording_warnings(record: list[dict[str, str]]) -> Iterator[None]:
    """Ours are added to `record`, and still shown at once."""
    show = warnings.showwarning

    def record_and_show(message: Warning | str, *where: Any, **keywords: Any) -> None:
        if isinstance(message, EvaluationWarning):
            record.append({"code": message.args[0], "message": message.args[1]})
        show(message, *where, **keywords)

    with warnings.catch_warnings(action="always", category=EvaluationWarning):
        warnings.showwarning = record_and_show
        yield
