"""Stop a program unless its data is the revision that it was written for."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from checks.options import PathLike
from checks.pinning.identify import (
    FLOAT32_REMARK,
    Identification,
    best_likeness,
    identify,
    load_pin,
    other_row_count,
)
from checks.rules.files.integrity import kind_with_columns
from checks.rules.files.pinned import Likeness, compare_rows
from schemas.card import Card
from schemas.digests import Digests, content_digest
from schemas.errors import InvalidData
from schemas.models import model_for
from schemas.precision import precision_of
from schemas.validation.types import convert, item_name, type_name
from threedcs_common.errors import CannotRun, listed, unknown
from threedcs_common.parallel import Executor

ROWS_AT_A_TIME = 1000
CHECK, CODE = "files.content", "rows-differ"


def require(
    data: Any, card: PathLike, config: str | None = None, *, allow: Iterable[str] | None = None
) -> None:
    """Return if the data has the rows that `card` pins, and raise `schemas.InvalidData` if that is not so.

    `data` is a source, a `datasets.Dataset` or a `pyarrow.Table`. `card` is a card file or a manifest.
    Without `config`, every config of a source must match, and loaded rows may match any config that has
    their columns. Float32 energies are refused even if they are pinned, unless `allow` names their check,
    `traj_energies.float64`. `schemas.CannotRun` means that an input does not open, or `card` has no digest.
    """
    pin, label = load_pin(card), os.fspath(card)
    if not pin.content and not pin.sha256:
        raise CannotRun(f"{label} has no digests, so it pins no revision; `3dcs-check card` writes them")
    allowed = [allow] if isinstance(allow, str) else list(allow or ())
    allowable = [f"{name}.float64" for name in pin.shape.configs_like("traj_energies")]
    for check in (check for check in allowed if check not in allowable):
        raise CannotRun(unknown("check id for `allow`", check, allowable))
    config = None if config is None else pin.shape.config_named(config)
    if isinstance(data, str | os.PathLike):
        # A training script may have no guard around its main code, so no worker is started.
        found = identify(data, {label: pin}, Executor(jobs=1), [config] if config else [])
    else:
        found = _identify_loaded(data, label, pin, config)
    for name, by_pin in found.comparisons.items():
        likeness, remarks = by_pin[label], found.remarks_on(name)
        if not likeness.is_match:
            verb = "is not" if likeness.outcome == "other rows" else "cannot be shown to be"
            message = "; ".join([f"{name} {verb} the revision of {label}: {likeness.detail}", *remarks])
            raise InvalidData(message, check=CHECK, code=CODE, config=name)
        if name in found.with_float32 and (check := f"{name}.float64") not in allowed:
            message = (
                f"{name} is the pinned revision, but {FLOAT32_REMARK}; to use them, pass allow={[check]}"
            )
            raise InvalidData(message, check=check, code="float32-values", config=name)


def _identify_loaded(data: Any, label: str, pin: Card, config: str | None) -> Identification:
    """Compare rows that a program holds with the pin. They are read only once."""
    sizes, columns, precision_lost = list[int](), list[str](), list[bool]()

    def records() -> Iterator[pa.Array]:
        for table in _tables_of(data):
            sizes.append(len(table))
            columns[:] = table.column_names
            for batch in table.combine_chunks().to_batches():
                precision_lost.append("energies" in columns and _have_lost_precision(batch["energies"]))
                yield Digests(batch).records

    def compare(name: str) -> Likeness:
        return other_row_count(sum(sizes), pin, name) or compare_rows(lambda: digest, pin, name)

    digest = content_digest(records())
    if config is not None:
        configs = [config]
    elif kind := kind_with_columns(columns):
        configs = sorted(pin.shape.configs_like(kind), key=lambda name: name not in pin.content)
    else:
        problem = f"no config has only the columns {listed(columns)}" if sizes else "it has no rows"
        raise InvalidData(f"the data is not the revision of {label}: {problem}", check=CHECK, code=CODE)
    name = configs[0]
    added = sorted(set(columns) - set(model_for(name, pin.shape).types()))
    remarks = {name: [f"it has the further columns {listed(added)}"] if added else []}
    comparisons = {name: {label: best_likeness(compare, configs)}}
    return Identification("the data", comparisons, remarks, [name] if any(precision_lost) else [])


def _have_lost_precision(energies: pa.Array) -> bool:
    try:
        rows = convert(energies, pa.list_(pa.float64())).drop_null()
    except pa.ArrowException:
        return False
    return any(precision_of(row.values.to_numpy(zero_copy_only=False)).is_reduced for row in rows)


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
        if item_name(type_name(field.type)) == "float64" and (
            narrow := re.search(r"float(32|16)|int\d+|bool", served_type)
        ):
            raise InvalidData(
                f"the dataset's format serves {field.name} as {narrow[0]}, but it is float64; leave "
                'the format out, or give it a float64 dtype, as in with_format("numpy", dtype="float64")',
                check="traj_energies.float64" if field.name == "energies" else CHECK,
                code="float32-values" if field.name == "energies" else CODE,
            )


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
