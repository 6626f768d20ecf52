"""All checks, in the order of a report."""

import fnmatch
from collections.abc import Iterable, Mapping

from checks import chirality, files, revision, rotation, trajectories
from checks.engine.check import Check
from checks.user_checks import CheckSources, user_checks
from schemas.errors import CannotRun, unknown

BUILT_IN: Mapping[str, Check] = {
    check.id: check
    for subject in (files, revision, chirality, rotation, trajectories)
    for check in subject.CHECKS
}


def all_checks(sources: CheckSources = ()) -> dict[str, Check]:
    """Ours, then the user's own."""
    checks = dict(BUILT_IN)
    for check in user_checks(sources):
        if check.id in checks:
            raise CannotRun(f"two checks have the id {check.id}; give yours another")
        checks[check.id] = check
    return checks


def ids_matching(patterns: Iterable[str], checks: Mapping[str, Check]) -> list[str]:
    """`*` is a wildcard. A name that matches nothing is refused."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matched = fnmatch.filter(checks, pattern.strip().lower())
        if not matched:
            raise CannotRun(unknown("check id", pattern, checks))
        chosen.update(matched)
    return [check_id for check_id in checks if check_id in chosen]
