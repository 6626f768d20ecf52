"""Compare a file's Arrow types with the card's, and bring its columns to one working form.

Pandera cannot do the first: it lets differences inside lists through, and names one extra column at most.
"""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from schemas.configs import COLUMNS

EXACT_INTEGERS = 2**53
LIKELY_CAUSES = {
    ("int32", "int64"): "rows that passed through Python objects come back as int64",
    ("list<float32>", "list<float64>"): "rows that passed through Python objects come back as float64",
    ("int32", "float64"): "pandas turns an integer column with a null into float64",
    ("int64", "float64"): "DuckDB writes sums as float64, and so does pandas with a column that has a null",
    ("list<float64>", "list<float32>"): "the energies were cast, as with_format('numpy') does",
}


class TypeFault(NamedTuple):
    code: str
    column: str
    message: str

    @property
    def is_usable(self) -> bool:
        """Whether the card's columns can still be read."""
        return self.code in ("wrong-width", "extra-column")


def _is_list(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view)
    return any(test(kind) for test in tests) or bool(types.is_large_list_view(kind))


def type_name(kind: pa.DataType) -> str:
    """The type in the card's words, without what is only a choice of encoding."""
    if pa.types.is_dictionary(kind):
        return type_name(kind.value_type)
    if _is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return "string" if kind in (pa.large_string(), pa.string_view()) else str(kind)


def arrow_type(name: str) -> pa.DataType:
    return pa.list_(arrow_type(name[5:-1])) if name.startswith("list<") else pa.type_for_alias(name)


def arrow_schema(config: str) -> pa.Schema:
    return pa.schema({name: arrow_type(kind) for name, kind in COLUMNS[config].items()})


def _working_type(name: str) -> pa.DataType:
    """The widest type of the family, so that a value out of range survives to be reported."""
    return arrow_type(name.replace("32", "64"))


def _family(name: str) -> str:
    if name.startswith("list<"):
        return f"list<{_family(name[5:-1])}>"
    return "number" if name.startswith(("int", "uint", "float", "decimal")) else name


def type_faults(config: str, schema: pa.Schema) -> list[TypeFault]:
    faults = []
    for column, expected in COLUMNS[config].items():
        copies = schema.names.count(column)
        if copies != 1:
            message = (
                f"column {column!r} appears {copies} times" if copies else f"column {column!r} is missing"
            )
            faults.append(TypeFault("repeated-column" if copies else "missing-column", column, message))
            continue
        found = type_name(schema.field(column).type)
        if found != expected:
            code = "wrong-width" if _family(found) == _family(expected) else "wrong-type"
            cause = LIKELY_CAUSES.get((expected, found))
            message = f"column {column!r} is {found}, but the card says {expected}"
            faults.append(TypeFault(code, column, f"{message}; {cause}" if cause else message))
    for column in dict.fromkeys(schema.names):
        if column not in COLUMNS[config]:
            cause = "; pandas writes it for a reordered index" if column.startswith("__index_level_") else ""
            faults.append(TypeFault("extra-column", column, f"column {column!r} is not on the card{cause}"))
    return faults


def to_working_types(
    config: str, batch: pa.RecordBatch, columns: Iterable[str], unusable: frozenset[str]
) -> pa.Table:
    """The card's columns in their working types. An unusable column, or an impossible integer, is null."""
    arrays = {}
    for column in columns:
        kind = _working_type(COLUMNS[config][column])
        arrays[column] = (
            pa.nulls(batch.num_rows, kind) if column in unusable else _convert(batch[column], kind)
        )
    return pa.table(arrays)


def _convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if len(array) == 0:
        return pa.array([], kind)
    if pa.types.is_dictionary(array.type):
        return _convert(array.dictionary, kind).take(array.indices)
    if pa.types.is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
        return pa.ListArray.from_arrays(
            offsets, _convert(array.flatten(), kind.value_type), mask=array.is_null()
        )
    if kind == pa.int64() and not pa.types.is_signed_integer(array.type):
        array = array.cast(pa.float64(), safe=False)
        whole = pc.and_(pc.equal(array, pc.floor(array)), pc.less(pc.abs(array), float(EXACT_INTEGERS)))
        array = pc.if_else(whole, array, None)
    return array.cast(kind, safe=False)
