"""The input of the `revision.*` checks: one config of the candidate, compared with the baseline's."""

from dataclasses import dataclass
from typing import NamedTuple

from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.finding_log import FindingLog
from checks.revision.conformers import ConformerDiff
from checks.revision.matching import RowDiff, Side
from schemas.sources.source import ConfigFiles


class Compared(NamedTuple):
    candidate: Side
    baseline: Side
    rows: RowDiff
    conformers: ConformerDiff


@dataclass(frozen=True)
class Comparison:
    """One config in both revisions. If `compared`, `obstacle` and `is_new` are all unset, it is identical."""

    candidate: ConfigFiles
    findings: FindingLog
    old_findings: FindingLog
    allowed: frozenset[str]
    """The codes of the breaking changes that only warn."""
    baseline: ConfigFiles | None = None
    compared: Compared | None = None
    obstacle: str | None = None
    is_new: bool = False


def without_baseline(context: Context, _: str) -> WhyNotRun | None:
    return None if context.has_baseline else skipped("no baseline was named (gate --baseline)")
