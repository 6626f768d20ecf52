"""The report that a run returns: how it is made from an audit, saved and loaded."""

import json
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from checks.engine.audit import Audit
from checks.engine.results import FORMAT, CheckResult
from checks.options import Options
from checks.reports.outcome import Diff, Outcome, Verdict, WaiverUse
from checks.reports.terminal import summary_text
from schemas.card import departures
from threedcs_common.errors import CannotRun
from threedcs_common.output import versions_of

LIBRARIES = ("3dcs-check", "pandera", "pyarrow", "rdkit", "numpy", "numba", "huggingface_hub")


@dataclass(frozen=True)
class Report(Outcome):
    """The result of a run. `report[check_id]` gives one check's result, and `str(report)` a summary."""

    def __str__(self) -> str:
        return summary_text(self)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2, allow_nan=False) + "\n"


def load_report(path: str | os.PathLike[str]) -> Report:
    """Load a report that was written by `--json` or `Report.to_json`."""
    try:
        document = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        version = document.get("format") if isinstance(document, dict) else None
        if version != FORMAT:
            raise ValueError(f"its format is {version!r}, and this version reads format {FORMAT}")
        return TypeAdapter(Report).validate_python(document)
    except (OSError, ValueError) as error:
        raise CannotRun(f"cannot read the report {path}: {error}") from None


def report_of(audit: Audit, options: Options, diff: Diff | None = None) -> Report:
    context, identity = audit.plan.context, audit.identity
    results = tuple(
        audit.tallies[name].result(check, context.strict) for name, check in audit.plan.checks.items()
    )
    names = [file.name for file in context.source.all_files]
    waived = sum(tally.errors_waived_by_release for tally in audit.tallies.values())
    return Report(
        _verdict(results),
        results,
        command=context.command,
        require_complete=context.require_complete,
        source=context.source.label,
        commit=context.source.commit,
        files={name: tuple(file.name for file in c.files) for name, c in context.source.configs.items()},
        card=context.card.name,
        synthetic=context.card.synthetic,
        rmd17=context.reference.label if context.reference else None,
        skip=audit.plan.skip,
        problems=audit.problems,
        waivers=tuple(_waiver_uses(audit, results)),
        digests={name: identity.known_sha256[name] for name in names if name in identity.known_sha256},
        content=dict(sorted(identity.known_content.items())),
        like={config.name: config.like for config in context.card.shape.declared_configs},
        diff=diff,
        unknown_files={file.name: identity.known_sha256.get(file.name) for file in context.source.unknown},
        options=options.as_flags("card", "rmd17", "waivers", "checks", "configs", "skip", "mirrors"),
        command_flags=options.as_flags(*options.outputs, "jobs", "scheduler")
        + ("--stream",) * options.stream,
        strict=context.strict,
        card_carried_at=context.card.carried_at,
        departures=tuple(departures(context.card)) if context.card.carried_at else (),
        errors_waived_by_release=waived if audit.plan.request.review.carried else None,
        versions={"python": platform.python_version(), **versions_of(*LIBRARIES)},
        timings={name: round(seconds, 3) for name, seconds in audit.timings.items()},
    )


def _verdict(results: Sequence[CheckResult]) -> Verdict:
    if any(result.status == "failed" for result in results):
        return "fail"
    is_complete = all(result.is_complete for result in results)
    return "pass" if is_complete and any(result.examined for result in results) else "incomplete"


def _waiver_uses(audit: Audit, results: Iterable[CheckResult]) -> Iterator[WaiverUse]:
    context = audit.plan.context
    has_every_config = set(context.source.configs) == set(context.card.shape.configs)
    tried = {
        result.id
        for result in results
        if result.status != "skipped"
        and result.is_complete
        and (has_every_config or audit.plan.checks[result.id].config)
    }
    for scope, reason in audit.plan.request.review.waivers.items():
        # A release may carry waivers for checks that this run does not have.
        matched = audit.tallies[scope.check].waivers_used[scope] if scope.check in audit.tallies else 0
        yield WaiverUse(*scope[:3], reason, matched, *scope[3:], was_tried=scope.check in tried)
