"""Validate rows with their model, and read pandera's failures row by row."""

import copy
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import narwhals.stable.v1 as nw
import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.constants import CHECK_OUTPUT_KEY
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from schemas.validation.base import Model, Schema, bounds_in_words
from schemas.validation.columns import Integers, Mask, to_mask
from schemas.validation.rule import (
    EVIDENCE,
    MAX_FAILURE_CASES,
    SCHEMA_RULE,
    Answer,
    Broken,
    Rule,
    stated_rule,
)

ROWS_AT_A_TIME = 4096
CHOICES_SHOWN = 5


class FailedRow(NamedTuple):
    row: int
    code: str
    template: str
    evidence: dict[str, Any]


@dataclass(frozen=True)
class Failure:
    """The rows that did not pass one check of one column.

    A row is `broken` if it fails the check, and `unknown` if it lacks a value that the check needs.
    """

    rule: Rule
    column: str
    broken: Mask
    unknown: Mask
    evidence: pa.ChunkedArray

    def rows_by_code(self) -> dict[str, Integers]:
        broken = np.flatnonzero(self.broken)
        codes = pc.struct_field(self.evidence, "code").take(broken).cast(pa.string())
        return {code.as_py(): broken[to_mask(pc.equal(codes, code))] for code in codes.unique()}

    def rows(self, broken: Integers | None = None) -> Iterator[FailedRow]:
        """Yield the details of the broken rows whose numbers are given, or of all broken rows."""
        broken = np.flatnonzero(self.broken) if broken is None else broken
        for start in range(0, len(broken), ROWS_AT_A_TIME):
            some = broken[start : start + ROWS_AT_A_TIME]
            for row, evidence in zip(some.tolist(), self.evidence.take(some).to_pylist(), strict=True):
                yield FailedRow(
                    row, evidence["code"], evidence["message"], evidence | {"column": self.column}
                )


def _rule_of(check: pandera.Check) -> Rule:
    return stated_rule(check) or SCHEMA_RULE


@cache
def rules_of(model: type[Model]) -> tuple[Rule, ...]:
    """Return all rules of a model: those of its fields first, then its methods in the order of the source."""
    columns = model.to_schema().columns.values()
    rules = {SCHEMA_RULE, *(_rule_of(check) for column in columns for check in column.checks)}
    return tuple(sorted(rules, key=lambda one: (one.name != SCHEMA_RULE.name, one.position)))


@cache
def _part_of_schema(model: type[Model], rules: frozenset[Rule], names: frozenset[str]) -> Schema:
    """Return a schema with only these rules, on only these columns.

    Types are left out: they are compared once for each file, and the rows are in working types by now.
    """
    columns = {}
    for name, column in model.to_schema().columns.items():
        checks = [_for_the_audit(one) for one in column.checks if _rule_of(one) in rules]
        nullable = column.nullable or SCHEMA_RULE not in rules
        if name in names and (checks or not nullable):
            columns[name] = pandera.Column(checks=checks, nullable=nullable)
    return Schema(columns)


def _for_the_audit(check: pandera.Check) -> pandera.Check:
    """Return a copy of the check that always raises, because pandera gives no rows with a warning."""
    adapted = copy.copy(check)
    adapted.raise_warning, adapted.n_failure_cases = False, MAX_FAILURE_CASES
    # A rule answers null for a row that it cannot judge, and those rows must be counted.
    adapted.ignore_na = not stated_rule(check)
    return adapted


def find_failures(
    model: type[Model], table: pa.Table, rules: Collection[Rule], columns: Collection[str]
) -> list[Failure]:
    """Apply these rules to these columns of a table, and return the failures.

    The table must be in working types. If a check crashes, this raises `RuntimeError`.
    """
    schema = _part_of_schema(model, frozenset(rules), frozenset(columns))
    try:
        if table.num_rows and schema.columns:
            schema.validate(table, lazy=True)
    except SchemaErrors as errors:
        return [
            failure for error in errors.schema_errors if (failure := _failure_from_error(model, table, error))
        ]
    return []


def _failure_from_error(model: type[Model], table: pa.Table, error: SchemaError) -> Failure | None:
    """Convert one of pandera's errors into a `Failure`, or return None if no row turns out to be at fault."""
    column, output = error.schema.name, error.check_output
    if error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS:
        or_fraction = ", or not a whole number" if pa.types.is_integer(table[column].type) else ""
        # Pandera counts NaN as null too; the rule on finite values reports that.
        broken = Broken(to_mask(table[column].is_null()), "null", "{column} is null" + or_fraction)
    elif error.reason_code != SchemaErrorReason.DATAFRAME_CHECK:
        raise RuntimeError(f"a rule on {model.traits().name} crashed: {error}")
    elif stated := stated_rule(error.check):
        return _failure(stated, column, nw.to_native(output.lazy().collect()))
    else:
        frame = (
            nw.from_native(table).select(output) if isinstance(output, nw.Expr) else output.lazy().collect()
        )
        holds = to_mask(frame.to_native().columns[-1].fill_null(True))  # A null has a finding of its own.
        broken = Broken(~holds, *_code_and_message(error))
    answer = Answer(broken).for_pandera(column, table[column].combine_chunks())
    return None if answer is True else _failure(SCHEMA_RULE, column, answer)


def _failure(rule: Rule, column: str, output: pa.Table) -> Failure:
    broken = to_mask(output.select([EVIDENCE]).flatten()[f"{EVIDENCE}.code"].is_valid())
    return Failure(rule, column, broken, ~to_mask(output[CHECK_OUTPUT_KEY]) & ~broken, output[EVIDENCE])


def _code_and_message(error: SchemaError) -> tuple[str, str]:
    """Return the finding code and the message template for a value outside a field's choices or bounds."""
    stated = {name: value for check in error.schema.checks for name, value in check.statistics.items()}
    if choices := stated.get("allowed_values"):
        shown = [repr(choice) for choice in choices]
        if len(shown) > CHOICES_SHOWN:
            shown[2:-1] = ["..."]
        code, wanted = "unknown-value", f"one of {', '.join(shown)}"
    else:
        bounds = stated.get("min_value", -math.inf), stated.get("max_value", math.inf)
        code, wanted = "out-of-range", bounds_in_words(*bounds)
    return code, "{column} is {value!r:.80}, but must be " + wanted
