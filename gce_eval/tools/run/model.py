"""Load a user's model, call it on a batch, and find the conformers on which it fails."""

import re
import secrets
import traceback
from collections.abc import Callable
from functools import lru_cache, partial, reduce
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
from schemas.support import user_code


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
def _load(source: str, name: str, folder: Path, run_id: str) -> Model:
    """Load a model. `run_id` makes a later run read the file again, since it may have been edited."""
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
