"""Kernels that read the common, strictly aligned form of V2000 from a byte buffer.

They never call a block faulty: whatever is unusual is declined and left to `slow_grammar`.
Every read is preceded by a test against the block's end, because the bytes are not trusted.
"""

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import ASK_RDKIT, Molecules
from molblocks.hashing import SEED, mix
from molblocks.jit import borrowing, kernel

Bytes = NDArray[np.uint8]
Positions = NDArray[np.int64]

MAX_BLOCK_BYTES = 1_000_000
MAX_ATOMS = 999
DECLINED = -1

LF, CR, SPACE, MINUS, POINT, ZERO, TILDE = b"\n\r -.0~"
SHORTEST_ATOM_LINE, FULL_ATOM_LINE = 34, 69
SHORTEST_BOND_LINE, FULL_BOND_LINE = 9, 21
COUNTS_LINE = 39
CHARGE_AND_VALENCE = 0xFFF
"""The bits of those two fields among an atom's flags."""


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


BLANKS, BLANKS_MINUS = _word(b"    "), _word(b"   -")
ZEROS_A, ZEROS_B, ZEROS_C, ZEROS_LF = map(_word, (b" 0  ", b"0  0", b"  0 ", b"  0\n"))
VERSION_A, VERSION_B = _word(b" V20"), _word(b"2000")
PROPERTY, END, CHARGE, RADICAL, ISOTOPE = map(_word, (b"M  ", b" END", b" CHG", b" RAD", b" ISO"))


@borrowing
def _byte(text: Bytes, at: int) -> int:
    # An unsigned index spares numba's test for negative ones.
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


@borrowing
def _four(text: Bytes, at: int) -> int:
    return _byte(text, at) | _byte(text, at + 1) << 8 | _byte(text, at + 2) << 16 | _byte(text, at + 3) << 24


@borrowing
def _number(text: Bytes, at: int, width: int) -> int:
    """A right-aligned whole number without a sign."""
    stop = at + width
    while at < stop - 1 and _byte(text, at) == SPACE:
        at += 1
    value = 0
    while at < stop:
        digit = _byte(text, at) - ZERO
        if digit < 0 or digit > 9:
            return DECLINED
        value = value * 10 + digit
        at += 1
    return value


@borrowing
def _index(text: Bytes, at: int) -> int:
    """`_number` of width 3, without branches that depend on how many digits there are."""
    first, second, third = _byte(text, at), _byte(text, at + 1), _byte(text, at + 2)
    has_first, has_second = (first >= ZERO) & (first <= ZERO + 9), (second >= ZERO) & (second <= ZERO + 9)
    good = (third >= ZERO) & (third <= ZERO + 9)
    good &= (has_first & has_second) | ((first == SPACE) & (has_second | (second == SPACE)))
    return (first & 15) * 100 + (second & 15) * 10 + (third & 15) if good else DECLINED


@borrowing
def _coordinate(text: Bytes, at: int) -> float:
    """A number written as %10.4f, else NaN."""
    lead, decimals = _four(text, at), _four(text, at + 6)
    units = _byte(text, at + 4) - ZERO
    all_digits = (decimals & 0xF0F0F0F0) | ((decimals + 0x06060606) & 0xF0F0F0F0) >> 4 == 0x33333333
    if not (all_digits & (_byte(text, at + 5) == POINT) & (units >= 0) & (units <= 9)):
        return np.nan
    sign = 1 - 2 * (lead == BLANKS_MINUS)
    # One test for both signs: they alternate at random, and would defeat the branch predictor.
    if (lead - BLANKS) * (lead - BLANKS_MINUS) != 0:
        first = at
        while _byte(text, first) == SPACE:
            first += 1
        if _byte(text, first) == MINUS:
            sign = -1
            first += 1
        units = _number(text, first, at + 5 - first)
        # A digit in the first column touches the number before it, and RDKit reads on into it.
        if units == DECLINED or _byte(text, first) == SPACE or first == at:
            return np.nan
    pairs = (decimals & 0x000F000F) * 10 + (decimals >> 8 & 0x000F000F)
    # Dividing two exact integers rounds once, as strtod does.
    return sign * (units * 10_000 + (pairs & 0xFF) * 100 + (pairs >> 16)) / 10_000.0


@borrowing
def _line(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Where the line's text ends, and where the next line starts."""
    end = at
    while end < stop and _byte(text, end) != LF:
        end += 1
    return (end - 1 if end > at and _byte(text, end - 1) == CR else end), min(end + 1, stop)


@borrowing
def _is_bare_atom(text: Bytes, at: int) -> bool:
    """Whether the twelve fields after an atom's symbol are all 0 and end the line."""
    other = _four(text, at + 32) ^ ZEROS_LF
    for field in range(0, 32, 12):
        other |= (_four(text, at + field) ^ ZEROS_A) | (_four(text, at + field + 4) ^ ZEROS_B)
    return other | (_four(text, at + 8) ^ ZEROS_C) | (_four(text, at + 20) ^ ZEROS_C) == 0


@borrowing
def _atom_flags(text: Bytes, at: int, end: int) -> int:
    """The charge, valence and map number in one. Parity may be set; all other fields must be 0."""
    width = end - at
    if width == 0:
        return 0
    if (
        width < 0
        or width > FULL_ATOM_LINE - SHORTEST_ATOM_LINE
        or width % 3 != 2
        or _number(text, at, 2) != 0
    ):
        return DECLINED
    flags = 0
    for field in range(width // 3):
        value = _index(text, at + 2 + 3 * field)
        largest = 7 if field == 0 else 3 if field == 1 else 15 if field == 4 else 999 if field == 8 else 0
        if value < 0 or value > largest:
            return DECLINED
        if field != 1:
            flags += value << (2 * field)
    return flags


@borrowing
def _is_plain_bond_end(text: Bytes, at: int, end: int) -> bool:
    """Whether a bond line goes on with at most a known wedge and zeros."""
    if end < at or end - at > FULL_BOND_LINE - SHORTEST_BOND_LINE or (end - at) % 3:
        return False
    for field in range(at, end, 3):
        value = _index(text, field)
        if value != 0 and not (field == at and (value == 1 or value == 3 or value == 4 or value == 6)):
            return False
    return True


@borrowing
def _is_plain_counts_line(text: Bytes, at: int, end: int) -> bool:
    if end - at != COUNTS_LINE or _four(text, at + 33) != VERSION_A or _four(text, at + 35) != VERSION_B:
        return False
    for field in range(11):
        value = _index(text, at + 3 * field)
        blank = field > 1 and _four(text, at + 3 * field) << 8 & 0xFFFFFFFF == BLANKS - SPACE
        largest = 999 if field < 2 or field == 10 else 1 if field == 4 else 0
        if not blank and (value < 0 or value > largest):
            return False
    return True


@borrowing
def _count(text: Bytes, at: int) -> int:
    """A count however it is aligned, so that a declined block still has room for its atoms."""
    value = 0
    for position in range(at, at + 3):
        digit = _byte(text, position) - ZERO
        if 0 <= digit <= 9:
            value = value * 10 + digit
    return value


@kernel
def read_headers(text: Bytes, starts: Positions) -> tuple[Positions, Positions, Positions, NDArray[np.bool_]]:
    """Where each block's atom lines start (or DECLINED), the room it needs, and whether it says 2D."""
    n = len(starts) - 1
    body = np.full(n, DECLINED, np.int64)
    atom_start, bond_start = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)
    declared_2d = np.zeros(n, np.bool_)
    for block in range(n):
        at, stop = starts[block], starts[block + 1]
        atoms = bonds = 0
        if stop - at <= MAX_BLOCK_BYTES:
            plain = True
            for line in range(3):
                end, following = _line(text, at, stop)
                for position in range(at, end):
                    plain &= (_byte(text, position) >= SPACE) & (_byte(text, position) <= TILDE)
                if line == 1 and end - at >= 22 and _byte(text, at + 20) == ZERO + 2:
                    declared_2d[block] = _byte(text, at + 21) | SPACE == 100  # d or D
                at = following
            end, following = _line(text, at, stop)
            if end - at >= 6:
                atoms, bonds = _count(text, at), _count(text, at + 3)
                # Counts that the text cannot hold must not size the arrays.
                if atoms * (SHORTEST_ATOM_LINE - 2) + bonds * SHORTEST_BOND_LINE > stop - end:
                    atoms = bonds = 0
                elif plain and atoms > 0 and _is_plain_counts_line(text, at, end):
                    body[block] = following
        atom_start[block + 1] = atom_start[block] + atoms
        bond_start[block + 1] = bond_start[block] + bonds
    return body, atom_start, bond_start, declared_2d


@borrowing
def _read_property(
    text: Bytes, at: int, end: int, atoms: int, charges: NDArray[np.int8], first_atom: int
) -> bool:
    """Whether it is a plain line of charges, radicals or isotopes."""
    kind = _four(text, at + 2)
    if end - at < 17 or (kind != CHARGE and kind != RADICAL and kind != ISOTOPE):
        return False
    if end - at != 9 + 8 * _index(text, at + 6) or end - at > 9 + 8 * 8:
        return False
    for entry in range(at + 9, end, 8):
        atom, value = _number(text, entry, 4), _number(text, entry + 4, 4)
        is_negative = kind == CHARGE and _four(text, entry + 3) >> 8 == BLANKS_MINUS >> 8
        if is_negative:
            value = _number(text, entry + 7, 1)
        largest = 9 if kind == CHARGE else 3 if kind == RADICAL else 299
        if atom < 1 or atom > atoms or value < 1 or value > largest:
            return False
        slot = np.uint64(first_atom + atom - 1)
        if kind != ISOTOPE and charges[slot] != ASK_RDKIT:
            charges[slot] = ASK_RDKIT if kind == RADICAL else -value if is_negative else value
    return True


@borrowing
def read_bodies(
    text: Bytes, starts: Positions, body: Positions, symbols: Bytes, partners: Positions, out: Molecules
) -> None:
    """Fill `out` for each block that is in the fast grammar and has some z other than 0.

    `partners` is scratch space for MAX_ATOMS numbers.
    """
    elements, xyz, bonds = out.elements, out.xyz, out.bonds
    for block in range(len(body)):
        at, stop = body[block], starts[block + 1]
        if at == DECLINED:
            continue
        first_atom, first_bond = out.atom_start[block], out.bond_start[block]
        atoms = out.atom_start[block + 1] - first_atom
        chemistry, good, has_depth = SEED, True, False

        for atom in range(first_atom, first_atom + atoms):
            if at + SHORTEST_ATOM_LINE >= stop:
                good = False
                break
            x, y, z = _coordinate(text, at), _coordinate(text, at + 10), _coordinate(text, at + 20)
            element = np.int64(symbols[np.uint64(_four(text, at + 30) >> 8 & 0xFFFF)])
            good = (x + y + z == x + y + z) & bool(element) & (_byte(text, at + 30) == SPACE)
            good &= _byte(text, at + 33) == SPACE
            flags = 0
            if at + FULL_ATOM_LINE < stop and _is_bare_atom(text, at + SHORTEST_ATOM_LINE):
                at += FULL_ATOM_LINE + 1
            else:
                end, following = _line(text, at + SHORTEST_ATOM_LINE, stop)
                flags = _atom_flags(text, at + SHORTEST_ATOM_LINE, end)
                good &= flags != DECLINED
                # RDKit's writer leaves these two fields 0, and states charges in the properties.
                out.charges[np.uint64(atom)] = ASK_RDKIT if flags & CHARGE_AND_VALENCE else 0
                at = following
            if not good:
                break
            slot = np.uint64(atom)
            elements[slot], xyz[slot, 0], xyz[slot, 1], xyz[slot, 2] = element, x, y, z
            partners[np.uint64(atom - first_atom)] = 0
            has_depth |= z != 0.0
            chemistry = mix(chemistry, element | flags << 8)

        for bond in range(first_bond, out.bond_start[block + 1]):
            if not good or at + SHORTEST_BOND_LINE >= stop:
                good = False
                break
            a, b, kind = _index(text, at) - 1, _index(text, at + 3) - 1, _index(text, at + 6)
            low, high = min(a, b), max(a, b)
            good = (low >= 0) & (high < atoms) & (low != high) & (kind >= 1) & (kind <= 4)
            at += SHORTEST_BOND_LINE
            if at + 4 <= stop and _four(text, at) == ZEROS_LF:
                at += 4
            else:
                end, following = _line(text, at, stop)
                good &= _is_plain_bond_end(text, at, end)
                at = following
            if not good:
                break
            # RDKit cannot always perceive stereochemistry at a bond of no length.
            here, there = np.uint64(first_atom + a), np.uint64(first_atom + b)
            if xyz[here, 0] == xyz[there, 0]:
                good = xyz[here, 1] != xyz[there, 1] or xyz[here, 2] != xyz[there, 2]
            # RDKit refuses a repeated bond. The bit set rules that out cheaply for nearly all.
            if partners[np.uint64(low)] >> (high & 63) & 1:
                for earlier in range(first_bond, bond):
                    c, d = bonds[earlier, 0], bonds[earlier, 1]
                    good &= min(c, d) != low or max(c, d) != high
            partners[np.uint64(low)] |= 1 << (high & 63)
            slot = np.uint64(bond)
            bonds[slot, 0], bonds[slot, 1], bonds[slot, 2] = a, b, kind
            # A wedge may turn a bond round, so its direction stays out of the hash.
            chemistry = mix(chemistry, low << 40 | high << 24 | kind << 20)

        while good and has_depth:
            end, following = _line(text, at, stop)
            if end - at < 6 or _four(text, at) & 0xFFFFFF != PROPERTY:
                break
            if _four(text, at + 2) == END:
                out.ok[block] = end - at == 6 and following == stop
                out.chemistry[block] = chemistry
                break
            good = _read_property(text, at, end, atoms, out.charges, first_atom)
            for position in range(at, end):
                chemistry = mix(chemistry, _byte(text, position))
            at = following
