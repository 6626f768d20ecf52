"""Users' own checks: how they are declared, and loaded from the files and modules that `--checks` names."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import TypeVar

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import DeclarationError
from checks.engine.recorder import Recorder
from checks.engine.results import Level
from checks.rules.user_rows import RowTest, RowTestStep
from schemas.errors import CannotRun
from schemas.support.user_code import load, source_name

Test = TypeVar("Test", bound=RowTest)

_declared: dict[tuple[str, str, str], Check] = {}
"""The running program's own checks, by module, function and id. A notebook cell may declare one again."""
_being_loaded: list[list[tuple[str, Check]]] = []
"""A stack with an entry for each source that is being imported: its checks so far, with their modules."""


def row_check(check_id: str, *, claim: str, level: Level = "error") -> Callable[[Test], Test]:
    """Declare a check of each row of a config, such as `rotation.no_iodine`.

    The function takes a row (`row["key"]`, `row.mols`) and returns what is wrong with it, or None.
    """
    if level not in ("error", "warning"):
        raise DeclarationError(f"level is 'error' or 'warning', not {level!r}")
    codes = {"breach": f"The row breaks your own rule: {claim}"}
    check = Check(
        check_id, claim, "rows", codes if level == "error" else {}, {} if level == "error" else codes
    )
    if not check.config:
        raise DeclarationError(f"{check_id} must start with the config whose rows it checks")

    def declare(test: Test) -> Test:
        declared = replace(check, batch_step=RowTestStep(test))
        if _being_loaded:
            _being_loaded[-1].append((test.__module__, declared))
        else:
            _declared[test.__module__, getattr(test, "__qualname__", ""), check_id] = declared
        return test

    return declare


@dataclass(frozen=True)
class _LoadedStep:
    """The step of a user's check. It is pickled as the name of its source, which each worker then imports."""

    source: str
    version: int
    check_id: str

    def __call__(self, batch: Batch, out: Recorder) -> None:
        (step,) = (
            check.batch_step for check in _load(self.source, self.version) if check.id == self.check_id
        )
        assert step is not None
        step(batch, out)


def user_checks(sources: Iterable[str | ModuleType]) -> list[Check]:
    """Return the checks in these sources, and those that the running program has declared itself."""
    loaded = []
    for source in dict.fromkeys(map(source_name, sources)):
        version = os.stat(source).st_mtime_ns if os.path.isfile(source) else 0
        loaded += [
            replace(one, batch_step=_LoadedStep(source, version, one.id)) for one in _load(source, version)
        ]
    return [*loaded, *_declared.values()]


@cache
def _load(source: str, version: int) -> list[Check]:
    """Import a file or a module, and return its checks. `version` changes when a file is edited."""
    declared: list[tuple[str, Check]] = []
    _being_loaded.append(declared)
    try:
        module = load(source, "checks")
    finally:
        _being_loaded.pop()
    if os.path.isabs(source):
        # Forget the modules from which it imported checks, so that they declare them again for another file.
        for name in {name for name, _ in declared} - {module.__name__}:
            sys.modules.pop(name, None)
    # A module that the program had imported already declared its checks back then.
    earlier = [origin for origin in _declared if f"{origin[0]}.".startswith(f"{source}.")]
    checks = [*map(_declared.pop, earlier), *(check for _, check in declared)]
    if not checks:
        raise CannotRun(f"{module.__file__} declares no check; mark its functions with @checks.row_check")
    return checks
