"""Rows together with the failures that their model finds in them, computed once for all checks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from schemas.loading.rows import Rows
from schemas.validation.failures import Failure, rules_of


@dataclass
class ValidatedRows:
    """Rows to validate. A config's whole index gets the rules across rows, and a part gets the others."""

    rows: Rows
    check_ids: Collection[str]
    across_rows: bool

    @cached_property
    def failures(self) -> list[Failure]:
        asked = (rule for rule in rules_of(self.rows.model) if self.rows.check_id(rule) in self.check_ids)
        return self.rows.failures([rule for rule in asked if rule.across_rows == self.across_rows])
