"""Users' own checks: how they are declared, loaded from the sources that `--checks` names, and run."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from rdkit import Chem

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import DeclarationError
from checks.engine.recorder import Recorder
from checks.engine.results import Level
from molblocks.slow_grammar import read_for_queries
from threedcs_common.errors import CannotRun
from threedcs_common.user_code import load, source_name

BREACH = "breach"
MAX_MESSAGE_LENGTH = 1000

_declared: dict[tuple[str, str, str], Check] = {}
"""The running program's own checks, by module, function and id. A notebook cell may declare one again.

These run without being named. An audit only reads this, so that it never changes what the next one does.
"""
_being_loaded: list[list[tuple[str, Check]]] = []
"""One list for each source that is being imported. It holds the checks so far, each with its module."""


class _FaultyBlocks(BaseException):
    """The row has a faulty MolBlock. A user's `except Exception` cannot catch this, which is intended."""


class Row(Mapping[str, Any]):
    """A row's values by column name."""

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index
        self.columns_read: set[str] = set()

    def __getitem__(self, column: str) -> Any:
        if column not in self._batch.rows.model.types():
            raise KeyError(
                f"{column} (the columns are {', '.join(self)}; more are declared in the card file)"
            )
        self.columns_read.add(column)
        return self._batch.rows.value(column, self._index)

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch.rows.model.types())

    def __len__(self) -> int:
        return len(self._batch.rows.model.types())

    @cached_property
    def mols(self) -> list[Chem.Mol]:
        """The conformers as RDKit molecules, with stored hydrogens and perceived rings and aromaticity."""
        batch = self._batch
        if not batch.traits.mol_blocks:
            raise AttributeError(f"the rows of {batch.traits.name} hold no molecules")
        blocks = batch.usable_blocks(self._index)
        if not blocks or len(blocks) < batch.starts[self._index + 1] - batch.starts[self._index]:
            raise _FaultyBlocks
        return [read_for_queries(batch.blocks.text(block)) for block in blocks]


RowTest = Callable[[Row], str | None]
Test = TypeVar("Test", bound=RowTest)


@dataclass(frozen=True)
class RowTestStep:
    test: RowTest

    def __call__(self, batch: Batch, out: Recorder) -> None:
        faulty, done = np.zeros(len(batch.rows), np.bool_), 0
        while done < len(batch.rows) and not out.has_stopped:
            try:
                self._test_row(batch, out, done)
            except _FaultyBlocks:
                faulty[done] = True
            except (Exception, SystemExit) as error:  # noqa: BLE001  (the user's code may raise anything)
                frame, place = traceback.extract_tb(error.__traceback__)[:3][-1], batch.rows.place(done)
                cause = traceback.format_exception_only(error)[-1].strip()[:MAX_MESSAGE_LENGTH]
                out.cannot_run(f"{out.id} raised {cause}", f"{frame.filename}, line {frame.lineno}", place)
                break
            done += 1
        out.count_unexamined(len(batch.rows) - done, "the check stopped there")
        if faulty.any():
            empty = faulty & (np.diff(batch.starts) == 0) & batch.rows.present(batch.traits.items)
            out.count_unexamined(np.count_nonzero(empty), "some rows have no conformer")
            batch.count_rows(out, faulty & ~empty)

    def _test_row(self, batch: Batch, out: Recorder, index: int) -> None:
        message: object = self.test(row := Row(batch, index))
        if not isinstance(message, str | None):
            # A boolean is refused, because True could mean either "fine" or "faulty".
            raise TypeError(f"it returned {message!r:.60}, not a message or None")
        out.count_examined(1)
        if message:
            blocks = batch.usable_blocks(index) if batch.traits.mol_blocks else []
            depict = partial(batch.depiction, blocks[0]) if blocks else None
            place, columns = batch.rows.place(index), tuple(sorted(row.columns_read))
            out.report(BREACH, message[:MAX_MESSAGE_LENGTH], place, depict=depict, columns=columns)


def row_check(check_id: str, *, claim: str, level: Level = "error") -> Callable[[Test], Test]:
    """Declare a check of each row of a config, such as `rotation.no_iodine`.

    The function takes a row (`row["key"]`, `row.mols`) and returns what is wrong with it, or None.
    """
    if level not in ("error", "warning"):
        raise DeclarationError(f"level is 'error' or 'warning', not {level!r}")
    codes = {BREACH: f"The row breaks your own rule: {claim}"}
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
    loaded, names = [], dict.fromkeys(map(source_name, sources))
    for source in names:
        version = os.stat(source).st_mtime_ns if os.path.isfile(source) else 0
        loaded += [
            replace(one, batch_step=_LoadedStep(source, version, one.id)) for one in _load(source, version)
        ]
    unnamed = (check for (module, _, _), check in _declared.items() if not _is_within(module, names))
    return [*loaded, *unnamed]


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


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
    # If the program imported the module earlier, its checks were declared at that time.
    earlier = [check for (name, _, _), check in _declared.items() if _is_within(name, [source])]
    checks = [*earlier, *(check for _, check in declared)]
    if not checks:
        raise CannotRun(f"{module.__file__} declares no check; mark its functions with @checks.row_check")
    return checks
