"""Load a user's model or a control, call it on a batch, read its output, and find where it fails."""

import hashlib
import math
import re
import secrets
import traceback
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from rdkit.DataStructs import ConvertToExplicit, ExplicitBitVect, SparseBitVect
from scipy import sparse

from gce_eval.arrays import Array
from gce_eval.embeddings.matrices import LARGEST, as_vectors, check_alike, checked_rows, is_matrix
from gce_eval.messages import bad_embeddings
from gce_eval.options import Model
from gce_eval.tools.run.batches import ConformerBatch
from schemas.errors import InvalidData
from threedcs_common import user_code
from threedcs_common.errors import CannotRun, unknown

Faults = dict[int, CannotRun | InvalidData]
MAX_SPARSE_COLUMNS = 1 << 20
"""Sparse output is made dense, and an unfolded fingerprint would then take gigabytes for each conformer."""


class BatchResult(NamedTuple):
    """A model's output for one batch, and its failures."""

    batch: ConformerBatch
    rows: Array
    """The vectors or fingerprints of the conformers on which the model did not fail."""
    faults: Faults
    """The error for each of the others, by its position in the batch."""

    @property
    def kept(self) -> Array:
        """The positions in the batch that `rows` belong to."""
        return np.delete(np.arange(len(self.batch.table)), list(self.faults))


def default_name(model: str | Model) -> str:
    """Name a model after its function, in characters that any file system takes."""
    if not isinstance(model, str):
        return portable(getattr(model, "__name__", "custom"))
    return portable(model if model.startswith("control:") else model.rpartition(":")[2])


def portable(name: str) -> str:
    """Replace the characters that some file system would refuse."""
    return re.sub(r"[^\w.]+", "-", name).strip("-.") or "custom"


@lru_cache(maxsize=1)
def _load(source: str, name: str, folder: Path, run_id: str) -> Model:
    """Load a model. `run_id` is part of the cache's key, so that a later run sees an edited file."""
    module = user_code.load(source, "the model", folder=folder, keep_on_path=True)
    function = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), cast(object, module))
    if not callable(function):
        raise CannotRun(f"{source} has no function {name}")
    return function


class ModelCaller:
    """A callable that embeds batches in any process. A named model is loaded once per process."""

    def __init__(self, model: str | Model) -> None:
        self.load: Callable[[], Model]
        if not isinstance(model, str):
            self.load = lambda: model
            return
        home, _, name = model.rpartition(":")
        if not home or not all(part.isidentifier() for part in name.split(".")):
            raise CannotRun(f"--model {model} is neither MODULE:FUNCTION nor FILE.py:FUNCTION")
        if home != "control":
            self.load = partial(_load, user_code.source_name(home), name, Path.cwd(), secrets.token_hex(8))
        elif name in CONTROLS:
            self.load = lambda: CONTROLS[name]
        else:
            raise CannotRun(unknown("control", name, CONTROLS))

    def __call__(self, batch: ConformerBatch) -> BatchResult:
        without_text = batch._replace(table=batch.table.drop_columns("text"))
        return _embed(self.load(), batch)._replace(batch=without_text)


def _embed(model: Model, batch: ConformerBatch) -> BatchResult:
    molecules, size = batch.molecules(), len(batch.table)
    try:
        output = model(molecules.copy())  # The model gets a copy, since it may empty the list.
        failure = f"the model gave {output}" if _is_missing(output) else ""
    except SystemExit as stop:
        raise CannotRun(f"on the batch that starts with {batch.name_of(0)}, {_raised(stop)}") from stop
    except Exception as error:  # noqa: BLE001  (It is reported below, once its conformer is known.)
        output, failure = None, _raised(error)
        if size == 1:
            return BatchResult(batch, np.empty((0, 1)), {0: CannotRun(f"on {batch.name_of(0)}, {failure}")})
    if not failure or size == 1:
        try:
            return BatchResult(batch, *_read_output([output] if failure else output, batch, molecules))
        except InvalidData:
            raise
        except (TypeError, ValueError, RuntimeError) as error:  # These come from the output's own library.
            raise _bad_shape(batch, f"no array: {error}") from error
    # The model failed on the batch as a whole, so each half is tried on its own.
    halves = batch.table[: size // 2], batch.table[size // 2 :]
    first, second = (_embed(model, batch._replace(table=half)) for half in halves)
    faults = first.faults | {size // 2 + at: fault for at, fault in second.faults.items()}
    if not faults:
        where = f"on the batch of {size} that starts with {batch.name_of(0)}, though on none of them alone"
        raise CannotRun(f"{where}, {failure}; try a smaller --batch-size")
    return BatchResult(batch, joined_rows([first, second]), faults)


def joined_rows(parts: list[BatchResult]) -> Array:
    """Concatenate the rows of several results, which must all be of one width and kind."""
    filled = [part for part in parts if len(part.rows)] or parts[:1]
    for part in filled:
        check_width(filled[0].rows, part)
    return np.concatenate([part.rows for part in filled])


def check_width(earlier: Array, result: BatchResult) -> None:
    """Refuse rows of another width or kind than those that the model gave earlier."""
    check_alike("its earlier output", earlier, f"the output from {result.batch.name_of(0)}", result.rows)


def _raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the model raised {error!r} ({frame.filename}, line {frame.lineno})"


def _is_missing(value: Any) -> bool:
    """Say whether a model gave None, or a lone NaN, in place of a row or a batch."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _bad_shape(batch: ConformerBatch, what: str) -> InvalidData:
    """Return the error for output of the wrong shape, which is the model's fault and not one conformer's."""
    return bad_embeddings("shape", f"on the batch that starts with {batch.name_of(0)}, the model gave {what}")


def _read_output(output: Any, batch: ConformerBatch, molecules: list[Chem.Mol]) -> tuple[Array, Faults]:
    """Return the usable rows, and an error for each conformer whose row is None or not finite."""
    is_list = isinstance(output, list | tuple) or getattr(output, "dtype", None) is np.dtype(object)
    output = [_dense(row) for row in output] if is_list else _dense(output)
    size, kept = len(molecules), np.arange(len(molecules))
    causes: dict[int, str] = {}
    if is_list and len(output) == size:
        causes = {at: str(row) for at, row in enumerate(output) if _is_missing(row)}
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
        rows = rows[finite.all(axis=1)]  # This makes a copy, in case the model reuses its array.
    found = {at: f"on {batch.name_of(at)}, the model gave {causes[at]}" for at in sorted(causes)}
    return rows, {at: bad_embeddings("not-finite", message) for at, message in found.items()}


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
    pool_them = "a row for each atom; pool them into one row for each molecule"
    if isinstance(output, list) and [np.shape(row)[:-1] for row in output] == [(n,) for n in atoms]:
        raise _bad_shape(batch, pool_them)
    try:
        vectors = np.asarray(output)
    except ValueError as error:  # The rows differ in length.
        shapes = [np.shape(row) for row in output]
        usual = max(shapes, key=shapes.count)
        at = next((at for at, shape in zip(kept, shapes, strict=False) if shape != usual), 0)
        raise bad_embeddings("shape", f"on {batch.name_of(at)}, the model gave no array: {error}") from error
    if vectors.ndim == 3 and vectors.shape[1] == 1:  # A model that embeds one at a time gives (1, d) rows.
        vectors = vectors[:, 0]
    if is_matrix(vectors.shape, vectors.dtype) and len(vectors) == len(kept):
        return as_vectors(vectors)
    is_padded = vectors.ndim == 3 and vectors.shape[1] >= max(atoms)
    if is_padded or vectors.shape[:-1] == (sum(atoms),):
        raise _bad_shape(batch, pool_them)
    raise _bad_shape(
        batch, f"{vectors.dtype} of shape {vectors.shape}, not numbers of shape ({len(kept)}, d)"
    )


def _random(molecules: list[Chem.Mol]) -> Array:
    """Return noise that is seeded by the coordinates, so that it does not depend on the batch or the job."""
    texts = (molecule.GetConformer().GetPositions().round(6).tobytes() for molecule in molecules)
    seeds = (int.from_bytes(hashlib.sha256(text).digest()[:8]) for text in texts)
    return np.array([np.random.default_rng(seed).standard_normal(64, np.float32) for seed in seeds])


def _pose(molecules: list[Chem.Mol]) -> Array:
    """Return the coordinates of the first atom."""
    return np.array([molecule.GetConformer().GetPositions()[0] for molecule in molecules])


def _shape(molecules: list[Chem.Mol]) -> Array:
    """Return the USR shape descriptor, which is built from distances and so cannot see a mirror image."""
    return np.array([rdMolDescriptors.GetUSR(molecule) for molecule in molecules])


CONTROLS: dict[str, Model] = {"random": _random, "pose": _pose, "shape": _shape}
"""Built-in models that know nothing of handedness. They show what a score is worth without that knowledge."""
