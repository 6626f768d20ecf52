"""Load a user's model, call it on a batch, and find the conformers on which it fails."""

import importlib
import os
import re
import runpy
import secrets
import sys
import traceback
from functools import lru_cache, reduce
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from gce_eval.arrays import Array
from gce_eval.embeddings.matrices import check_alike
from gce_eval.options import Model
from gce_eval.tools.run.batches import ConformerBatch
from gce_eval.tools.run.controls import CONTROLS
from gce_eval.tools.run.model_output import ModelFailure, is_missing, read_output
from schemas.errors import CannotRun, unknown

_MODULES_BEFORE: dict[Path, set[str]] = {}
"""For a folder that we added to `sys.path`, the modules that had been imported until then."""


class BatchResult(NamedTuple):
    """A model's output for one batch, and its failures."""

    batch: ConformerBatch
    rows: Array
    """The vectors or fingerprints of the conformers on which the model did not fail."""
    faults: dict[int, ModelFailure]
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
def _load(spec: str, folder: Path, run_id: str) -> Model:
    """Load a model. `run_id` makes a later run read the file again, since it may have been edited."""
    home, _, name = spec.rpartition(":")
    if home == "control":
        if name not in CONTROLS:
            raise CannotRun(unknown("control", name, CONTROLS))
        return CONTROLS[name]
    first, *attributes = name.split(".")
    if not home or not all(part.isidentifier() for part in (first, *attributes)):
        raise CannotRun(f"--model {spec} is neither MODULE:FUNCTION nor FILE.py:FUNCTION")
    is_file = home.endswith(".py")
    _import_from((folder / home).parent if is_file else folder)
    try:
        names = runpy.run_path(str(folder / home)) if is_file else vars(importlib.import_module(home))
    except (Exception, SystemExit) as error:
        raise CannotRun(f"cannot load {home}: {error!r}") from error
    function = reduce(lambda owner, part: getattr(owner, part, None), attributes, names.get(first))
    if not callable(function):
        raise CannotRun(f"{home} has no function {name}")
    return cast(Model, function)


def _import_from(folder: Path) -> None:
    """Let a model import the modules beside it, and not those of the same name beside an earlier model."""
    for earlier in [other for other in _MODULES_BEFORE if other != folder]:
        for name in sys.modules.keys() - _MODULES_BEFORE.pop(earlier):
            top = earlier / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file == top.with_suffix(".py") or file.is_relative_to(top):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(earlier)]
    if str(folder) not in sys.path:
        # The folder comes last, so that it hides no installed package, unless the program's hides it.
        own_folder = Path(sys.path[0] or os.curdir)
        modules = (*folder.glob("*.py"), *folder.glob("*/__init__.py"))
        is_hidden = any((own_folder / module.relative_to(folder)).exists() for module in modules)
        sys.path.insert(0 if is_hidden else len(sys.path), str(folder))
        _MODULES_BEFORE[folder] = set(sys.modules)


class ModelCaller:
    """A callable that embeds batches in any process. A named model is loaded once per process."""

    def __init__(self, model: str | Model) -> None:
        self.model, self.folder, self.run_id = model, Path.cwd(), secrets.token_hex(8)

    def __call__(self, batch: ConformerBatch) -> BatchResult:
        model = _load(self.model, self.folder, self.run_id) if isinstance(self.model, str) else self.model
        without_text = batch._replace(table=batch.table.drop_columns("text"))
        return _embed(model, batch)._replace(batch=without_text)


def _embed(model: Model, batch: ConformerBatch) -> BatchResult:
    molecules, size = batch.molecules(), len(batch.table)
    try:
        output = model(molecules)
        failure = f"the model gave {output}" if is_missing(output) else ""
    except SystemExit as stop:
        raise CannotRun(f"on the conformers from {batch.name_of(0)}, {_raised(stop)}") from stop
    except Exception as error:  # noqa: BLE001  (The error is reported below, once its conformer is known.)
        output, failure = None, _raised(error)
        if size == 1:
            return BatchResult(batch, np.empty((0, 1)), {0: CannotRun(f"on {batch.name_of(0)}, {failure}")})
    if not failure or size == 1:
        return BatchResult(batch, *read_output([output] if failure else output, batch, molecules))
    # The model failed on the batch as a whole, so each half is tried on its own.
    first, second = _embed(model, batch.part(0, size // 2)), _embed(model, batch.part(size // 2, size))
    faults = first.faults | {size // 2 + at: fault for at, fault in second.faults.items()}
    if not faults:
        where = f"on the {size} conformers from {batch.name_of(0)}, though on none of them alone"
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
    name = f"the model's output from {result.batch.name_of(0)}"
    check_alike("its earlier output", earlier, name, result.rows)


def _raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the model raised {error!r} ({frame.filename}, line {frame.lineno})"
