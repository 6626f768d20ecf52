"""Load the checks and waivers of a run, and decide which checks the user's options leave out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from checks.engine.check import Check
from checks.engine.context import Context, WaiverScope
from checks.engine.report import Command, Level
from checks.engine.waivers import load_waivers
from checks.options import Options
from checks.registry import ids_matching, with_user_checks
from schemas.card import Card
from schemas.errors import CannotRun
from schemas.shape import Shape
from schemas.sources.source import Source


@dataclass(frozen=True)
class Selection:
    checks: Mapping[str, Check]
    """All checks of the run, ours and the user's own, whether they are left out or not."""
    left_out: Mapping[str, str]
    """The reason for each check that will not run."""
    skipped: Sequence[str]
    """The ids that `--skip` names."""
    waivers: Mapping[WaiverScope, str]

    def context(
        self, source: Source, configs: tuple[str, ...], card: Card, command: Command, options: Options
    ) -> Context:
        return Context(
            source,
            configs,
            card,
            waivers=self.waivers,
            require_complete=options.get("require_complete", False) or command == "gate",
            strict=options.get("strict", False),
            command=command,
            has_baseline="baseline" in options,
            keep_all_findings=any(name in options for name in ("baseline", "failures", "sdf")),
            digested_levels=_digested_levels(options),
        )


def _digested_levels(options: Options) -> tuple[Level, ...]:
    """Return the levels whose findings need digests: all for a failures file, and errors for a baseline."""
    if "failures" in options:
        return "error", "warning"
    return ("error",) if "baseline" in options else ()


def select_checks(
    ours: Mapping[str, Check], shape: Shape, configs: Sequence[str], options: Options
) -> Selection:
    """Load the user's checks and waivers, and apply `--config`, `--only` and `--skip`. No data is read."""
    checks = with_user_checks(ours, shape, options.get("checks") or ())
    only = ids_matching(options.get("only") or (), checks)
    skip = ids_matching(options.get("skip") or (), checks)
    waiver_file = options.get("waivers")
    waivers = {} if waiver_file is None else load_waivers(waiver_file, checks)
    left_out = {name: "left out by --only" for name in checks if only and name not in only}
    for name, check in checks.items():
        if check.config not in (None, *configs):
            is_of_this_run = any(check.config == own.config for own in ours.values())
            left_out[name] = "left out by --config" if is_of_this_run else "it is for other data than this"
    left_out |= dict.fromkeys(skip, "left out by --skip")
    if len(left_out) == len(checks):
        raise CannotRun("no check is left to run")
    return Selection(checks, left_out, skip, waivers)
