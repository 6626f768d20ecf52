"""Kernels that read the common, strictly aligned form of V2000 from a byte buffer.

They never call a block faulty: whatever is unusual is declined and left to `slow_grammar`.
Every read is preceded by a test against the block's end, because the bytes are not trusted.
"""

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import ASK_RDKIT, SEED, Molecules, mix
from molblocks.fields import (
    BLANKS,
    BLANKS_MINUS,
    DECLINED,
    SPACE,
    TILDE,
    ZERO,
    Bytes,
    byte,
    coordinate,
    four,
    line_ends,
    three_digits,
    whole_number,
    word,
)
from molblocks.jit import borrowing, kernel
from molblocks.repeats import ATOM_LINE, read_repeat, same_bytes

Positions = NDArray[np.int64]

MAX_BLOCK_BYTES = 1_000_000
SHORTEST_ATOM_LINE, FULL_ATOM_LINE = 34, 69
SHORTEST_BOND_LINE, FULL_BOND_LINE = 9, 21
COUNTS_LINE = 39
CHARGE_AND_VALENCE = 0xFFF
"""The mask of the charge and valence fields in the result of `_atom_flags`."""
ZEROS_A, ZEROS_B, ZEROS_C, ZEROS_LF = map(word, (b" 0  ", b"0  0", b"  0 ", b"  0\n"))
VERSION_A, VERSION_B = word(b" V20"), word(b"2000")
PROPERTY, END, CHARGE, RADICAL, ISOTOPE = map(word, (b"M  ", b" END", b" CHG", b" RAD", b" ISO"))


@borrowing
def _is_bare_atom(text: Bytes, at: int) -> bool:
    """Say whether the twelve fields after an atom's symbol are all 0 and end the line."""
    other = four(text, at + 32) ^ ZEROS_LF
    for field in range(0, 32, 12):
        other |= (four(text, at + field) ^ ZEROS_A) | (four(text, at + field + 4) ^ ZEROS_B)
    return other | (four(text, at + 8) ^ ZEROS_C) | (four(text, at + 20) ^ ZEROS_C) == 0


@borrowing
def _atom_flags(text: Bytes, at: int, end: int) -> int:
    """Pack an atom's charge, valence and map number into one integer.

    Return DECLINED if any other field but the parity is not 0.
    """
    width = end - at
    if width == 0:
        return 0
    if (
        width < 0
        or width > FULL_ATOM_LINE - SHORTEST_ATOM_LINE
        or width % 3 != 2
        or whole_number(text, at, 2) != 0
    ):
        return DECLINED
    flags = 0
    for field in range(width // 3):
        value = three_digits(text, at + 2 + 3 * field)
        largest = 7 if field == 0 else 3 if field == 1 else 15 if field == 4 else 999 if field == 8 else 0
        if value < 0 or value > largest:
            return DECLINED
        if field != 1:
            flags += value << (2 * field)
    return flags


@borrowing
def _is_plain_bond_end(text: Bytes, at: int, end: int) -> bool:
    """Say whether the rest of a bond line holds only a known wedge type and zeros."""
    if end < at or end - at > FULL_BOND_LINE - SHORTEST_BOND_LINE or (end - at) % 3:
        return False
    for field in range(at, end, 3):
        value = three_digits(text, field)
        if value != 0 and not (field == at and (value == 1 or value == 3 or value == 4 or value == 6)):
            return False
    return True


@borrowing
def _is_plain_counts_line(text: Bytes, at: int, end: int) -> bool:
    if end - at != COUNTS_LINE or four(text, at + 33) != VERSION_A or four(text, at + 35) != VERSION_B:
        return False
    for field in range(11):
        value = three_digits(text, at + 3 * field)
        blank = field > 1 and four(text, at + 3 * field) << 8 & 0xFFFFFFFF == BLANKS - SPACE
        largest = 999 if field < 2 or field == 10 else 1 if field == 4 else 0
        if not blank and (value < 0 or value > largest):
            return False
    return True


@borrowing
def _count(text: Bytes, at: int) -> int:
    """Read a count in any alignment, so that the arrays have room for a block that is later declined."""
    value = 0
    for position in range(at, at + 3):
        digit = byte(text, position) - ZERO
        if 0 <= digit <= 9:
            value = value * 10 + digit
    return value


@borrowing
def _repeats_previous_header(text: Bytes, starts: Positions, body: Positions, block: int) -> bool:
    """Say whether a block has the length and the four header lines of the accepted block before it."""
    at, size = starts[block], starts[block + 1] - starts[block]
    if block == 0 or body[block - 1] == DECLINED or at - starts[block - 1] != size:
        return False
    return same_bytes(text, at, body[block - 1] + size, size)


@kernel
def read_headers(text: Bytes, starts: Positions) -> tuple[Positions, Positions, Positions, NDArray[np.bool_]]:
    """Read the four header lines of every block.

    Return where each block's atom lines start (or DECLINED), the `atom_start` and `bond_start` arrays that
    make room for all blocks, and whether each header says 2D.
    """
    n = len(starts) - 1
    body = np.full(n, DECLINED, np.int64)
    atom_start, bond_start = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.int64)
    declared_2d = np.zeros(n, np.bool_)
    for block in range(n):
        at, stop = starts[block], starts[block + 1]
        atoms = bonds = 0
        if _repeats_previous_header(text, starts, body, block):
            body[block], declared_2d[block] = body[block - 1] + stop - at, declared_2d[block - 1]
            atoms, bonds = (
                atom_start[block] - atom_start[block - 1],
                bond_start[block] - bond_start[block - 1],
            )
        elif stop - at <= MAX_BLOCK_BYTES:
            plain = True
            for line in range(3):
                end, following = line_ends(text, at, stop)
                for position in range(at, end):
                    plain &= (byte(text, position) >= SPACE) & (byte(text, position) <= TILDE)
                if line == 1 and end - at >= 22 and byte(text, at + 20) == ZERO + 2:
                    declared_2d[block] = byte(text, at + 21) | SPACE == 100  # d or D
                at = following
            end, following = line_ends(text, at, stop)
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
    """Read a line of charges, radicals or isotopes into `charges`. Return False for any other line."""
    kind = four(text, at + 2)
    if end - at < 17 or (kind != CHARGE and kind != RADICAL and kind != ISOTOPE):
        return False
    if end - at != 9 + 8 * three_digits(text, at + 6) or end - at > 9 + 8 * 8:
        return False
    for entry in range(at + 9, end, 8):
        atom, value = whole_number(text, entry, 4), whole_number(text, entry + 4, 4)
        is_negative = kind == CHARGE and four(text, entry + 3) >> 8 == BLANKS_MINUS >> 8
        if is_negative:
            value = whole_number(text, entry + 7, 1)
        largest = 9 if kind == CHARGE else 3 if kind == RADICAL else 299
        if atom < 1 or atom > atoms or value < 1 or value > largest:
            return False
        slot = np.uint64(first_atom + atom - 1)
        if kind != ISOTOPE and charges[slot] != ASK_RDKIT:
            charges[slot] = ASK_RDKIT if kind == RADICAL else -value if is_negative else value
    return True


@borrowing
def read_bodies(
    text: Bytes,
    starts: Positions,
    body: Positions,
    symbols: Bytes,
    scratch: Positions,
    numbers: NDArray[np.float64],
    out: Molecules,
) -> None:
    """Fill `out` for each block that is in the fast grammar and has some z other than 0.

    `scratch` has room for 3 * MAX_ATOMS integers, and `numbers` is `out.xyz`, flattened.
    """
    elements, xyz, bonds, partners, has_full_lines = out.elements, out.xyz, out.bonds, scratch, False
    for block in range(len(body)):
        at, stop = body[block], starts[block + 1]
        if at == DECLINED:
            continue
        may_repeat = (
            has_full_lines and out.ok[block - 1] and _repeats_previous_header(text, starts, body, block)
        )
        if may_repeat and read_repeat(text, at, stop, stop - starts[block], block, scratch, numbers, out):
            continue
        first_atom, first_bond = out.atom_start[block], out.bond_start[block]
        atoms = out.atom_start[block + 1] - first_atom
        chemistry, good, has_depth, has_full_lines = SEED, True, False, True

        for atom in range(first_atom, first_atom + atoms):
            if at + SHORTEST_ATOM_LINE >= stop:
                good = False
                break
            x, y, z = coordinate(text, at), coordinate(text, at + 10), coordinate(text, at + 20)
            element = np.int64(symbols[np.uint64(four(text, at + 30) >> 8 & 0xFFFF)])
            good = (x + y + z == x + y + z) & bool(element) & (byte(text, at + 30) == SPACE)
            good &= byte(text, at + 33) == SPACE
            flags = 0
            if at + FULL_ATOM_LINE < stop and _is_bare_atom(text, at + SHORTEST_ATOM_LINE):
                at += FULL_ATOM_LINE + 1
            else:
                end, following = line_ends(text, at + SHORTEST_ATOM_LINE, stop)
                flags = _atom_flags(text, at + SHORTEST_ATOM_LINE, end)
                good &= flags != DECLINED
                # RDKit's writer leaves these two fields 0, and states charges in the properties.
                out.charges[np.uint64(atom)] = ASK_RDKIT if flags & CHARGE_AND_VALENCE else 0
                has_full_lines &= following - at == ATOM_LINE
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
            a, b, kind = (
                three_digits(text, at) - 1,
                three_digits(text, at + 3) - 1,
                three_digits(text, at + 6),
            )
            low, high = min(a, b), max(a, b)
            good = (low >= 0) & (high < atoms) & (low != high) & (kind >= 1) & (kind <= 4)
            at += SHORTEST_BOND_LINE
            if at + 4 <= stop and four(text, at) == ZEROS_LF:
                at += 4
            else:
                end, following = line_ends(text, at, stop)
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
            end, following = line_ends(text, at, stop)
            if end - at < 6 or four(text, at) & 0xFFFFFF != PROPERTY:
                break
            if four(text, at + 2) == END:
                out.ok[block] = end - at == 6 and following == stop
                out.chemistry[block] = chemistry
                break
            good = _read_property(text, at, end, atoms, out.charges, first_atom)
            for position in range(at, end):
                chemistry = mix(chemistry, byte(text, position))
            at = following
