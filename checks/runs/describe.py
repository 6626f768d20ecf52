"""Make the card file of a release."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from checks.engine.collector import Collector
from checks.engine.executor import Executor, run_plan
from checks.kinds.chirality.labellers import keys_that_hold
from checks.options import PathLike
from checks.reports.card_markdown import render_figures
from checks.runs.further_configs import why_undeclared, with_frames_paired, with_further_configs
from checks.runs.old_card import with_old_settings
from checks.runs.request import Request, open_source, planned
from checks.runs.shapes import needed_shape
from schemas.card import CIP_LABELLERS, Card, Figure, load_card, render_card, table_entries
from schemas.errors import CannotRun, InvalidData
from schemas.shape import Shape
from schemas.sources import locate
from schemas.sources.source import Source
from schemas.support.output import printable

DECIMALS = {"size_mb": 1, "single_conformer_percent": None}


def card_text(
    source: PathLike,
    configs: Iterable[str],
    executor: Executor,
    old_card: PathLike | None = None,
    *,
    as_markdown: bool = False,
) -> str:
    """Return the card file of a release. It records what is there, and does not vouch for it.

    What was set by hand in `old_card` is kept. With `as_markdown`, only the figures are returned.
    """
    old = None if old_card is None else load_card(old_card)
    location = locate(source, Shape(declared_configs=old.shape.declared_configs if old else ()))
    named, declared = [name.strip().lower() for name in configs], list(location.shape.configs)
    known = [config for config in declared if config in named or not named]
    if set(named) - set(declared) and not location.is_remote:
        known = declared  # Without a README, a further config is only told apart beside the published ones.
    shape = with_further_configs(location.open(known), location)
    wanted = shape.configs_named(named)
    opened = open_source(source, wanted, shape)
    shape, needed = needed_shape(opened, with_frames_paired(opened, shape))
    card = Card(shape=shape)
    comments = [f"{name} is not declared: {why}." for name, why in why_undeclared(opened).items()]
    if old:
        gone = [config for config in wanted if config not in opened.configs]
        card = with_old_settings(card, old, needed, wanted, gone, comments)
    elif not as_markdown:
        card = replace(card, cip=_usual_labeller(opened, card))
    card, with_float32 = _measured(source, list(opened.configs), card, executor)
    for config in with_float32:
        comments.append(f"The energies of {config} are float32 casts, and not rMD17's float64 values.")
        print(f"3dcs-check: warning: {comments[-1]} `require` will refuse them.", file=sys.stderr)
    if as_markdown:
        return render_figures(
            replace(card, figures={config: card.figures[config] for config in opened.configs})
        )
    return render_card(card) + "".join(f"\n# {printable(comment)}\n" for comment in comments)


def _usual_labeller(source: Source, card: Card) -> str:
    """Return the CIP labeller that most keys follow."""
    labelled = [
        source.configs[name] for name in card.shape.configs_like("chirality") if name in source.configs
    ]
    return max(
        CIP_LABELLERS, key=lambda labeller: sum(sum(keys_that_hold(one, labeller)) for one in labelled)
    )


def _measured(
    source: PathLike, configs: Iterable[str], card: Card, executor: Executor
) -> tuple[Card, list[str]]:
    """Return the card with the release's name, figures and digests, and the configs with float32 energies."""
    only = ("files.readable", "files.complete", "files.checksum", "*.counts", "*.float64")
    with planned(Request(source, {"configs": configs, "only": only}, wants_content=True), card) as plan:
        run_plan(collector := Collector(plan), executor)
        report = collector.report()
    if report.problems:
        raise CannotRun(report.problems[0])
    with_float32 = []
    for result in (result for result in report.checks if result.errors):
        if result.id.endswith(".float64"):
            with_float32.append(result.subject)
        else:
            raise InvalidData(str(result.findings[0]), check=result.id, code=result.findings[0].code)
    figures, sha256, entries = {}, {}, table_entries(card.shape)
    for config in report.files:
        measured: dict[str, Figure] | None = report[f"{config}.counts"].measurements.get("figures")
        if measured is None:
            raise CannotRun(f"a card needs all files of {config}: {report['files.complete'].reason}")
        figures[config] = {
            name: round(value, DECIMALS[name]) if isinstance(value, float) else value
            for name, value in measured.items()
            if not isinstance(value, Mapping) or set(value) <= set(entries[name])
        }
        served = collector.identity.served[config].files
        sha256[config] = {PurePosixPath(file.name).name: report.digests[file.name] for file in served}
    name = f"{report.source} at {report.commit}" if report.commit else report.source
    card = replace(
        card,
        name=name,
        figures={**card.figures, **figures},
        sha256={**card.sha256, **sha256},
        content={**card.content, **report.content},
    )
    return card, with_float32
