"""Find the further columns that have an item for each conformer, and so must lose the same items."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.repairing.files import stored_batches
from schemas.errors import CannotRun
from schemas.models import model_for
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Integers
from schemas.validation.types import LIST_TYPES


@dataclass
class Evidence:
    """How a list's lengths compare with the numbers of conformers. Empty and null lists say nothing."""

    agreeing: int = 0
    disagreeing: int = 0
    lengths: set[int] = field(default_factory=set)

    def add(self, lengths: Integers, conformers: Integers) -> None:
        self.agreeing += int(np.count_nonzero((lengths > 0) & (lengths == conformers)))
        self.disagreeing += int(np.count_nonzero((lengths > 0) & (lengths != conformers)))
        self.lengths.update(np.unique(lengths).tolist())

    def is_per_conformer(self, is_declared_per_row: bool) -> bool:
        """Most rows decide. Only a list that follows the conformers in every row overrules the card file."""
        if is_declared_per_row:
            return not self.disagreeing and len(self.lengths) > 1
        return self.agreeing > self.disagreeing


def further_aligned_columns(files: ConfigFiles, remarks: list[str]) -> list[str]:
    """Return the columns that have an item for each conformer, although the model does not say so.

    Raise `CannotRun` if such a column has a type whose rows cannot be shortened.
    """
    model = model_for(files.config, files.shape)
    fields = {one.name: one for file in files.files for one in file.schema or ()}
    names = [
        name for name, one in fields.items() if name not in model.aligned_columns() and _is_nested(one.type)
    ]
    evidence: dict[str, Evidence] = defaultdict(Evidence)
    owners = {}
    for file in files.files if names else ():
        for _, batch in stored_batches(file):
            conformers = _lengths(batch[model.traits().items])
            for name in (name for name in names if name in batch.schema.names):
                for path, lists in _lists_in(name, batch[name]):
                    evidence[path].add(_lengths(lists), conformers)
                    owners[path] = name
    aligned = []
    for path, seen in evidence.items():
        kind = fields[owners[path]].type
        if not seen.is_per_conformer(is_declared_per_row=path in model.types()):
            if seen.agreeing:
                remarks.append(f"{files.config}: {path} was not cut, as it has no item for each conformer")
        elif isinstance(kind, LIST_TYPES) and not pa.types.is_fixed_size_list(kind):
            aligned.append(path)
        else:
            raise CannotRun(
                f"{files.config}: {path} has an item for each conformer, but its type, {kind}, cannot be cut "
                "in step with them; store it as a list, or drop whole rows by their keys"
            )
    return aligned


def _is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def _lists_in(path: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield the column if it holds a list in each row, or else the lists among its fields."""
    if isinstance(column.type, pa.BaseExtensionType):
        yield from _lists_in(path, column.storage)
    elif pa.types.is_struct(column.type):
        for name, child in zip(column.type.names, column.flatten(), strict=True):
            yield from _lists_in(f"{path}.{name}", child)
    elif pa.types.is_nested(column.type) and not pa.types.is_union(column.type):
        yield path, column


def _lengths(lists: pa.Array) -> Integers:
    if pa.types.is_map(lists.type):
        return np.asarray(np.diff(lists.offsets), np.int64)
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
