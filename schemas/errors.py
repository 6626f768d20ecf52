"""The two exceptions that end a job: `InvalidData` blames the data, and `CannotRun` anything else."""

import difflib
import functools
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any


class CannotRun(Exception):
    """The job could not be done: wrong usage, no data, an unreachable Hub, a bad card or reference."""


class InvalidData(ValueError):
    """The data breaks a rule.

    `check` is the id under which the audit would report it, and which the loaders' `allow` takes.
    """

    def __init__(
        self,
        message: str,
        *,
        check: str,
        code: str,
        config: str | None = None,
        file: str | None = None,
        row: int | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(message)
        self.check, self.code, self.config = check, code, config
        self.file, self.row, self.key = file, row, key

    def __str__(self) -> str:
        return f"{self.args[0]} [{self.check}]"

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers send this exception by pickling, and the default method would drop the keyword arguments.
        return functools.partial(type(self), check=self.check, code=self.code), self.args, self.__dict__


def listed(names: Collection[object], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(str, islice(names, most))) or "none") + more


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message saying that a name is unknown, and suggesting the nearest known one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed(choices, 60)}"
    return f"unknown {kind} {name!r}; {hint}"
