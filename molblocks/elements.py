"""Element symbols and atomic numbers."""

import re
from collections.abc import Iterable

from rdkit import Chem

SYMBOLS = {number: Chem.GetPeriodicTable().GetElementSymbol(number) for number in range(1, 119)}
ELEMENTS = {symbol: number for number, symbol in SYMBOLS.items()}


def atomic_numbers(symbols: str) -> tuple[int, ...]:
    """Return the atomic numbers of a string of symbols, such as `CClHHH`. Raise KeyError on anything else."""
    return tuple(ELEMENTS[symbol] for symbol in re.findall(r"\S[a-z]?", symbols))


def symbols_of(numbers: Iterable[int]) -> list[str]:
    return [SYMBOLS[int(number)] for number in numbers]
