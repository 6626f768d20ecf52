"""All checks, in the order of a report."""

import fnmatch
import importlib
from collections.abc import Iterable

from checks.declaration import DECLARED, SUBJECTS, Check
from schemas.errors import CannotRun, unknown

MODULES = (
    "properties.files",
    "properties.metadata",
    "properties.mirrors",
    "revision.compatibility",
    "properties.columns",
    "properties.counts",
    "properties.structures",
    "properties.stereo",
    "properties.spacing",
    "properties.torsions",
    "properties.trajectories",
)


def _in_order() -> dict[str, Check]:
    modules = [importlib.import_module(f"checks.{name}").__name__ for name in MODULES]

    def position(check: Check) -> tuple[int, int]:
        first_step = next(iter(check.steps.values()))
        return SUBJECTS.index(check.id.partition(".")[0]), modules.index(first_step.__module__)

    return {check.id: check for check in sorted(DECLARED.values(), key=position)}


CHECKS = _in_order()


def checks_named(patterns: Iterable[str]) -> list[str]:
    """The ids that match; `*` is a wildcard. A name that matches nothing is refused."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matched = fnmatch.filter(CHECKS, pattern.strip().lower())
        if not matched:
            raise CannotRun(unknown("check id", pattern, CHECKS))
        chosen.update(matched)
    return [check_id for check_id in CHECKS if check_id in chosen]
