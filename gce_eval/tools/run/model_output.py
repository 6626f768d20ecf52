"""Turn whatever a model returns into checked vectors or packed fingerprints."""

import math
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.DataStructs import ConvertToExplicit, ExplicitBitVect, SparseBitVect
from scipy import sparse

from gce_eval.arrays import Array
from gce_eval.embeddings.matrices import LARGEST, as_vectors, checked_rows, is_matrix
from gce_eval.errors import bad_embeddings
from gce_eval.tools.run.batches import ConformerBatch
from schemas.errors import CannotRun, InvalidData

ModelFailure = CannotRun | InvalidData
MAX_SPARSE_COLUMNS = 1 << 20
"""Sparse output is made dense, and an unfolded fingerprint would then take gigabytes for each conformer."""


def read_output(
    output: Any, batch: ConformerBatch, molecules: list[Chem.Mol]
) -> tuple[Array, dict[int, ModelFailure]]:
    """Return the usable rows, and an error for each conformer whose row is None or not finite.

    Output of the wrong shape raises at once, because it is a fault of the model and not of one conformer.
    """
    try:
        return _read(output, batch, molecules)
    except InvalidData:
        raise
    except (TypeError, ValueError, RuntimeError) as error:  # These come from the output's own library.
        found = f"on the conformers from {batch.name_of(0)}, the model gave no array"
        raise bad_embeddings("shape", f"{found}: {error}") from error


def is_missing(value: Any) -> bool:
    """Say whether a model gave None, or a lone NaN, in place of a row or a batch."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _read(
    output: Any, batch: ConformerBatch, molecules: list[Chem.Mol]
) -> tuple[Array, dict[int, ModelFailure]]:
    is_list = isinstance(output, list | tuple) or getattr(output, "dtype", None) is np.dtype(object)
    output = [_dense(row) for row in output] if is_list else _dense(output)
    size, kept = len(molecules), np.arange(len(molecules))
    causes: dict[int, str] = {}
    if is_list and len(output) == size:
        causes = {at: str(row) for at, row in enumerate(output) if is_missing(row)}
        kept = np.delete(kept, list(causes))
        output = [output[at] for at in kept]
    if not len(kept):
        rows = np.empty((0, 1))
    elif is_list and all(isinstance(row, ExplicitBitVect) for row in output):
        rows = checked_rows(f"the model's output from {batch.name_of(0)}", output, len(kept))
    else:
        rows = _vectors(output, batch, kept, [molecules[at].GetNumAtoms() for at in kept])
        finite = np.abs(rows) < LARGEST
        for row in np.flatnonzero(~finite.all(axis=1)):
            column = finite[row].argmin()
            causes[int(kept[row])] = f"{rows[row, column]:g} in column {column}"
        rows = rows[finite.all(axis=1)]  # This copies, which matters if the model refills one array.
    return rows, {
        at: bad_embeddings("not-finite", f"on {batch.name_of(at)}, the model gave {causes[at]}")
        for at in sorted(causes)
    }


def _dense(value: Any) -> Any:
    """Convert a PyTorch tensor, a SciPy sparse matrix or a sparse bit vector, and leave anything else."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    if not sparse.issparse(value) and not isinstance(value, SparseBitVect):
        return value
    columns = value.shape[-1] if sparse.issparse(value) else value.GetNumBits()
    if columns > MAX_SPARSE_COLUMNS:
        found = f"the model gave sparse rows of {columns:,} columns"
        raise bad_embeddings("shape", f"{found}; fold them to {MAX_SPARSE_COLUMNS:,} or fewer")
    return value.toarray() if sparse.issparse(value) else ConvertToExplicit(value)


def _vectors(output: Any, batch: ConformerBatch, kept: Array, atoms: list[int]) -> Array:
    """Return a vector for each of the `kept` conformers, whose molecules have these numbers of atoms."""
    where = f"on the conformers from {batch.name_of(0)}"
    pool_it = f"{where}, the model gave a row for each atom; pool them into one row for each molecule"
    if isinstance(output, list) and [np.shape(row)[:-1] for row in output] == [(n,) for n in atoms]:
        raise bad_embeddings("shape", pool_it)
    try:
        vectors = np.asarray(output)
    except ValueError as error:  # The rows differ in length.
        shapes = [np.shape(row) for row in output]
        at = next((at for at, shape in zip(kept, shapes, strict=False) if shape != shapes[0]), 0)
        raise bad_embeddings("shape", f"on {batch.name_of(at)}, the model gave no array: {error}") from error
    if vectors.ndim == 3 and vectors.shape[1] == 1:  # A model that embeds one at a time gives (1, d) rows.
        vectors = vectors[:, 0]
    if is_matrix(vectors.shape, vectors.dtype) and len(vectors) == len(kept):
        return as_vectors(vectors)
    is_padded = vectors.ndim == 3 and vectors.shape[1] >= max(atoms)
    if is_padded or vectors.shape[:-1] == (sum(atoms),):
        raise bad_embeddings("shape", pool_it)
    found = f"the model gave {vectors.dtype} of shape {vectors.shape}"
    raise bad_embeddings("shape", f"{where}, {found}, not numbers of shape ({len(kept)}, d)")
