"""Make the card file of a release."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.kinds.chirality.labellers import keys_that_hold
from checks.options import PathLike
from checks.runs.further_configs import why_undeclared, with_frames_paired, with_further_configs
from checks.runs.request import Request, open_source, planned
from checks.runs.shapes import needed_shape
from schemas.card import CIP_LABELLERS, Card, Figure, render_card, table_entries
from schemas.errors import CannotRun, InvalidData
from schemas.sources import locate
from schemas.sources.source import Source
from schemas.support.output import printable

DECIMALS = {"size_mb": 1, "single_conformer_percent": None}


def card_text(source: PathLike, configs: Iterable[str], executor: Executor) -> str:
    """Return the card file of a release. It records what is there, and does not vouch for it."""
    location, named = locate(source), [name.strip().lower() for name in configs]
    published = list(location.shape.configs)
    known = [config for config in published if config in named or not named]
    if set(named) - set(published) and not location.is_remote:
        known = published  # Without a README, a further config is only told apart beside the published ones.
    shape = with_further_configs(location.open(known), location)
    wanted = shape.configs_named(named)
    opened = open_source(source, wanted, shape)
    card = Card(shape=needed_shape(opened, with_frames_paired(opened, shape)))
    card = _measured(source, wanted, replace(card, cip=_usual_labeller(opened, card)), executor)
    comments = (
        f"\n# {printable(name)} is not declared: {why}.\n" for name, why in why_undeclared(opened).items()
    )
    return render_card(card) + "".join(comments)


def _usual_labeller(source: Source, card: Card) -> str:
    """Return the CIP labeller that most keys follow."""
    labelled = [
        source.configs[name] for name in card.shape.configs_like("chirality") if name in source.configs
    ]
    return max(
        CIP_LABELLERS, key=lambda labeller: sum(sum(keys_that_hold(one, labeller)) for one in labelled)
    )


def _measured(source: PathLike, configs: Iterable[str], card: Card, executor: Executor) -> Card:
    """Return the card with the release's name, figures and digests."""
    only = ("files.readable", "files.complete", "files.checksum", "*.counts")
    with planned(Request(source, {"configs": configs, "only": only}, wants_content=True), card) as plan:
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
    return replace(card, name=name, figures=figures, sha256=sha256, content=report.content)
