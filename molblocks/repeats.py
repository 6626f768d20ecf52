"""Kernels for a MolBlock that repeats the one before it but for its coordinates, as most conformers do.

The loops over bytes have no early exit, so that the compiler makes vector instructions of them.
"""

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import MAX_ATOMS, Molecules
from molblocks.fields import MINUS, SPACE, ZERO, Bytes, byte, four, word
from molblocks.jit import borrowing

ATOM_LINE, COORDINATE = 70, 10
"""The lengths in bytes of a full atom line with its line feed, and of one coordinate."""
COMPARED = np.tile(np.uint8(255) * (np.arange(ATOM_LINE) >= 3 * COORDINATE), MAX_ATOMS)
"""A mask over a run of atom lines, which is 0 at the bytes of the coordinates."""
TWO_BLANKS, ONE_DECIMAL = word(b"  "), word(b"0.0000")


@borrowing
def same_bytes(text: Bytes, at: int, stop: int, shift: int) -> bool:
    """Say whether the bytes from `at` to `stop` equal those that stand `shift` places earlier."""
    differences = np.uint8(0)
    for position in range(np.uint64(at), np.uint64(stop)):
        differences = np.uint8(differences | text[position] ^ text[position - np.uint64(shift)])
    return bool(differences == 0)


@borrowing
def _same_but_for_coordinates(text: Bytes, at: int, atoms: int, shift: int) -> bool:
    differences, here, there = np.uint8(0), np.uint64(at), np.uint64(at - shift)
    for column in range(np.uint64(atoms * ATOM_LINE)):
        differences = np.uint8(differences | (text[here + column] ^ text[there + column]) & COMPARED[column])
    return bool(differences == 0)


@borrowing
def _read_coordinates(
    text: Bytes, at: int, atoms: int, words: NDArray[np.int64], numbers: NDArray[np.float64], first: int
) -> bool:
    """Read a block's coordinates into `numbers`, from position `first` on. `words` is scratch space.

    Return False unless each is written as %10.4f and is under 100, so that eight bytes hold it.
    """
    wrong = 0
    for atom in range(atoms):
        for axis in range(3):
            field = at + atom * ATOM_LINE + axis * COORDINATE
            wrong |= (byte(text, field) | byte(text, field + 1) << 8) ^ TWO_BLANKS
            words[np.uint64(3 * atom + axis)] = four(text, field + 2) | four(text, field + 6) << 32
    for index in range(np.uint64(3 * atoms)):
        first_byte, second_byte = words[index] & 0xFF, words[index] >> 8 & 0xFF
        has_tens = (second_byte >= ZERO) & (second_byte <= ZERO + 9)
        sign = first_byte if has_tens else second_byte
        # A digit becomes 0 to 9, and the point 0. Any other byte has high bits, or gains one in the sum.
        digits = words[index] >> 16 ^ ONE_DECIMAL
        wrong |= (digits | digits + 0x060606060F06) & ~0x0F0F0F0F0F0F
        wrong |= ((sign != SPACE) & (sign != MINUS)) | ((not has_tens) & (first_byte != SPACE))
        pairs = (digits & 0x000F000F000F) * 10 + (digits >> 8 & 0x000F000F000F)
        whole = (second_byte & 15) * has_tens * 100 + (pairs & 0xFF)
        value = np.int32(whole * 1000 + (pairs >> 16 & 0xFF) * 100 + (pairs >> 32))
        numbers[np.uint64(first) + index] = (-value if sign == MINUS else value) / 10_000.0
    return wrong == 0


@borrowing
def read_repeat(
    text: Bytes,
    at: int,
    stop: int,
    shift: int,
    block: int,
    words: NDArray[np.int64],
    numbers: NDArray[np.float64],
    out: Molecules,
) -> bool:
    """Fill in a block from the sound one before it, whose full atom lines start `shift` bytes before `at`.

    The two blocks must have the same counts and the same length. `numbers` is `out.xyz`, flattened. Return
    False if more than the coordinates differ, or if a coordinate is written in another way or reaches 100.
    """
    first_atom, first_bond, xyz, bonds = out.atom_start[block], out.bond_start[block], out.xyz, out.bonds
    atoms, bond_count = out.atom_start[block + 1] - first_atom, out.bond_start[block + 1] - first_bond
    if not (
        same_bytes(text, at + atoms * ATOM_LINE, stop, shift)
        and _same_but_for_coordinates(text, at, atoms, shift)
        and _read_coordinates(text, at, atoms, words, numbers, 3 * first_atom)
    ):
        return False
    has_depth, has_lengths = False, True
    for atom in range(np.uint64(first_atom), np.uint64(first_atom + atoms)):
        model = atom - np.uint64(atoms)
        out.elements[atom], out.charges[atom] = out.elements[model], out.charges[model]
        has_depth |= xyz[atom, 2] != 0.0
    for bond in range(np.uint64(first_bond), np.uint64(first_bond + bond_count)):
        model = bond - np.uint64(bond_count)
        a, b = bonds[model, 0], bonds[model, 1]
        bonds[bond, 0], bonds[bond, 1], bonds[bond, 2] = a, b, bonds[model, 2]
        here, there = np.uint64(first_atom + a), np.uint64(first_atom + b)
        if xyz[here, 0] == xyz[there, 0]:
            has_lengths &= xyz[here, 1] != xyz[there, 1] or xyz[here, 2] != xyz[there, 2]
    out.ok[block], out.chemistry[block] = has_depth & has_lengths, out.chemistry[block - 1]
    return True
