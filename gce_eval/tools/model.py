"""Call a user's model on a batch of conformers, and blame the right one if that goes wrong."""

import importlib
import runpy
import sys
import traceback
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from rdkit import Chem

from gce_eval.arrays import Array
from gce_eval.embeddings.matrices import LARGEST, as_vectors, is_matrix
from gce_eval.errors import bad_embeddings
from gce_eval.options import Model
from schemas.errors import CannotRun, InvalidData


@cache
def _load(spec: str, folder: Path) -> Model:
    home, _, name = spec.rpartition(":")
    if not home or not name.isidentifier():
        raise CannotRun(f"--model {spec} is neither MODULE:FUNCTION nor FILE.py:FUNCTION")
    is_file = home.endswith(".py")
    sys.path.append(str((folder / home).parent if is_file else folder))  # for the modules beside it
    try:
        names = runpy.run_path(str(folder / home)) if is_file else vars(importlib.import_module(home))
    except Exception as error:
        raise CannotRun(f"cannot load {home}: {error!r}") from error
    if not callable(function := names.get(name)):
        raise CannotRun(f"{home} has no function {name}")
    return function  # type: ignore[no-any-return]


def embed(
    model: str | Model, folder: Path, batch: pa.Table, *, mirrored: bool = False
) -> tuple[Array, Exception | None]:
    """The vectors of the batch's (key, conformer, MolBlock) rows up to the first fault, and that fault."""
    function = _load(model, folder) if isinstance(model, str) else model
    nothing, molecules = np.empty((0, 1)), _molecules(batch, mirrored)
    try:
        output = function(molecules)
    except Exception as error:  # noqa: BLE001
        for at in range(len(batch)):
            try:
                function(_molecules(batch[at : at + 1], mirrored))
            except Exception as alone:  # noqa: BLE001
                before, earlier = (
                    embed(model, folder, batch[:at], mirrored=mirrored) if at else (nothing, None)
                )
                return before, earlier or CannotRun(f"on {name_of(batch, at)}, {_raised(alone)}")
        where = f"on the {len(batch)} conformers from {name_of(batch, 0)}, though on none of them alone"
        return nothing, CannotRun(f"{where}, {_raised(error)}; try a smaller --batch-size")
    try:
        vectors = np.asarray(output)
    except Exception as error:  # noqa: BLE001  (rows of several lengths, or a tensor on a GPU)
        shapes = [np.shape(row) for row in output] if isinstance(output, list) else []
        at = next((at for at, shape in enumerate(shapes[: len(batch)]) if shape != shapes[0]), 0)
        return nothing, bad_embeddings("shape", f"on {name_of(batch, at)}, the model gave no array: {error}")
    if not is_matrix(vectors.shape, vectors.dtype) or len(vectors) != len(batch):
        found = (
            f"the model gave {vectors.dtype} of shape {vectors.shape}, not numbers of shape ({len(batch)}, d)"
        )
        return nothing, bad_embeddings("shape", f"on the conformers from {name_of(batch, 0)}, {found}")
    vectors = as_vectors(vectors).copy()  # a model may fill the same array on every call
    for at, column in np.argwhere(~(np.abs(vectors) < LARGEST))[:1]:
        found = f"the model gave {vectors[at, column]:g} in column {column}"
        return vectors[:at], bad_embeddings("not-finite", f"on {name_of(batch, at)}, {found}")
    return vectors, None


def name_of(batch: pa.Table, row: int) -> str:
    return f"{batch[0][row]} {batch.column_names[1].removesuffix('_idx')} {batch[1][row]}"


def _raised(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the model raised {error!r} ({frame.filename}, line {frame.lineno})"


def _molecules(batch: pa.Table, mirrored: bool) -> list[Chem.Mol]:
    """As the dataset card reads them."""
    molecules = [Chem.MolFromMolBlock(text, removeHs=False, sanitize=False) for text in batch[2].to_pylist()]
    for at, molecule in enumerate(molecules):
        if molecule is None:
            message = f"RDKit cannot read the MolBlock of {name_of(batch, at)}"
            raise InvalidData(message, check="molblocks", code="unreadable", key=batch[0][at].as_py())
        if mirrored:
            molecule.GetConformer().SetPositions(molecule.GetConformer().GetPositions() * [-1, 1, 1])
            for atom in molecule.GetAtoms():
                atom.InvertChirality()
    return molecules
