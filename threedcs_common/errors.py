"""The two exceptions that end a job: `DataAtFault` blames the data, and `CannotRun` anything else."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice


class CannotRun(Exception):
    """The job could not be done: wrong usage, no data, an unreachable Hub, a bad card or reference."""


class DataAtFault(ValueError):
    """The job was done, and it found that the data is wrong."""


def listed(names: Collection[object], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(str, islice(names, most))) or "none") + more


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message saying that a name is unknown, and suggesting the nearest known one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed(choices, 60)}"
    return f"unknown {kind} {name!r}; {hint}"
