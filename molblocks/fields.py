"""Read a MolBlock's fixed-width fields from a byte buffer. The caller makes sure that the bytes are there."""

import numpy as np
from numpy.typing import NDArray

from molblocks.jit import borrowing

Bytes = NDArray[np.uint8]

DECLINED = -1
LF, CR, SPACE, MINUS, POINT, ZERO, TILDE = b"\n\r -.0~"


def word(text: bytes) -> int:
    """Return up to eight bytes as one integer, so that a kernel can compare them all at once."""
    return int.from_bytes(text, "little")


BLANKS, BLANKS_MINUS = word(b"    "), word(b"   -")


@borrowing
def byte(text: Bytes, at: int) -> int:
    # With an unsigned index, numba leaves out its test for negative indices.
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


@borrowing
def four(text: Bytes, at: int) -> int:
    """Return the four bytes at this position as one integer, as `word` does."""
    return byte(text, at) | byte(text, at + 1) << 8 | byte(text, at + 2) << 16 | byte(text, at + 3) << 24


@borrowing
def whole_number(text: Bytes, at: int, width: int) -> int:
    """Read a right-aligned whole number without a sign, or return DECLINED."""
    stop = at + width
    while at < stop - 1 and byte(text, at) == SPACE:
        at += 1
    value = 0
    while at < stop:
        digit = byte(text, at) - ZERO
        if digit < 0 or digit > 9:
            return DECLINED
        value = value * 10 + digit
        at += 1
    return value


@borrowing
def three_digits(text: Bytes, at: int) -> int:
    """Do what `whole_number` does for a width of 3, but without branching on the number of digits."""
    first, second, third = byte(text, at), byte(text, at + 1), byte(text, at + 2)
    has_first, has_second = (first >= ZERO) & (first <= ZERO + 9), (second >= ZERO) & (second <= ZERO + 9)
    good = (third >= ZERO) & (third <= ZERO + 9)
    good &= (has_first & has_second) | ((first == SPACE) & (has_second | (second == SPACE)))
    return (first & 15) * 100 + (second & 15) * 10 + (third & 15) if good else DECLINED


@borrowing
def coordinate(text: Bytes, at: int) -> float:
    """Read a number that is written as %10.4f, or return NaN."""
    lead, decimals = four(text, at), four(text, at + 6)
    units = byte(text, at + 4) - ZERO
    all_digits = (decimals & 0xF0F0F0F0) | ((decimals + 0x06060606) & 0xF0F0F0F0) >> 4 == 0x33333333
    if not (all_digits & (byte(text, at + 5) == POINT) & (units >= 0) & (units <= 9)):
        return np.nan
    sign = 1 - 2 * (lead == BLANKS_MINUS)
    # Both signs are tested at once, because they vary at random and would defeat the branch predictor.
    if (lead - BLANKS) * (lead - BLANKS_MINUS) != 0:
        first = at
        while byte(text, first) == SPACE:
            first += 1
        if byte(text, first) == MINUS:
            sign = -1
            first += 1
        units = whole_number(text, first, at + 5 - first)
        # A digit in the first column touches the previous number, and RDKit would read the two as one.
        if units == DECLINED or byte(text, first) == SPACE or first == at:
            return np.nan
    pairs = (decimals & 0x000F000F) * 10 + (decimals >> 8 & 0x000F000F)
    # Dividing two exact integers rounds once, as strtod does.
    return sign * (units * 10_000 + (pairs & 0xFF) * 100 + (pairs >> 16)) / 10_000.0


@borrowing
def line_ends(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return where the current line's text ends, and where the next line starts."""
    end = at
    while end < stop and byte(text, end) != LF:
        end += 1
    return (end - 1 if end > at and byte(text, end - 1) == CR else end), min(end + 1, stop)
