"""What goes wrong with embeddings, in the two kinds of error that `schemas` defines."""

from collections.abc import Collection
from itertools import islice

from schemas.errors import InvalidData

_NAMES_SHOWN = 10


def bad_embeddings(code: str, message: str) -> InvalidData:
    return InvalidData(message, check="embeddings", code=code)


def listed(names: Collection[object]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return (", ".join(map(str, islice(names, _NAMES_SHOWN))) or "none") + more
