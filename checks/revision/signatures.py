"""Fast 64-bit hashes of text, by which a gate sorts and compares millions of values in little memory.

Unlike the digests of `schemas.digests`, these are never stored, so they may change between versions.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molblocks.hashing import SEED, mix
from molblocks.jit import borrowing, kernel
from molblocks.scanner import string_buffers
from schemas.validation.columns import Integers, to_mask

Signatures = NDArray[np.uint64]

NULL = np.uint64(0x6E756C6C6E756C6C)


@borrowing
def _word(text: NDArray[np.uint8], at: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(text[np.uint64(at) + np.uint64(byte)]) << np.uint64(8 * byte)
    return word


@kernel
def _text_signatures(text: NDArray[np.uint8], starts: Integers) -> Signatures:
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        at, stop = starts[index], starts[index + 1]
        signature = second = third = fourth = mix(SEED, stop - at)  # Four chains run at once.
        while at + 32 <= stop:
            signature, second = mix(signature, _word(text, at)), mix(second, _word(text, at + 8))
            third, fourth = mix(third, _word(text, at + 16)), mix(fourth, _word(text, at + 24))
            at += 32
        signature = mix(mix(mix(mix(SEED, signature), second), third), fourth)
        for rest in range(at, stop):
            signature = mix(signature, text[rest])
        result[index] = signature
    return result


@kernel
def fold(values: Signatures, starts: Integers) -> Signatures:
    """Return one signature for each run of values. It depends on the order within the run."""
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        signature = SEED
        for at in range(starts[index], starts[index + 1]):
            signature = mix(signature, values[at])
        result[index] = signature
    return result


def signatures(values: pa.Array) -> Signatures:
    """Return a signature for each value of a string or binary array."""
    return np.where(to_mask(values.is_valid()), _text_signatures(*string_buffers(values)), NULL)
