"""The two exceptions of the public API: `InvalidData` blames the data, and `CannotRun` anything else."""

import functools
from typing import Any

from threedcs_common.errors import CannotRun, DataAtFault

__all__ = ["CannotRun", "InvalidData"]


class InvalidData(DataAtFault):
    """The data breaks a rule.

    `check` is the id under which the audit would report it, and which the loaders' `allow` takes.
    """

    def __init__(
        self,
        message: str,
        *,
        check: str,
        code: str,
        config: str | None = None,
        file: str | None = None,
        row: int | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(message)
        self.check, self.code, self.config = check, code, config
        self.file, self.row, self.key = file, row, key

    def __str__(self) -> str:
        return f"{self.args[0]} [{self.check}]"

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers send this exception by pickling, and the default method would drop the keyword arguments.
        return functools.partial(type(self), check=self.check, code=self.code), self.args, self.__dict__
