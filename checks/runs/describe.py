"""Make the card file of a release."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from checks.chirality.labellers import keys_that_hold
from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.runs.request import PathLike, Request, open_source, planned
from checks.runs.shapes import needed_shape
from schemas.card import CIP_LABELLERS, Card, Figure, table_entries
from schemas.configs import configs_named
from schemas.errors import CannotRun, InvalidData

DECIMALS = {"size_mb": 1, "single_conformer_percent": None}


def card_of(source: PathLike, configs: Iterable[str], executor: Executor) -> Card:
    """The release's own shape, figures and digests. It records what is there; it does not vouch for it."""
    opened = open_source(source, configs_named(configs))
    card = Card(shape=needed_shape(opened))
    if files := opened.configs.get("chirality"):
        card = replace(
            card, cip=max(CIP_LABELLERS, key=lambda labeller: sum(keys_that_hold(files, labeller)))
        )
    only = ("files.readable", "files.complete", "files.checksum", "*.counts")
    with planned(Request(source, configs=configs, only=only), card) as plan:
        run_plan(collector := Collector(plan), executor)
        report = collector.report()
    if report.problems:
        raise CannotRun(report.problems[0])
    for result in report.checks:
        if result.errors:
            raise InvalidData(str(result.findings[0]), check=result.id, code=result.findings[0].code)
    figures, sha256, entries = {}, {}, table_entries(card.shape)
    for config, names in report.files.items():
        measured: dict[str, Figure] | None = report[f"{config}.counts"].measurements.get("figures")
        if measured is None:
            raise CannotRun(f"a card needs all files of {config}: {report['files.complete'].reason}")
        figures[config] = {
            name: round(value, DECIMALS[name]) if isinstance(value, float) else value
            for name, value in measured.items()
            if not isinstance(value, Mapping) or set(value) <= set(entries[name])
        }
        sha256[config] = {PurePosixPath(name).name: report.digests[name] for name in names}
    name = f"{report.source} at {report.commit}" if report.commit else report.source
    return replace(card, name=name, figures=figures, sha256=sha256)
