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

from schemas.model.base import Model, Schema, bounds_in_words
from schemas.model.columns import Integers, Mask, to_mask
from schemas.model.rule import EVIDENCE, MAX_FAILURE_CASES, Answer, Broken, Rule

ROWS_AT_A_TIME = 4096
CHOICES_SHOWN = 5


class FailedRow(NamedTuple):
    row: int
    code: str
    template: str
    evidence: dict[str, Any]

    @property
    def item(self) -> int | None:
        """The place in the row's list."""
        return self.evidence.get("item")


@dataclass(frozen=True)
class Failure:
    """What one check of one column did not pass."""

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
        """All broken rows, or these."""
        broken = np.flatnonzero(self.broken) if broken is None else broken
        for start in range(0, len(broken), ROWS_AT_A_TIME):
            some = broken[start : start + ROWS_AT_A_TIME]
            for row, evidence in zip(some.tolist(), self.evidence.take(some).to_pylist(), strict=True):
                yield FailedRow(
                    row, evidence["code"], evidence["message"], evidence | {"column": self.column}
                )


def _rule_of(model: type[Model], check: pandera.Check | str) -> Rule:
    """A built-in check, and any other that names no id, belongs to `<config>.schema`."""
    stated: Rule | None = None if isinstance(check, str) else (check.statistics or {}).get("rule")
    return stated or Rule(f"{model.traits().name}.schema")


def rules_of(model: type[Model]) -> set[Rule]:
    columns = model.to_schema().columns.values()
    return {_rule_of(model, check) for column in columns for check in ("not_nullable", *column.checks)}


@cache
def _part_of_schema(model: type[Model], rules: frozenset[Rule], names: frozenset[str]) -> Schema:
    """The model's own columns and checks, as far as they are asked for.

    Types are left out: they are compared once a file, and the rows are in working types by now.
    """
    columns = {}
    for name, column in model.to_schema().columns.items():
        checks = [copy.copy(check) for check in column.checks if _rule_of(model, check) in rules]
        for check in checks:
            check.raise_warning, check.n_failure_cases = False, MAX_FAILURE_CASES
            # A rule's null means unknown, and must be counted. A null value has a failure of its own.
            check.ignore_na = "rule" not in check.statistics
        nullable = column.nullable or _rule_of(model, "not_nullable") not in rules
        if name in names and (checks or not nullable):
            columns[name] = pandera.Column(checks=checks, nullable=nullable)
    return Schema(columns)


def find_failures(
    model: type[Model], table: pa.Table, rules: Collection[Rule], columns: Collection[str]
) -> list[Failure]:
    """Those rules on those columns, of a table in working types. A check that crashes is raised."""
    schema = _part_of_schema(model, frozenset(rules), frozenset(columns))
    try:
        if table.num_rows and schema.columns:
            schema.validate(table, lazy=True)
    except SchemaErrors as errors:
        return [failure for error in errors.schema_errors if (failure := _read(model, table, error))]
    return []


def _read(model: type[Model], table: pa.Table, error: SchemaError) -> Failure | None:
    column, output = error.schema.name, error.check_output
    if error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS:
        whole = ", or not a whole number" * pa.types.is_integer(table[column].type)
        # Pandera counts NaN as null too; the rule on finite values reports that.
        way = Broken(to_mask(table[column].is_null()), "null", "{column} is null" + whole)
    elif error.reason_code != SchemaErrorReason.DATAFRAME_CHECK:
        raise RuntimeError(f"a rule on {model.traits().name} crashed: {error}")
    elif "rule" in error.check.statistics:
        return _failure(error.check.statistics["rule"], column, nw.to_native(output.lazy().collect()))
    else:
        frame = (
            nw.from_native(table).select(output) if isinstance(output, nw.Expr) else output.lazy().collect()
        )
        way = Broken(~to_mask(frame.to_native().columns[-1].fill_null(True)), *_wording(error))
    answer = Answer(way).for_pandera(column, table[column].combine_chunks())
    return None if answer is True else _failure(_rule_of(model, error.check), column, answer)


def _failure(rule: Rule, column: str, output: pa.Table) -> Failure:
    broken = to_mask(output.select([EVIDENCE]).flatten()[f"{EVIDENCE}.code"].is_valid())
    return Failure(rule, column, broken, ~to_mask(output[CHECK_OUTPUT_KEY]) & ~broken, output[EVIDENCE])


def _wording(error: SchemaError) -> tuple[str, str]:
    """The code and message for one of pandera's built-in checks."""
    code, wanted = "out-of-range", f"pass {error.check.error or error.check.name}"
    if choices := error.check.statistics.get("allowed_values"):
        shown = [repr(choice) for choice in choices]
        if len(shown) > CHOICES_SHOWN:
            shown[2:-1] = ["..."]
        code, wanted = "unknown-value", f"be one of {', '.join(shown)}"
    elif error.check.name in ("greater_than_or_equal_to", "less_than_or_equal_to"):
        bounds = {name: value for check in error.schema.checks for name, value in check.statistics.items()}
        wanted = (
            f"be {bounds_in_words(bounds.get('min_value', -math.inf), bounds.get('max_value', math.inf))}"
        )
    return code, "{column} is {value!r:.80}, but must " + wanted.replace("{", "{{").replace("}", "}}")
