"""Find the extra columns that have an item for each conformer, which must be dropped along with it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.repairing.files import stored_batches
from schemas.models import model_for
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Integers
from schemas.validation.types import LIST_TYPES
from threedcs_common.errors import CannotRun


@dataclass
class Evidence:
    """How a column's list lengths compare with the numbers of conformers. Empty lists prove nothing."""

    agreeing: int = 0
    disagreeing: int = 0
    unrelated: int = 0
    """The number of rows whose list has neither a fixed number of items per conformer nor one per pair."""
    lengths: set[int] = field(default_factory=set)

    def add(self, lengths: Integers, conformers: Integers) -> None:
        self.agreeing += int(np.count_nonzero((lengths > 0) & (lengths == conformers)))
        self.disagreeing += int(np.count_nonzero((lengths > 0) & (lengths != conformers)))
        pairs = conformers * (conformers - 1) // 2
        is_related = (lengths % np.maximum(conformers, 1) == 0) | (lengths == pairs)
        self.unrelated += int(np.count_nonzero(~is_related))
        self.lengths.update(np.unique(lengths).tolist())

    @property
    def follows_the_conformers(self) -> bool:
        """Whether the lengths vary with the conformers in every row, as with three numbers for each."""
        return not self.unrelated and len(self.lengths) > 1

    def is_per_conformer(self, is_declared_per_row: bool) -> bool:
        """Say whether the list has one item for each conformer, going by the majority of rows.

        If the card file says otherwise, every row must agree, and the lengths must vary.
        """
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
        kind, is_declared = fields[owners[path]].type, owners[path] in model.types()
        is_plain_list = (
            path == owners[path] and isinstance(kind, LIST_TYPES) and not pa.types.is_fixed_size_list(kind)
        )
        is_inner = "[]" in path
        is_per_conformer = seen.is_per_conformer(is_declared_per_row=is_declared or is_inner)
        if is_per_conformer and is_plain_list:
            aligned.append(path)
        elif is_per_conformer or (seen.follows_the_conformers and not is_declared and not is_inner):
            raise CannotRun(
                f"{files.config}: the lengths of {path} follow the conformers, but it cannot be cut in step "
                "with them; store it as a list with one item for each, or drop whole rows by their keys"
            )
        elif not is_inner and not is_declared:
            remarks.append(f"{files.config}: {path} was not cut, as it has no item for each conformer")
    return aligned


def _is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind))


def _lists_in(path: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield the column if it holds a list in each row, and any lists in its fields or its first items."""
    if isinstance(column.type, pa.BaseExtensionType):
        yield from _lists_in(path, column.storage)
    elif pa.types.is_struct(column.type):
        for name, child in zip(column.type.names, column.flatten(), strict=True):
            yield from _lists_in(f"{path}.{name}", child)
    elif pa.types.is_nested(column.type) and not pa.types.is_union(column.type):
        yield path, column
        if isinstance(column.type, LIST_TYPES) and _is_nested(column.type.value_type):
            lengths = _lengths(column)
            first_items = pa.array(np.cumsum(lengths) - lengths, mask=lengths == 0)
            yield from _lists_in(f"{path}[]", column.flatten().take(first_items))


def _lengths(lists: pa.Array) -> Integers:
    if pa.types.is_map(lists.type):
        return np.asarray(np.diff(lists.offsets), np.int64)
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
