"""What a rule on columns is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from schemas.loading.rows import Mask, Rows


class Breach(NamedTuple):
    code: str
    message: str
    conformer: int | None = None


class Judgement(NamedTuple):
    broken: Mask
    explain: Callable[[int], Breach]
    """Called for broken rows only, so that a sound table costs no formatting."""
    unjudged: Mask | None = None
    """Rows that lack what the rule needs. They are neither broken nor examined."""


@dataclass(frozen=True)
class Rule:
    check: str
    """The id under which the audit reports it."""
    name: str
    needs: tuple[str, ...]
    judge: Callable[[Rows], Judgement]
    across_rows: bool = False
    """It must see the whole config at once."""
    advisory: bool = False
    """Inferred rather than stated by the card: the audit warns, and the loaders let it pass."""

    @property
    def config(self) -> str:
        return self.check.partition(".")[0]
