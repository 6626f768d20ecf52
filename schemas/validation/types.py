"""Compare a file's Arrow types with a model's, and convert its columns to working types.

A working type is the widest type of its family, such as int64 for every integer. Rules see only these, so
that a column of the wrong width can still be checked.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

Types = Mapping[str, pa.DataType]

EXACT_INTEGERS = 2**53
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
NUMBER_TYPES = (*(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")
SCALAR_TYPES = ("string", "bool", *NUMBER_TYPES)
LIKELY_CAUSES = {
    ("int32", "int64"): "rows that passed through Python objects come back as int64",
    ("list<float32>", "list<float64>"): "rows that passed through Python objects come back as float64",
    ("int32", "float64"): "pandas turns an integer column with a null into float64",
    ("int64", "float64"): "DuckDB writes sums as float64, and so does pandas with a column that has a null",
    ("list<float64>", "list<float32>"): "the values were cast, as with_format('numpy') does",
}


class TypeFault(NamedTuple):
    code: str
    column: str
    message: str

    @property
    def is_usable(self) -> bool:
        """Whether the model's columns can still be read."""
        return self.code in ("wrong-width", "extra-column")


def without_encoding(kind: pa.DataType) -> pa.DataType:
    """Return the plain type that holds the same values as a dictionary, a view or a 64-bit variant."""
    if pa.types.is_dictionary(kind):
        return without_encoding(kind.value_type)
    if isinstance(kind, LIST_TYPES):
        return pa.list_(without_encoding(kind.value_type))
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def type_name(kind: pa.DataType) -> str:
    """Return the type's name as the dataset card writes it, such as `list<float32>`."""
    kind = without_encoding(kind)
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def item_name(name: str) -> str:
    """Return the name of a list's innermost type: `float32` for `list<list<float32>>`."""
    return item_name(name[5:-1]) if name.startswith("list<") and name.endswith(">") else name


def arrow_type(name: str) -> pa.DataType:
    return pa.list_(arrow_type(name[5:-1])) if name.startswith("list<") else pa.type_for_alias(name)


def _working_type(kind: pa.DataType) -> pa.DataType:
    """Return the widest type of the same family, in which a value out of range survives to be reported."""
    if pa.types.is_list(kind):
        return pa.list_(_working_type(kind.value_type))
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    return pa.float64() if pa.types.is_floating(kind) else kind


def _family(name: str) -> str:
    item = item_name(name)
    return name.replace(item, "number") if item.startswith(("int", "uint", "float", "decimal")) else name


def type_faults(types: Types, schema: pa.Schema) -> list[TypeFault]:
    """Return every difference between the expected types and a file's schema.

    Pandera's own comparison names at most one extra column, and gives no cause.
    """
    faults = []
    for column, kind in types.items():
        if (copies := schema.names.count(column)) != 1:
            problem = f"appears {copies} times" if copies else "is missing"
            code = "repeated-column" if copies else "missing-column"
            faults.append(TypeFault(code, column, f"column {column!r} {problem}"))
        elif (found := type_name(schema.field(column).type)) != (expected := type_name(kind)):
            code = "wrong-width" if _family(found) == _family(expected) else "wrong-type"
            cause = LIKELY_CAUSES.get((expected, found))
            message = f"column {column!r} is {found}, but the card says {expected}"
            faults.append(TypeFault(code, column, f"{message}; {cause}" if cause else message))
    for column in dict.fromkeys(schema.names):
        if column not in types:
            advice = "if it is meant, declare it in the card file, as `3dcs-check card` does"
            if column.startswith("__index_level_"):
                advice = "pandas writes it for a reordered index"
            faults.append(
                TypeFault("extra-column", column, f"column {column!r} is not on the card; {advice}")
            )
    return faults


def to_working_types(types: Types, batch: pa.RecordBatch, unusable: Collection[str]) -> pa.Table:
    """Return these columns in their working types.

    An unusable column becomes null, and so does a value in an integer column that is no whole number.
    """
    working = {name: _working_type(kind) for name, kind in types.items()}
    return pa.table(
        {
            name: pa.nulls(batch.num_rows, kind) if name in unusable else convert(batch[name], kind)
            for name, kind in working.items()
        }
    )


def convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert an array to this type. A fraction that would have to become an integer becomes null.

    Arrow's own cast lacks some pairs of encodings, and would round such a fraction silently.
    """
    if array.type == kind:
        return array
    if len(array) == 0:
        return pa.array([], kind)
    if pa.types.is_dictionary(array.type):
        return convert(array.dictionary, kind).take(array.indices)
    if array.type == pa.list_(pa.float32()) and kind == pa.list_(pa.float64()):
        return array.cast(kind)  # Every batch of `rotation` comes this way, and one call is much quicker.
    if pa.types.is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
        return pa.ListArray.from_arrays(
            offsets, convert(array.flatten(), kind.value_type), mask=array.is_null()
        )
    if kind == pa.int64() and not pa.types.is_signed_integer(array.type):
        array = array.cast(pa.float64(), safe=False)
        whole = pc.and_(pc.equal(array, pc.floor(array)), pc.less(pc.abs(array), float(EXACT_INTEGERS)))
        array = pc.if_else(whole, array, None)
    return array.cast(kind, safe=False)
