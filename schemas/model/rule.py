"""How a model states a rule that pandera has no built-in check for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
from pandera.constants import CHECK_OUTPUT_KEY

from schemas.model.columns import Columns, Mask

MAX_FAILURE_CASES = 100
"""Pandera's table of cases costs about 400 bytes a row. Its mask of failing rows is whole regardless."""
EVIDENCE = "check_evidence"
FOLLOWS = "check_follows"
"""An optional input column: False for a row that comes after missing or unreadable rows."""
RESERVED_NAMES = (CHECK_OUTPUT_KEY, EVIDENCE, FOLLOWS, "*", "")


class Rule(NamedTuple):
    check: str
    """The id under which the audit reports it, and that the loaders' `allow` takes."""
    across_rows: bool = False
    """It must see the whole config at once."""
    warns: bool = False


class Broken(NamedTuple):
    """The rows that break a rule in one way."""

    rows: Mask
    code: str
    message: str
    """A format string over `column`, `value` and the answer's evidence."""


class Answer:
    """What a rule returns.

    `unknown` marks rows that lack what the rule needs; they neither pass nor fail. Each piece of `evidence`
    has a value for every row. Two names are special: `other` is another row, and `item` a place in a list.
    """

    def __init__(self, *broken: Broken, unknown: Mask | None = None, **evidence: Any) -> None:
        self.broken, self.unknown, self.evidence = broken, unknown, evidence

    def for_pandera(self, column: str, values: pa.Array) -> pa.Table | bool:
        """Pandera keeps a failed check's table, so the evidence reaches the finding inside the failure."""
        way = np.select([way.rows for way in self.broken], range(len(self.broken)), -1).astype(np.int8)
        holds = way < 0
        unknown = None if self.unknown is None else self.unknown & holds
        if holds.all() and not np.any(unknown):
            return True
        which = pa.array(way, mask=holds)
        evidence = {
            "code": pa.DictionaryArray.from_arrays(which, [way.code for way in self.broken]),
            "message": pa.DictionaryArray.from_arrays(which, [way.message for way in self.broken]),
            "value": values,
            **self.evidence,
        }
        details = pa.StructArray.from_arrays(list(evidence.values()), list(evidence))
        return pa.table(
            {column: evidence["value"], CHECK_OUTPUT_KEY: pa.array(holds, mask=unknown), EVIDENCE: details}
        )


Test = Callable[[Any, Columns, str], Answer]
"""Takes the model, the rows, and the name of the column that the rule is about."""


def _function(test: Test, reads: Sequence[str]) -> Callable[[Any, pandera.PyArrowData], pa.Table | bool]:
    def run(model: Any, data: pandera.PyArrowData) -> pa.Table | bool:
        rows = model.working_columns(data.table, [data.key, *reads])
        return test(model, rows, data.key).for_pandera(data.key, rows.column(data.key))

    run.__name__, run.__doc__ = test.__name__, test.__doc__
    return run


def _settings(stated: Rule, test: Test) -> dict[str, Any]:
    error = f"{stated.check}: {test.__name__}"
    return {"error": error, "n_failure_cases": MAX_FAILURE_CASES, "statistics": {"rule": stated}}


def rule(
    check: str, *columns: str, reads: Sequence[str] = (), across_rows: bool = False, warns: bool = False
) -> Callable[[Test], Any]:
    """Make a model's method a pandera check of each of these columns.

    `reads` names the other columns that it needs. A rule that `warns` is inferred rather than stated by
    the card, and the loaders let it pass.
    """

    def decorate(test: Test) -> Any:
        settings = _settings(Rule(check, across_rows, warns), test)
        return pandera.check(*columns, raise_warning=warns, **settings)(_function(test, reads))

    return decorate


def column_check(model: Any, check: str, test: Test) -> pandera.Check:
    """As `rule`, for a column that is built already."""
    function = _function(test, ())
    return pandera.Check(
        lambda data: function(model, data), name=test.__name__, **_settings(Rule(check), test)
    )
