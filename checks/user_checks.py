"""Users' own checks: how they are declared, and loaded from the files and modules that `--checks` names."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import DeclarationError
from checks.engine.recorder import Recorder
from checks.engine.report import Level
from checks.options import CheckSources
from checks.user_rows import RowTest, RowTestStep, last_line
from schemas.errors import CannotRun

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


def source_names(sources: CheckSources) -> list[str]:
    """Return the absolute path of each file and the name of each module, without repeats."""
    names = []
    for source in [sources] if isinstance(sources, (str, os.PathLike, ModuleType)) else sources:  # type: ignore[union-attr]
        name = source.__name__ if isinstance(source, ModuleType) else os.fspath(source)
        is_file = name.endswith(".py") or os.path.isfile(name) or not name.replace(".", "").isidentifier()
        if not is_file and os.path.isfile(f"{name}.py") and name not in sys.modules:
            is_file, name = True, f"{name}.py"  # A command does not have the working folder on its path.
        names.append(os.path.abspath(os.path.expanduser(name)) if is_file else name)
    return list(dict.fromkeys(names))


def user_checks(sources: CheckSources) -> list[Check]:
    """Return the checks in these sources, and those that the running program has declared itself."""
    loaded = []
    for source in source_names(sources):
        if os.path.isabs(source) and not os.path.isfile(source):
            raise CannotRun(f"there is no file {source} to load checks from")
        version = os.stat(source).st_mtime_ns if os.path.isabs(source) else 0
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
        with _last_on_the_path(os.path.dirname(source) or os.getcwd()):
            module = (
                _import_file(source, version) if os.path.isabs(source) else importlib.import_module(source)
            )
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise CannotRun(f"cannot load checks from {source}{line}: {last_line(error)}") from error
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


@contextmanager
def _last_on_the_path(folder: str) -> Iterator[None]:
    """Let a file import its neighbours. The folder comes last, so that it hides nothing that is installed."""
    is_missing = folder not in sys.path
    if is_missing:
        sys.path.append(folder)
    try:
        yield
    finally:
        if is_missing and folder in sys.path:
            sys.path.remove(folder)


def _import_file(path: str, version: int) -> ModuleType:
    name = f"own_checks_{Path(path).stem}_{version}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("its name must end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiling the file here avoids leaving a __pycache__ beside it.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module
