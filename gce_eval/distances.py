"""Distance matrices of embeddings, for one molecule (n, d) or a stack of them (m, n, d).

Embeddings come in two forms: vectors are float32 or float64, and fingerprints are bits packed into uint64.
"""

from functools import lru_cache

import numpy as np

from gce_eval.estimators import EPS, Array
from molblocks.jit import inlined, kernel

_ALTERNATE_BITS, _ALTERNATE_PAIRS = np.uint64(0x5555555555555555), np.uint64(0x3333333333333333)
_LOW_NIBBLES, _BYTE_ONES = np.uint64(0x0F0F0F0F0F0F0F0F), np.uint64(0x0101010101010101)


def is_fingerprint(rows: Array) -> bool:
    return bool(rows.dtype == np.uint64)


def pack_bits(rows: Array) -> Array:
    """Fingerprints from a numeric array, in which whatever is not zero is set."""
    packed = np.packbits(rows != 0, axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


@lru_cache(maxsize=32)
def _upper_triangle(n: int) -> Array:
    return np.flatnonzero(~np.tri(n, dtype=bool))


def pairs(matrices: Array) -> Array:
    """The entries i < j, in row-major order."""
    n = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], n * n).take(_upper_triangle(n), axis=-1)


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + EPS))


def cosine(vectors: Array) -> Array:
    directions = unit(vectors.astype(np.float64))
    return np.asarray(1 - np.clip(directions @ directions.mT, -1, 1))


def squared_euclidean(vectors: Array) -> Array:
    """By the toolkit's expansion, in the vectors' dtype; the diagonal keeps its rounding residue."""
    squares = np.square(vectors).sum(axis=-1)
    return np.asarray(
        np.maximum(squares[..., :, None] + squares[..., None, :] - 2 * (vectors @ vectors.mT), 0)
    )


def euclidean(vectors: Array) -> Array:
    return np.asarray(np.sqrt(squared_euclidean(vectors.astype(np.float64))))


def tanimoto(fingerprints: Array, dtype: type[np.floating]) -> Array:
    """1 - T, with T rounded to `dtype` first. Two empty fingerprints have T = 0."""
    n = fingerprints.shape[-2]
    stack = np.array(fingerprints, order="C", ndmin=3)
    result: Array = 1 - _tanimoto_similarity(stack).astype(dtype, copy=False)
    return result.reshape(*fingerprints.shape[:-1], n)


@inlined
def _count_bits(word: np.uint64) -> np.int64:
    # LLVM recognises this idiom and emits the processor's own instruction.
    word -= (word >> np.uint64(1)) & _ALTERNATE_BITS
    word = (word & _ALTERNATE_PAIRS) + ((word >> np.uint64(2)) & _ALTERNATE_PAIRS)
    return np.int64((((word + (word >> np.uint64(4))) & _LOW_NIBBLES) * _BYTE_ONES) >> np.uint64(56))


@kernel
def _tanimoto_similarity(stack: Array) -> Array:
    molecules, n, words = stack.shape
    result, set_bits = np.empty((molecules, n, n)), np.empty(n, np.int64)
    for molecule in range(molecules):
        for i in range(n):
            for j in range(i, -1, -1):
                both = np.int64(0)
                for word in range(words):
                    both += _count_bits(stack[molecule, i, word] & stack[molecule, j, word])
                if j == i:
                    set_bits[i] = both
                similarity = both / max(1, set_bits[i] + set_bits[j] - both)
                result[molecule, i, j] = result[molecule, j, i] = similarity
            result[molecule, i, i] = 1
    return result
