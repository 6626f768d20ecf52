"""What the evaluator tells its user: refusals, warnings, which config.json records, and tables.

Text from the data is never read as markup or as escape codes.
"""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

from schemas.errors import InvalidData
from threedcs_common.output import printable


class EvaluationWarning(UserWarning):
    """A doubt about the scores. Its two arguments are a code and a message."""

    def __str__(self) -> str:
        return f"{self.args[1]} [{self.args[0]}]"


class WarningLog:
    """The warnings of one task, and the codes of the refusals that `--allow` turns into warnings."""

    def __init__(self, allowed: Collection[str] = ()) -> None:
        self.allowed, self.entries = allowed, list[dict[str, str]]()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record the warnings of this block, even those that a filter hides."""
        token = _LOG.set(self)
        try:
            yield
        finally:
            _LOG.reset(token)


_LOG: ContextVar[WarningLog] = ContextVar("log")


def warn(code: str, message: str, *, show: bool = True) -> None:
    """Record a warning. Unless `show` is false, also issue it under the caller's warning filters."""
    entries, entry = _LOG.get(WarningLog()).entries, {"code": code, "message": message}
    if entry in entries:
        return
    entries.append(entry)
    if show:
        # Unlike `warnings.warn`, this shows the same text again for the next model in a loop.
        warnings.warn_explicit(EvaluationWarning(code, message), EvaluationWarning, "gce_eval", 0, "gce_eval")


def refuse(code: str, message: str) -> None:
    """Stop a job that would give a wrong score. If the user has allowed this code, only warn."""
    if code not in _LOG.get(WarningLog()).allowed:
        raise InvalidData(f"{message}. To go on regardless, pass --allow {code}", check=code, code=code)
    warn(code, message)


def bad_embeddings(code: str, message: str) -> InvalidData:
    return InvalidData(message, check="embeddings", code=code)


def say(text: str, *, stderr: bool = False) -> None:
    print(printable(text), file=sys.stderr if stderr else sys.stdout, flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> None:
    """Print a table whose first `names` columns are aligned left, and the others right."""
    numbers = (Column(heading, justify="right") for heading in headings[names:])
    table = Table(*headings[:names], *numbers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*map(printable, row))
    # A cell that is folded or cut is harder to read than a long line.
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)
