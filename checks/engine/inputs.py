"""Rows together with what their model finds in them, which is computed once for all checks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from schemas.loading.rows import Rows
from schemas.validation.failures import Failure, rules_of


@dataclass
class ValidatedRows:
    """A whole config's index under its model's rules across rows, or a part's rows under the others."""

    rows: Rows
    check_ids: Collection[str]
    across_rows: bool

    @cached_property
    def failures(self) -> list[Failure]:
        asked = (rule for rule in rules_of(self.rows.model) if self.rows.check_id(rule) in self.check_ids)
        return self.rows.failures([rule for rule in asked if rule.across_rows == self.across_rows])
