"""Make the card file of a release."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from checks.auditing import Executor, run_audit
from checks.planning import PathLike, Request
from schemas.card import Card, Figure
from schemas.errors import CannotRun, InvalidData

DECIMALS = {"size_mb": 1, "single_conformer_percent": None}


def card_of(source: PathLike, configs: Iterable[str] | None, executor: Executor) -> Card:
    """The release's own figures and digests. It records what is there; it does not vouch for it."""
    only = ("files.readable", "files.complete", "files.checksum", "*.counts")
    report = run_audit(Request(source, configs, card="none", only=only), executor)
    if report.problems:
        raise CannotRun(report.problems[0])
    for result in report.checks:
        if result.errors:
            raise InvalidData(str(result.findings[0]), check=result.id, code=result.findings[0].code)
    figures, sha256 = {}, {}
    for config, names in report.files.items():
        measured: dict[str, Figure] | None = report[f"{config}.counts"].measurements.get("figures")
        if measured is None:
            raise CannotRun(f"a card needs all files of {config}: {report['files.complete'].reason}")
        figures[config] = {
            name: round(value, DECIMALS[name]) if isinstance(value, float) else value
            for name, value in measured.items()
        }
        sha256[config] = {PurePosixPath(name).name: report.digests[name] for name in names}
    name = f"{report.source} at {report.commit}" if report.commit else report.source
    return Card(name, figures=figures, sha256=sha256)
