"""Compute distance matrices of embeddings, for one molecule (n, d) or a stack of them (m, n, d)."""

from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from gce_eval.arrays import EPS, Array


def pack_bits(rows: Array) -> Array:
    """Pack a numeric array into fingerprints, with a bit set wherever a value is not zero."""
    packed = np.packbits(rows != 0, axis=1, bitorder="little")  # RDKit packs its bits in this order.
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


@lru_cache(maxsize=32)
def _upper_triangle(n: int) -> Array:
    return np.flatnonzero(~np.tri(n, dtype=bool))


def pairs(matrices: Array) -> Array:
    """Return the entries above the diagonal of each matrix, in row-major order."""
    n = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], n * n).take(_upper_triangle(n), axis=-1)


def hashes_of(rows: Array) -> Array:
    """Return a 64-bit hash of each row, by which equal rows are recognised."""
    flat: Any = np.add(rows, 0, order="C").reshape(-1, rows.shape[-1])  # Adding 0 turns -0.0 into 0.0.
    return np.fromiter(map(xxhash.xxh3_64_intdigest, flat), np.uint64).reshape(rows.shape[:-1])


def are_equal(rows: Array) -> Array:
    """Mark the pairs of equal rows. Rounding leaves them a little apart, and `v2` sets that distance to 0."""
    hashes = hashes_of(rows)
    return np.asarray(hashes[..., :, None] == hashes[..., None, :])


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + EPS))


def cosine(vectors: Array) -> Array:
    directions = unit(vectors.astype(np.float64))
    return np.asarray(1 - np.clip(directions @ directions.mT, -1, 1))


def squared_euclidean(vectors: Array) -> Array:
    """Return |a|² + |b|² - 2ab. As in the toolkit, the diagonal keeps the dtype's rounding error."""
    squares = np.square(vectors).sum(axis=-1)
    products = vectors @ vectors.mT
    return np.asarray(np.maximum(squares[..., :, None] + squares[..., None, :] - 2 * products, 0))


def from_first(vectors: Array) -> Array:
    """Subtract each molecule's first vector, since far from the origin, rounding swamps the distances."""
    return np.subtract(vectors, vectors[..., :1, :], dtype=np.float64)


def rounded_squares(first: Array, second: Array) -> Array:
    """Return squared distances with scikit-learn's rounding, which decides ties between medoids or seeds."""
    a, b = first.astype(np.float64, copy=False), second.astype(np.float64, copy=False)
    squares = -2 * (a @ b.T) + np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    return np.asarray(np.maximum(squares.astype(first.dtype), 0))


def tanimoto(fingerprints: Array, dtype: type[np.floating]) -> Array:
    """Return 1 minus the Tanimoto similarity in this dtype. Two empty fingerprints have a similarity of 0."""
    bits = np.unpackbits(fingerprints.view(np.uint8), axis=-1).astype(np.float32)
    both, each = bits @ bits.mT, bits.sum(axis=-1)
    either = np.maximum(each[..., :, None] + each[..., None, :] - both, 1)
    return np.where(np.eye(each.shape[-1], dtype=bool), 0, 1 - np.divide(both, either, dtype=dtype))
