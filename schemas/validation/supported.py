"""Refuse the pandera features on which the audit could not agree with `Model.validate`.

`validate` sees a whole table. The audit sees a config's small columns all at once, but its lists and
MolBlocks only a batch at a time, and it never alters a value.
"""

from collections.abc import Collection, Iterator

import narwhals.stable.v1 as nw
import pandera.pyarrow as pandera
import pyarrow as pa
from pandera.errors import SchemaInitError

from schemas.validation.rule import stated_rule

ROW_WISE_CHECKS = frozenset(
    {
        "equal_to",
        "not_equal_to",
        "greater_than",
        "greater_than_or_equal_to",
        "less_than",
        "less_than_or_equal_to",
        "in_range",
        "isin",
        "notin",
        "str_contains",
        "str_endswith",
        "str_length",
        "str_matches",
        "str_startswith",
    }
)
"""Pandera's built-in checks that judge each value on its own, so that they can run on any batch of rows."""
WRITE_A_RULE = "write a method marked @rule, with across_rows=True if it compares rows"
NO_REPAIRS = "the audit judges data as it is stored; leave it out"
SCHEMA_OPTIONS = {
    "unique": WRITE_A_RULE,
    "ordered": "the order of columns is an encoding; leave it out",
    "dtype": "give each field its own type",
    "coerce": NO_REPAIRS,
    "parsers": NO_REPAIRS,
    "add_missing_columns": NO_REPAIRS,
    "drop_invalid_rows": NO_REPAIRS,
}
FIELD_OPTIONS = {"regex": "write a field for each column", "coerce": NO_REPAIRS, "parsers": NO_REPAIRS}


def refuse_unsupported(
    name: str, schema: pandera.DataFrameSchema, empty: pa.Table, index_columns: Collection[str]
) -> None:
    """Raise `SchemaInitError` for the first feature that the audit cannot honour, and say what to write."""
    problems = list(_schema_problems(schema))
    for column in schema.columns.values():
        found = _column_problems(column, empty, index_columns)
        problems += [(f"{feature} on {column.name!r}", advice) for feature, advice in found]
    if problems:
        feature, advice = problems[0]
        raise SchemaInitError(f"{name}: the audit cannot honour {feature}: {advice}")


def _schema_problems(schema: pandera.DataFrameSchema) -> Iterator[tuple[str, str]]:
    for check in schema.checks:
        yield f"the dataframe check {check.name}", WRITE_A_RULE
    if schema.strict is not True:
        yield f"strict={schema.strict!r}", "declare further columns in the card file"
    for option, advice in SCHEMA_OPTIONS.items():
        if getattr(schema, option):
            yield f"the option `{option}`", advice


def _column_problems(
    column: pandera.Column, empty: pa.Table, index_columns: Collection[str]
) -> Iterator[tuple[str, str]]:
    small_only = f"that works on the small columns only: {', '.join(index_columns)}"
    for option, advice in FIELD_OPTIONS.items():
        if getattr(column, option):
            yield f"`{option}`", advice
    if column.default is not None:
        yield "`default`", NO_REPAIRS
    if not column.required:
        yield "an optional column", "leave it out, and declare it in the card file of a revision that has it"
    if column.unique and column.name not in index_columns:
        yield "`unique`", small_only
    if column.unique and column.nullable:
        yield "`unique` with `nullable`", WRITE_A_RULE
    for check in column.checks:
        if stated := stated_rule(check):
            holds_numbers = empty[column.name].type == pa.list_(pa.float64())
            if stated.across_rows and column.name not in index_columns and not holds_numbers:
                yield "a rule across rows", f"{small_only}; and on a list<float64>"
            if not set(stated.reads) <= set(index_columns):
                yield f"reads={list(stated.reads)}", small_only
        elif check.native or check.element_wise or check.name not in ROW_WISE_CHECKS:
            yield f"the check {check.name}", WRITE_A_RULE
        elif not _fits_the_type(check, column.name, empty):
            yield f"the check {check.name}", "it does not fit the type; for a list, write items(ge=, le=)"


def _fits_the_type(check: pandera.Check, column: str, empty: pa.Table) -> bool:
    try:
        check(nw.from_native(empty), column)
    except (pa.ArrowException, nw.exceptions.NarwhalsError, TypeError):
        return False
    return True
