"""The list of all checks, built in and the user's own, in the order of a report."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType

from checks.engine.check import Check
from checks.engine.plan import Selection
from checks.options import Options
from checks.rules.files.integrity import COMPLETE, READABLE
from checks.rules.files.metadata import METADATA
from checks.rules.files.mirror import MIRROR
from checks.rules.files.pinned import CHECKSUM, CONTENT
from checks.rules.revision import COMPATIBLE, REGRESSIONS
from checks.rules.shared.kind import checks_of
from checks.rules.user_checks import user_checks
from schemas.kinds import KINDS
from schemas.shape import PUBLISHED_SHAPE, Shape
from threedcs_common.errors import CannotRun, unknown


def release_checks(shape: Shape = PUBLISHED_SHAPE) -> dict[str, Check]:
    """Return our checks of a release of this shape, by id."""
    of_release = (READABLE, COMPLETE, CHECKSUM, CONTENT, METADATA, MIRROR, COMPATIBLE, REGRESSIONS)
    of_configs = (check for config in shape.configs for check in checks_of(config, shape))
    return {check.id: check for check in (*of_release, *of_configs)}


def built_in_checks(shape: Shape = PUBLISHED_SHAPE) -> dict[str, Check]:
    """Return the checks of a release, and those of the kinds that are for files outside a release."""
    standalone = (name for name, kind in KINDS.items() if not kind.in_release)
    return release_checks(shape) | {
        check.id: check for name in standalone for check in checks_of(name, shape)
    }


def with_user_checks(
    ours: Mapping[str, Check], shape: Shape, sources: Iterable[str | ModuleType]
) -> dict[str, Check]:
    """Return our checks followed by the user's own."""
    checks, configs = dict(ours), [*shape.configs, *KINDS]
    for check in user_checks(sources):
        if check.id in checks:
            raise CannotRun(f"two checks have the id {check.id}; give yours another")
        if check.subject not in configs:
            hint = unknown("config", check.subject, dict.fromkeys(configs))
            raise CannotRun(f"the check {check.id} is for an {hint} (a card file declares further configs)")
        checks[check.id] = check
    return checks


def ids_matching(patterns: Iterable[str], checks: Mapping[str, Check]) -> list[str]:
    """Return the ids that match any pattern, in which `*` is a wildcard. One that matches none is refused."""
    chosen: set[str] = set()
    for pattern in patterns:
        matched = fnmatch.filter(checks, pattern.strip().lower())
        if not matched:
            raise CannotRun(unknown("check id", pattern, checks))
        chosen.update(matched)
    return [check_id for check_id in checks if check_id in chosen]


def select_checks(
    ours: Mapping[str, Check], shape: Shape, configs: Sequence[str], options: Options
) -> Selection:
    """Load the user's checks, and apply `--config`, `--only` and `--skip`."""
    checks = with_user_checks(ours, shape, options.checks)
    only = ids_matching(options.only, checks)
    left_out = {name: "left out by --only" for name in checks if only and name not in only}
    for name, check in checks.items():
        if check.config not in (None, *configs):
            is_of_this_run = any(check.config == own.config for own in ours.values())
            left_out[name] = "left out by --config" if is_of_this_run else "it is for other data than this"
    left_out |= dict.fromkeys(ids_matching(options.skip, checks), "left out by --skip")
    if len(left_out) == len(checks):
        raise CannotRun("no check is left to run")
    return Selection(checks, left_out)
