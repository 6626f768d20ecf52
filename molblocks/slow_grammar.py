"""Read the blocks that the kernels decline with RDKit, after checking for faults that RDKit would accept."""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from rdkit import Chem, rdBase

from molblocks.blocks import Problem
from molblocks.elements import ELEMENTS
from molblocks.fast_grammar import MAX_BLOCK_BYTES

DECIMAL = re.compile(r" *[-+]?(\d+\.?\d*|\.\d+) *", re.ASCII)
COUNT = re.compile(r" *\d+ *", re.ASCII)
OPTIONAL_INTEGER = re.compile(r" *([-+]?\d+)? *", re.ASCII)
LAST_STANDARD_BOND_TYPE, DATIVE = 8, 9
"""V2000 has the bond types 1 to 8. RDKit also writes and reads type 9, which it takes from V3000."""
HEADER_LINES = 4
CUT_SHORT = "it is cut short: there is no 'M  END' line"


class Parsed(NamedTuple):
    elements: list[int]
    xyz: list[list[float]]
    bonds: list[tuple[int, int, int]]
    chemistry: int


class Faulty(Exception):
    """The block is not one well-formed three-dimensional V2000 molecule."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(code, detail)


def read_molecule(text: str) -> Chem.Mol | None:
    """Read a block with RDKit, keeping its hydrogens, without sanitising it and without log messages."""
    with rdBase.BlockLogs():
        return Chem.MolFromMolBlock(text, removeHs=False, sanitize=False)


def read_accepted(text: str) -> Chem.Mol:
    """Do as `read_molecule` does for a block that the scanner accepts, which RDKit can always read."""
    molecule = read_molecule(text)
    assert molecule is not None
    return molecule


def read_for_queries(text: str) -> Chem.Mol:
    """Read a block that the scanner accepts, and sanitise everything but its valences.

    Without sanitising there would be no aromaticity, and SMARTS patterns would silently fail to match.
    """
    molecule = read_accepted(text)
    with rdBase.BlockLogs():
        molecule.UpdatePropertyCache(strict=False)
        Chem.SanitizeMol(molecule, Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES, catchErrors=True)
    return molecule


def text_of(raw: bytes) -> str:
    """Decode a block, or raise `Faulty`."""
    if len(raw) > MAX_BLOCK_BYTES:
        raise Faulty("too-large", f"it is {len(raw):,} bytes long; the limit is {MAX_BLOCK_BYTES:,}")
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        raise Faulty("malformed", f"byte {error.start} is not UTF-8 text") from None


def refuse_one_point(xyz: list[list[float]]) -> None:
    if len(xyz) > 1 and all(position == xyz[0] for position in xyz):
        raise Faulty("flat", "all its atoms share one point, so it has no coordinates")


def checked_elements(molecule: Chem.Mol) -> list[int]:
    elements = [molecule.GetAtomWithIdx(index).GetAtomicNum() for index in range(molecule.GetNumAtoms())]
    if not all(elements):
        raise Faulty("not-an-element", f"atom {elements.index(0)} is a query or a placeholder")
    return elements


def parse(raw: bytes, *, any_conformer: bool = False) -> Parsed:
    """Read one V2000 block, or raise `Faulty`.

    Only with `any_conformer` may every z be 0, and may a bond be dative.
    """
    text = text_of(raw)
    lines = text.replace("\r\n", "\n").removesuffix("\r").split("\n")
    n_atoms, n_bonds = _read_counts(lines)
    # A broken export has millions of such blocks, so this is tested before any line is read.
    if "M  END" not in text:
        raise Faulty("malformed", CUT_SHORT)
    first_bond = HEADER_LINES + n_atoms
    first_property = first_bond + n_bonds
    end = _find_end(lines, first_property)
    xyz = [_read_atom(lines[index], index + 1) for index in range(HEADER_LINES, first_bond)]
    last_type = DATIVE if any_conformer else LAST_STANDARD_BOND_TYPE
    bonds = [_read_bond(lines[at], at + 1, n_atoms, last_type) for at in range(first_bond, first_property)]
    if len({frozenset(bond[:2]) for bond in bonds}) < n_bonds:
        raise Faulty("malformed", "two bond lines join the same atoms")
    for index in _unskipped(lines, first_property):
        if index == end:
            break
        _check_property(lines[index], index + 1, lines[index - 1])
    if any_conformer:
        refuse_one_point(xyz)

    molecule = read_molecule(text)
    if molecule is None or (molecule.GetNumAtoms(), molecule.GetNumBonds()) != (n_atoms, n_bonds):
        coincide = [f"; bonded atoms {a} and {b} are at one point" for a, b, _ in bonds if xyz[a] == xyz[b]]
        raise Faulty("malformed", f"RDKit cannot read it{''.join(coincide[:1])}")
    for atom, position in enumerate(molecule.GetConformer().GetPositions().tolist()):
        if position != xyz[atom]:
            raise Faulty(
                "bad-number", f"line {HEADER_LINES + atom + 1} has coordinates that run into each other"
            )
    elements = checked_elements(molecule)
    if not any_conformer and not any(z for _, _, z in xyz):
        raise Faulty("flat", "every z is 0, so it has no 3D coordinates")
    identity = [line[30:39] + line[42:] for line in lines[HEADER_LINES:first_bond]], bonds
    digest = hashlib.blake2b(repr((identity, lines[first_property:end])).encode(), digest_size=8)
    return Parsed(elements, xyz, bonds, int.from_bytes(digest.digest()))


def _read_counts(lines: list[str]) -> tuple[int, int]:
    if not any(map(str.strip, lines)):
        raise Faulty("malformed", "it is empty")
    counts = lines[3] if len(lines) > 3 else ""
    if "V3000" in counts:
        raise Faulty("v3000", "it is in the V3000 format, not V2000")
    if not (COUNT.fullmatch(counts[:3]) and COUNT.fullmatch(counts[3:6])) or "." in counts:
        if any(line.endswith("V2000") for line in lines[:3]):
            raise Faulty("malformed", "a header line is missing (was the text stripped?)")
        raise Faulty("malformed", f"line 4 is not a counts line: {counts[:40]!r}")
    _check_integers(counts[:33], 6, 4)
    if int(counts[:3]) == 0:
        raise Faulty("no-atoms", "it has no atoms")
    return int(counts[:3]), int(counts[3:6])


def _unskipped(lines: list[str], start: int) -> Iterator[int]:
    """Yield the indices of the lines from `start` on, except those that an `S  SKPnnn` line says to skip."""
    index = start
    while index < len(lines):
        yield index
        line = lines[index]
        index += 1 + (int(line[6:9]) if line.startswith("S  SKP") and COUNT.fullmatch(line[6:9]) else 0)


def _find_end(lines: list[str], first_property: int) -> int:
    indices = chain(range(HEADER_LINES, min(first_property, len(lines))), _unskipped(lines, first_property))
    end = next((index for index in indices if lines[index].startswith("M  END")), None)
    if end is None:
        raise Faulty("malformed", CUT_SHORT)
    if end < first_property:
        raise Faulty(
            "malformed",
            f"the counts line promises {first_property - HEADER_LINES} atom and bond lines, "
            f"but there are {end - HEADER_LINES}",
        )
    rest = "\n".join(lines[end:]).removeprefix("M  END").strip()
    if rest:
        raise Faulty("text-after-end", f"text follows 'M  END': {rest[:40]!r}")
    return end


def _check_integers(line: str, start: int, number: int) -> None:
    if field := _first_non_integer(line[start:]):
        raise Faulty("bad-number", f"line {number} has {field!r} where a number belongs")


@lru_cache(maxsize=256)  # Nearly all lines end in the same few flags.
def _first_non_integer(text: str) -> str | None:
    fields = (text[at : at + 3] for at in range(0, len(text), 3))
    return next((field for field in fields if not OPTIONAL_INTEGER.fullmatch(field)), None)


def _read_atom(line: str, number: int) -> list[float]:
    fields = [line[at : at + 10] for at in (0, 10, 20)]
    for axis, field in zip("xyz", fields, strict=True):
        if not DECIMAL.fullmatch(field):
            raise Faulty("bad-number", f"line {number} has {field.strip()!r} as its {axis} coordinate")
    symbol = line[31:34].strip()
    if line[30:31] != " " or not symbol:
        raise Faulty("malformed", f"line {number} is not aligned as an atom line: {line[:40]!r}")
    if symbol.capitalize() not in ELEMENTS and symbol not in ("D", "T"):
        raise Faulty("not-an-element", f"line {number} has {symbol!r}, which is no element")
    if not OPTIONAL_INTEGER.fullmatch(line[34:36]):
        raise Faulty("bad-number", f"line {number} has {line[34:36]!r} where a number belongs")
    _check_integers(line, 36, number)
    return [float(field) for field in fields]


def _read_bond(line: str, number: int, n_atoms: int, last_type: int) -> tuple[int, int, int]:
    fields = [line[at : at + 3] for at in (0, 3, 6)]
    if not all(COUNT.fullmatch(field) for field in fields):
        raise Faulty("bad-number", f"line {number} is not a bond line: {line[:40]!r}")
    _check_integers(line, 9, number)
    first, second, kind = map(int, fields)
    if first == second or not (1 <= first <= n_atoms and 1 <= second <= n_atoms):
        raise Faulty("malformed", f"line {number} joins atoms {first} and {second}, of {n_atoms}")
    if not 1 <= kind <= last_type:
        raise Faulty("bond-type", f"line {number} has the unknown bond type {kind}")
    return first - 1, second - 1, kind


def _check_property(line: str, number: int, previous: str) -> None:
    if line[:6] in ("M  CHG", "M  RAD", "M  ISO"):
        entries = line[6:].split()
        numeric = entries and all(OPTIONAL_INTEGER.fullmatch(entry) and len(entry) < 5 for entry in entries)
        if not numeric or len(entries) != 1 + 2 * int(entries[0]):
            raise Faulty("bad-number", f"line {number} is not a valid {line[:6]!r} line: {line[:40]!r}")
    # An alias or a group abbreviation takes a second line of free text.
    elif line[:1] not in ("M", "A", "V", "G", "S") and previous[:3] not in ("A  ", "G  "):
        raise Faulty("malformed", f"line {number} is more than the counts line promises: {line[:40]!r}")
