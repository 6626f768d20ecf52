"""Element symbols, atomic numbers and radii."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

SYMBOLS = {number: Chem.GetPeriodicTable().GetElementSymbol(number) for number in range(1, 119)}
ELEMENTS = {symbol: number for number, symbol in SYMBOLS.items()}


def atomic_numbers(symbols: str) -> tuple[int, ...]:
    """Return the atomic numbers of a string of symbols, such as `CClHHH`. Raise KeyError on anything else."""
    return tuple(ELEMENTS[symbol] for symbol in re.findall(r"\S[a-z]?", symbols))


def symbols_of(numbers: Iterable[int]) -> list[str]:
    return [SYMBOLS[int(number)] for number in numbers]


def is_among(symbols: str) -> NDArray[np.bool_]:
    """Return a table that says, for each atomic number, whether these symbols include its element."""
    return np.isin(np.arange(119), atomic_numbers(symbols))


IS_METAL = ~is_among("H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn")
COVALENT_RADII = np.array([Chem.GetPeriodicTable().GetRcovalent(number) for number in range(119)])
CONTACT_RADII = np.where(IS_METAL, COVALENT_RADII, [Chem.GetPeriodicTable().GetRvdw(n) for n in range(119)])
"""These are van der Waals radii, except that a metal has its covalent radius.

A metal ion touches its ligands without a drawn bond.
"""
