"""Stop a program unless its data is the revision that it was written for."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from checks.engine.executor import Executor
from checks.files.undeclared import kind_with_columns
from checks.options import PathLike
from checks.runs.copies import Likeness, LoadedCopy, compare_with_any
from checks.runs.identify import FLOAT32_REMARK, identify
from checks.runs.pins import Pin, load_pin
from schemas.errors import CannotRun, InvalidData, listed
from schemas.models import model_for

ROWS_AT_A_TIME = 1000
CHECK, CODE = "files.content", "rows-differ"


def require(data: Any, card: PathLike, config: str | None = None) -> None:
    """Return if the data has the rows that `card` pins, and raise `schemas.InvalidData` if that is not so.

    `data` is a source, a `datasets.Dataset` or a `pyarrow.Table`. `card` is a card file or a manifest.
    Without `config`, every config of a source must match, and loaded rows may match any config that has
    their columns. `schemas.CannotRun` means that an input cannot be opened, or that `card` has no digest.
    """
    pin = load_pin(card)
    if not pin.content and not pin.sha256:
        raise CannotRun(f"{pin.label} has no digests, so it pins no revision; `3dcs-check card` writes them")
    config = None if config is None else pin.shape.config_named(config)
    if isinstance(data, str | os.PathLike):
        # A training script may have no guard around its main code, so no worker is started.
        found = identify(data, [pin], Executor(jobs=1), config)
        for name, by_pin in found.comparisons.items():
            _insist(by_pin[pin.label], pin, name, *found.remarks.get(name, ()))
        return
    copy = LoadedCopy(_tables_of(data))
    if config is not None:
        configs = [config]
    elif kind := kind_with_columns(copy.columns):
        configs = sorted(pin.shape.configs_like(kind), key=lambda name: name not in pin.content)
    else:
        problem = f"no config has only the columns {listed(copy.columns)}" if copy.rows else "it has no rows"
        raise InvalidData(f"the data is not the revision of {pin.label}: {problem}", check=CHECK, code=CODE)
    remarks = [FLOAT32_REMARK] if copy.has_float32_energies else []
    if added := set(copy.columns) - set(model_for(configs[0], pin.shape).types()):
        remarks.append(f"it has the further columns {listed(sorted(added))}")
    _insist(compare_with_any(copy, pin, configs), pin, configs[0], *remarks)


def _insist(comparison: Likeness, pin: Pin, config: str, *remarks: str) -> None:
    if not comparison.is_match:
        verb = "is not" if comparison.outcome == "other rows" else "cannot be shown to be"
        message = "; ".join([f"{config} {verb} the revision of {pin.label}: {comparison.detail}", *remarks])
        raise InvalidData(message, check=CHECK, code=CODE, config=config)


def _tables_of(data: Any) -> Iterator[pa.Table]:
    """Yield the rows in the order in which the object serves them. `datasets` is never imported for this."""
    if isinstance(data, Mapping) and list(data) == ["train"]:
        data = data["train"]
    if isinstance(data, pa.Table):
        yield from (data.slice(start, ROWS_AT_A_TIME) for start in range(0, len(data), ROWS_AT_A_TIME))
    elif hasattr(data, "with_format") and hasattr(data, "iter"):
        yield from data.with_format("arrow").iter(ROWS_AT_A_TIME)
    else:
        raise CannotRun(
            f"the data must be a source, a datasets.Dataset or a pyarrow.Table, not {type(data).__name__}"
        )
