"""Run the rules as pandera checks on Arrow tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrorReason, SchemaErrors

from schemas.column_types import arrow_type, to_working_types, type_faults
from schemas.configs import COLUMNS, config_named, narrow_columns
from schemas.loading.rows import Rows, concatenate
from schemas.rules import RULES
from schemas.rules.rule import Judgement, Rule

MAX_FAILURE_CASES = 100
"""Pandera's report costs about 400 bytes a case; the full mask is kept regardless."""

# Pandera keeps every check function that it has seen, so one that closed over the rows would leak them.
_UNDER_VALIDATION: ContextVar[tuple[Rows, dict[Rule, Judgement]]] = ContextVar("under_validation")


class Schema(pandera.DataFrameSchema):
    """A pandera schema that no PANDERA_* variable can switch off."""

    @classmethod
    def get_backend(cls, *args: Any, **kwargs: Any) -> Any:
        # Backends are registered by exact class.
        return pandera.DataFrameSchema.get_backend(*args, **kwargs)

    def validate(self, check_obj: pa.Table, *args: Any, **kwargs: Any) -> pa.Table:
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            return super().validate(check_obj, *args, **kwargs)


def _checks_by_column(
    rules: Sequence[Rule], judge: Callable[[Rule, pa.Table], Judgement]
) -> defaultdict[str, list[pandera.Check]]:
    def as_check(rule: Rule) -> pandera.Check:
        return pandera.Check(
            lambda data: pa.array(~judge(rule, data.table).broken),
            name=f"{rule.check}: {rule.name}",
            ignore_na=False,
            n_failure_cases=MAX_FAILURE_CASES,
        )

    checks = defaultdict(list)
    for rule in rules:
        # A failure case holds its column's value, which must not be a list of MolBlocks.
        narrow = narrow_columns(rule.config)
        checks[rule.needs[0] if rule.needs[0] in narrow else narrow[0]].append(as_check(rule))
    return checks


def schema_for(config: str) -> pandera.DataFrameSchema:
    """The pandera schema of a whole config: the card's columns and types, and every rule on them."""
    config = config_named(config)

    def judge(rule: Rule, table: pa.Table) -> Judgement:
        unusable = frozenset(
            fault.column for fault in type_faults(config, table.schema) if not fault.is_usable
        )
        batches = table.to_batches() or [table]
        pieces = [
            Rows(config, to_working_types(config, batch, COLUMNS[config], unusable)) for batch in batches
        ]
        return rule.judge(concatenate([piece.without_text() for piece in pieces]))

    checks = _checks_by_column([rule for rule in RULES if rule.config == config and not rule.advisory], judge)
    columns = {
        name: pandera.Column(arrow_type(kind), checks=checks[name]) for name, kind in COLUMNS[config].items()
    }
    return Schema(columns, strict=True, name=config)


def _judge_rows_under_validation(rule: Rule, _: pa.Table) -> Judgement:
    rows, judgements = _UNDER_VALIDATION.get()
    judgements[rule] = rule.judge(rows)
    return judgements[rule]


@cache
def _schema_of(rules: tuple[Rule, ...]) -> Schema:
    checks = _checks_by_column(rules, _judge_rows_under_validation)
    return Schema({name: pandera.Column(nullable=True, checks=found) for name, found in checks.items()})


def apply_rules(rows: Rows, rules: Sequence[Rule]) -> dict[Rule, Judgement]:
    """Validate the rows. Nothing that pandera leaves out or swallows can look like a pass."""
    if not len(rows):
        return {}
    judgements: dict[Rule, Judgement] = {}
    token = _UNDER_VALIDATION.set((rows, judgements))
    failed = set()
    try:
        schema = _schema_of(tuple(rules))
        schema.validate(rows.table.select(list(schema.columns)), lazy=True)
    except SchemaErrors as errors:
        for error in errors.schema_errors:
            if error.reason_code != SchemaErrorReason.DATAFRAME_CHECK:
                raise RuntimeError(f"a rule on {rows.config} crashed: {error}") from None
            failed.add(error.check.name)
    finally:
        _UNDER_VALIDATION.reset(token)
    for rule in rules:
        if rule not in judgements or np.any(judgements[rule].broken) != (
            f"{rule.check}: {rule.name}" in failed
        ):
            raise RuntimeError(f"pandera did not apply the rule {rule.name!r}")
    return {rule: judgements[rule] for rule in rules}
