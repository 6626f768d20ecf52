"""Make the card file of a release, and carry over what was set by hand in an old one."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from checks.auditing.request import Inputs, outline_source, prepared
from checks.engine.audit import Audit
from checks.engine.check import Check
from checks.engine.extracts import Needs
from checks.engine.plan import Selection
from checks.engine.running import run_checks
from checks.options import Options, PathLike
from checks.pinning.identify import with_float32_energies
from checks.pinning.shapes import (
    SURVEY,
    needed_shape,
    usual_labeller,
    why_undeclared,
    with_further_columns,
    with_further_configs,
)
from checks.reports.report import report_of
from checks.rules.shared.counts import Counts, measured_figures
from schemas.card import (
    Card,
    Figures,
    load_card,
    names_within_config,
    render_card,
    table_entries,
)
from schemas.card_shape import LARGEST_LIMITS
from schemas.errors import InvalidData
from schemas.shape import DeclaredColumn, Shape
from schemas.sources import locate
from schemas.sources.source import Location
from threedcs_common.errors import CannotRun
from threedcs_common.output import printable
from threedcs_common.parallel import Executor

DECIMALS = {"size_mb": 1, "single_conformer_percent": None}
AXES = {"chirality": "Chirality", "rotation": "Geometry", "traj_frames": "Energy", "traj_energies": "Energy"}
ROW_MEANINGS = {
    "chirality": "one per stereoisomer of a parent molecule",
    "rotation": "one per molecule",
    "traj_frames": "one per frame",
    "traj_energies": "one per molecule",
}
LABELS = {
    "parents": "Distinct parent molecules",
    "achiral": "Rows whose key is `achiral`",
    "single_conformer_percent": "Stereoisomers with exactly one conformer, in percent",
    "stereoisomers_per_parent": "Parents by their number of stereoisomers",
    "blocks_with_hydrogen": "MolBlocks with an explicit H atom",
    "rows_per_shard": "Rows by shard",
    "frames_per_molecule": "Frames by molecule",
}


def card_text(
    source: PathLike,
    configs: Iterable[str],
    executor: Executor,
    old_card: PathLike | None = None,
    *,
    as_markdown: bool = False,
    stream: bool = False,
) -> str:
    """Return the card file of a release. It records what is there, and does not vouch for it.

    What was set by hand in `old_card` is kept. With `as_markdown`, only the figures are returned.
    """
    old = None if old_card is None else load_card(old_card)
    location = locate(
        source, Shape(declared_configs=old.shape.declared_configs if old else ()), stream=stream
    )
    named, declared = [name.strip().lower() for name in configs], list(location.shape.configs)
    known = [config for config in declared if config in named or not named]
    if set(named) - set(declared) and not location.is_remote:
        known = declared  # Without a README, a further config is only told apart beside the published ones.
    location = location.shaped(with_further_configs(location.outline(known), location))
    wanted = location.shape.configs_named(named)
    opened = outline_source(location, wanted)
    audit = _surveyed(location.shaped(with_further_columns(opened, location.shape)), opened.configs, executor)
    shape, needed = needed_shape(audit)
    card = Card(shape=shape, cip=usual_labeller(audit))
    comments = [f"{name} is not declared: {why}." for name, why in why_undeclared(opened).items()]
    if old:
        gone = [config for config in wanted if config not in opened.configs]
        card = with_old_settings(card, old, needed, wanted, gone, comments)
    card = _with_measurements(card, audit)
    for config in with_float32_energies(audit):
        comments.append(f"The energies of {config} are float32 casts, and not rMD17's float64 values.")
        print(f"3dcs-check: warning: {comments[-1]} `require` will refuse them.", file=sys.stderr)
    if as_markdown:
        return render_figures(
            replace(card, figures={config: card.figures[config] for config in opened.configs})
        )
    return render_card(card) + "".join(f"\n# {printable(comment)}\n" for comment in comments)


def _surveyed(location: Location, configs: Iterable[str], executor: Executor) -> Audit:
    """Read the release once, for all that its card file states. Faulty or missing files raise an error."""
    only = ("files.readable", "files.complete", "files.checksum", "*.counts", "*.float64")
    options = Options.among({"configs": list(configs), "only": only})
    with prepared(Inputs(location, Card(shape=location.shape)), options) as request:
        checks, left_out = request.selection
        needs = Needs(index=options.configs, content=options.configs)
        request = replace(request, selection=Selection({**checks, SURVEY.id: SURVEY}, left_out), needs=needs)
        audit = run_checks(request, executor, quietly=True)
    report = report_of(audit, options)
    if report.problems:
        raise CannotRun(report.problems[0])
    for result in (result for result in report.checks if result.errors and result.subject == "files"):
        raise InvalidData(str(result.findings[0]), check=result.id, code=result.findings[0].code)
    for config in (one for one in report.files if "figures" not in report[f"{one}.counts"].measurements):
        raise CannotRun(f"a card needs all files of {config}: {report['files.complete'].reason}")
    return audit


def _with_measurements(card: Card, audit: Audit) -> Card:
    """Return the card with the release's name, figures and digests."""
    source, identity = audit.plan.context.source.shaped(card.shape), audit.identity
    figures, sha256, entries = {}, {}, table_entries(card.shape)
    for config, files in source.configs.items():
        counts = audit.gathered(cast(Check[Counts], audit.plan.checks[f"{config}.counts"])).totals
        figures[config] = {
            name: round(value, DECIMALS[name]) if isinstance(value, float) else value
            for name, value in measured_figures(files, counts).items()
            if not isinstance(value, Mapping) or set(value) <= set(entries[name])
        }
        served = [file.name for file in identity.served[config].files]
        sha256[config] = dict(
            zip(names_within_config(served), map(identity.known_sha256.__getitem__, served), strict=True)
        )
    return replace(
        card,
        name=f"{source.label} at {source.commit}" if source.commit else source.label,
        figures={**card.figures, **figures},
        sha256={**card.sha256, **sha256},
        content={**card.content, **identity.known_content},
    )


Value = TypeVar("Value")


def with_old_settings(
    new: Card,
    old: Card,
    needed: Mapping[str, int],
    measured: Collection[str],
    gone: Collection[str],
    comments: list[str],
) -> Card:
    """Return the new card with the old one's conventions, bounds and mirrors.

    The configs that are not `measured` keep their old figures and digests too. Those that are `gone` from the
    source are left out. `needed` has the limits that the data needs. Whatever could not be kept,
    or no longer fits the data, gets a line in `comments`.
    """

    def of_other_configs(by_config: Mapping[str, Value]) -> dict[str, Value]:
        return {config: value for config, value in by_config.items() if config not in measured}

    declared = [config for config in new.shape.declared_configs if config.name not in gone]
    comments += [f"{config} is no longer in the source." for config in gone if config in old.figures]
    names = {config.name for config in declared} | set(Shape().configs)
    # A limit that the old card states is kept even if the data now breaks it, because that may be a fault.
    limits = {name: stated for name in LARGEST_LIMITS if (stated := getattr(old.shape, name)) is not None}
    for name in (name for name in limits if needed[name] > limits[name]):
        comments.append(
            f"The data needs {name} = {needed[name]}, but the old limit of {limits[name]} was kept."
        )
    shape = replace(
        new.shape,
        **limits,
        rmsd_spacing=old.shape.rmsd_spacing,
        molecules=tuple((dict(new.shape.molecules) | dict(old.shape.molecules)).items()),
        columns=_columns(new.shape, old.shape, measured, comments),
        declared_configs=tuple(one if one.frames in names else one._replace(frames=None) for one in declared),
    )
    return replace(
        old,
        shape=shape,
        mirrors={config: mirror for config, mirror in old.mirrors.items() if config in names},
        figures=of_other_configs(old.figures),
        sha256=of_other_configs(old.sha256),
        content=of_other_configs(old.content),
    )


def _columns(
    new: Shape, old: Shape, measured: Collection[str], comments: list[str]
) -> tuple[DeclaredColumn, ...]:
    columns = {(column.config, column.name): column for column in new.columns}
    for column in old.columns:
        found = columns.get((column.config, column.name))
        if column.config not in measured or (found and found.type == column.type):
            columns[column.config, column.name] = column
        else:
            change = f"is now {found.type}, so its old settings were not kept" if found else "is gone"
            comments.append(f"The column {column.name} of {column.config} {change}.")
    return tuple(columns.values())


def render_figures(card: Card) -> str:
    """Return the table of configs and each one's other figures, in Markdown like the dataset's README."""
    lines = ["| Config | GCE axis | Rows | Conformers | Parquet files (size) |", "|---|---|---|---|---|"]
    for config, figures in card.figures.items():
        lines.append(f"| {' | '.join(_cells(config, card.shape.kind_of(config).name, figures))} |")
    for config, figures in card.figures.items():
        lines += ["", f"**`{config}`**", ""]
        for name, value in figures.items():
            if isinstance(value, Mapping):
                entries = ", ".join(f"`{entry}` ({count:,})" for entry, count in value.items())
                lines.append(f"- {LABELS[name]}: {entries}")
            elif name in LABELS:
                lines.append(f"- {LABELS[name]}: {value:,}")
    return "\n".join(lines) + "\n"


def _cells(config: str, kind: str, figures: Figures) -> Iterator[str]:
    yield from (f"`{config}`", AXES[kind], f"{figures['rows']:,} ({ROW_MEANINGS[kind]})")
    yield (
        f"{figures['conformers']:,}" + (" energies" if kind == "traj_energies" else "")
        if "conformers" in figures
        else ""
    )
    megabytes = figures.get("size_mb")
    if isinstance(megabytes, int | float):
        size = f"{megabytes / 1000:.2f} GB" if megabytes >= 1000 else f"{megabytes:.1f} MB"
        yield f"{figures['files']:,} ({size})"
    else:
        yield "not parquet"
