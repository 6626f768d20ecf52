"""The `@rule` decorator, with which a model states a rule that pandera has no built-in check for."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandera.pyarrow as pandera
import pyarrow as pa
from pandera.constants import CHECK_OUTPUT_KEY

from schemas.validation.columns import Columns, Integers, Mask

MAX_FAILURE_CASES = 100
"""The most failure cases that pandera may list, since each costs about 400 bytes.

The audit still sees every failing row, because it reads pandera's mask and not this list.
"""
EVIDENCE = "check_evidence"
FOLLOWS = "check_follows"
"""The name of an optional input column, which is False for a row that follows missing or unreadable rows."""
RESERVED_NAMES = (CHECK_OUTPUT_KEY, EVIDENCE, FOLLOWS, "*", "")


@dataclass(frozen=True, eq=False)
class Rule:
    """The description of a rule. The audit derives its checks on columns from these."""

    name: str
    """The last part of the id under which the audit reports the rule. Several rules may share it."""
    claim: str
    """A sentence that says what holds. A check's claim is made of the sentences of its rules."""
    codes: Mapping[str, str]
    """The likely cause behind each code that the rule can report."""
    reads: Sequence[str] = ()
    """The other columns that the rule needs."""
    across_rows: bool = False
    """Whether the rule must see the whole config at once."""
    warns: bool = False
    """Whether a breach is only a warning, which the loaders let pass."""
    position: int = field(default_factory=itertools.count().__next__)
    """The order of definition, so that checks are listed in the order of the model's source."""

    def __deepcopy__(self, memo: object) -> "Rule":
        """Keep the rule's identity when pandera copies a schema."""
        return self


SCHEMA_RULE = Rule(
    "schema",
    "Every column is there in its stated type, nothing is null or NaN, and values are in range.",
    {
        "missing-column": "A column was dropped or renamed.",
        "repeated-column": "A join kept both sides' columns.",
        "extra-column": "A new column is not declared, or a tool added one, such as pandas' index.",
        "wrong-width": "The rows passed through a tool with other default types.",
        "wrong-type": "A column was parsed or serialised on the way.",
        "no-rows": "A filter removed everything, or the writer stopped early.",
        "null": "A value was lost, as in a failed join or conversion.",
        "not-finite": "A calculation failed.",
        "out-of-range": "The value is in another unit or convention, or is a placeholder; or the card "
        "file's [limits] are out of date.",
        "unknown-value": "A name is misspelt, or the release has grown beyond its card file.",
    },
)
"""The rule that a field's type, nullability and built-in checks belong to."""


class Broken(NamedTuple):
    """The rows that break a rule in one particular way, with the code and message for their findings."""

    rows: Mask
    code: str
    message: str
    """A format string that may use `{column}`, `{value}` and the names of the answer's evidence."""


class Answer:
    """The result of a rule: which rows break it, and the values that their messages need.

    `unknown` marks the rows that lack what the rule needs, and so neither pass nor fail. Each piece of
    `evidence` has a value for every row. Two names are special: `other` is the number of another row, and
    `item` is a position in a list.

    A rule across rows gives an `extent` if its fault can grow while the broken row stays the same. The extent
    is one or more integers for every row, and a waiver stops matching when they change.
    """

    def __init__(
        self, *broken: Broken, unknown: Mask | None = None, extent: Sequence[Integers] = (), **evidence: Any
    ) -> None:
        self.broken, self.unknown, self.extent, self.evidence = broken, unknown, extent, evidence

    def for_pandera(self, column: str, values: pa.Array) -> pa.Table | bool:
        """Return the answer as the output of a pandera check, or True if every row passes.

        Pandera keeps the output table of a failed check, which is how the evidence reaches the finding.
        """
        first_breach = np.select([one.rows for one in self.broken], range(len(self.broken)), -1)
        holds = first_breach < 0
        unknown = None if self.unknown is None else self.unknown & holds
        if holds.all() and not np.any(unknown):
            return True
        which = pa.array(first_breach.astype(np.int8), mask=holds)
        evidence = {
            "code": pa.DictionaryArray.from_arrays(which, [one.code for one in self.broken]),
            "message": pa.DictionaryArray.from_arrays(which, [one.message for one in self.broken]),
            "value": values,
            **self.evidence,
        }
        if self.extent:
            numbers = np.stack(self.extent, axis=1).ravel()
            evidence["extent"] = pa.FixedSizeListArray.from_arrays(numbers, len(self.extent))
        details = pa.StructArray.from_arrays(list(evidence.values()), list(evidence))
        return pa.table(
            {column: evidence["value"], CHECK_OUTPUT_KEY: pa.array(holds, mask=unknown), EVIDENCE: details}
        )


Test = Callable[[Any, Columns, str], Answer]
"""A rule's function. It takes the model, the rows, and the name of the column that the rule is about."""


def _as_check_function(
    test: Test, reads: Sequence[str]
) -> Callable[[Any, pandera.PyArrowData], pa.Table | bool]:
    def run(model: Any, data: pandera.PyArrowData) -> pa.Table | bool:
        rows = model.working_columns(data.table, [data.key, *reads])
        return test(model, rows, data.key).for_pandera(data.key, rows.column(data.key))

    run.__name__, run.__doc__ = test.__name__, test.__doc__
    return run


def _settings(stated: Rule) -> dict[str, Any]:
    return {
        "raise_warning": stated.warns,
        "n_failure_cases": MAX_FAILURE_CASES,
        "statistics": {"rule": stated},
    }


def rule(
    name: str,
    *columns: str,
    claim: str,
    codes: Mapping[str, str],
    reads: Sequence[str] = (),
    across_rows: bool = False,
    warns: bool = False,
) -> Callable[[Test], Any]:
    """Make a model's method a pandera check of each of these columns.

    The audit reports it as `<config>.<name>`. `Rule` explains the other arguments.
    """
    stated = Rule(name, claim, codes, reads, across_rows, warns)

    def decorate(test: Test) -> Any:
        return pandera.check(*columns, **_settings(stated))(_as_check_function(test, reads))

    return decorate


def column_check(model: Any, stated: Rule, test: Test) -> pandera.Check:
    """Return the test as a pandera check, for a column whose schema is built already."""
    function = _as_check_function(test, ())
    return pandera.Check(lambda data: function(model, data), name=test.__name__, **_settings(stated))


def stated_rule(check: pandera.Check) -> Rule | None:
    """Return the rule behind a check, or None for one that is pandera's own."""
    stated: Rule | None = (check.statistics or {}).get("rule")
    return stated
