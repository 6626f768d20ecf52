"""Stop a program unless its data is the revision that it was written for."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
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
from schemas.validation.types import item_name, type_name

ROWS_AT_A_TIME = 1000
CHECK, CODE = "files.content", "rows-differ"


def require(
    data: Any, card: PathLike, config: str | None = None, *, allow: Iterable[str] | None = None
) -> None:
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
            _refuse_float32(name, found.remarks.get(name, ()), allow)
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
    _refuse_float32(configs[0], remarks, allow)


def _refuse_float32(config: str, remarks: Iterable[str], allow: Iterable[str] | None) -> None:
    check = f"{config}.float64"
    if FLOAT32_REMARK in remarks and check not in ([allow] if isinstance(allow, str) else allow or ()):
        message = f"{config} is the pinned revision, but {FLOAT32_REMARK}; to use them, pass allow={[check]}"
        raise InvalidData(message, check=check, code="float32-values", config=config)


def _refuse_altering_format(dataset: Any) -> None:
    """Refuse a dataset whose output is not the stored values, which are all that can be compared."""
    if getattr(dataset, "format", {}).get("type") == "custom":
        problem = "the dataset has a transform, so it serves other values than it stores"
        raise InvalidData(f"{problem}; call `require` before `with_transform`", check=CHECK, code=CODE)
    stored, served = next(dataset.with_format("arrow").iter(1), None), next(iter(dataset), None)
    if stored is None or not isinstance(served, Mapping):
        return
    for field in stored.schema:
        served_type = str(getattr(served.get(field.name), "dtype", ""))
        if item_name(type_name(field.type)) == "float64" and re.search("float(32|16)", served_type):
            raise InvalidData(
                f"the dataset's format serves {field.name} as float32, though it is stored as float64; leave "
                'the format out, or give it a float64 dtype, as in with_format("numpy", dtype="float64")',
                check="traj_energies.float64" if field.name == "energies" else CHECK,
                code="float32-values" if field.name == "energies" else CODE,
            )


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
        _refuse_altering_format(data)
        yield from data.with_format("arrow").iter(ROWS_AT_A_TIME)
    else:
        raise CannotRun(
            f"the data must be a source, a datasets.Dataset or a pyarrow.Table, not {type(data).__name__}"
        )
