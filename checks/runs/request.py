"""From what a user asked for to a plan: read their files, open the source, fetch the references."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from checks.engine.context import Context
from checks.engine.plan import Plan, make_plan
from checks.engine.waivers import load_waivers
from checks.files.mirror import MIRROR
from checks.registry import all_checks, ids_matching
from checks.reports.next_steps import SAMPLE_LABEL
from checks.revision.gathering import GATHERING
from checks.runs.mirrors import Named, list_mirrors, named_mirrors
from checks.trajectories.rmd17 import COORDINATES, ENERGIES
from checks.user_checks import CheckSources, source_names
from schemas.card import Card, load_card
from schemas.configs import CONFIGS, configs_named
from schemas.errors import CannotRun
from schemas.loading.parts import read_index
from schemas.sources import locate
from schemas.sources.files import probe
from schemas.sources.layout import config_by_columns
from schemas.sources.reference import open_reference
from schemas.sources.rmd17 import Reference
from schemas.sources.source import Source

PathLike = str | os.PathLike[str]
Mirrors = Mapping[str, PathLike] | Iterable[str]


@dataclass(frozen=True)
class Request:
    """The options of the commands, the pytest plugin and the Python API, which all name them alike."""

    source: PathLike | None = None
    """None is the sample, with these `faults`, its card file and its stand-ins for rMD17."""
    faults: Iterable[str] = ()
    configs: Iterable[str] = ()
    card: PathLike | None = None
    rmd17: PathLike | None = None
    mirrors: Mirrors = ()
    only: Iterable[str] = ()
    skip: Iterable[str] = ()
    checks: CheckSources = ()
    waivers: PathLike | None = None
    require_complete: bool = False
    strict: bool = False
    failures: PathLike | None = None
    sdf: PathLike | None = None
    outputs: Iterable[PathLike] = ()
    """Other files that the caller will write, none of which may be an input."""
    gating: bool = False
    baseline: PathLike | None = None
    allow_breaking: bool = False
    allow: Iterable[str] = ()
    accept_baseline: bool = False
    remap: PathLike | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Those of a function's arguments that are options. None means the default."""
        names = {field.name for field in fields(cls)}
        return cls(
            **{name: value for name, value in arguments.items() if name in names and value is not None}
        )


@contextmanager
def planned(request: Request, card: Card | None = None) -> Iterator[Plan]:
    """The plan is valid inside the block, which keeps the sample and the unpacked reference on disk."""
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        is_sample, own_rmd17 = request.source is None, request.rmd17
        request = _of_the_sample(request, Path(scratch, "sample")) if is_sample else request
        # Mistakes in what was typed come first, before anything is downloaded.
        configs, card = configs_named(request.configs), card or load_card(request.card or "published")
        checks = all_checks(request.checks)
        only, skip = ids_matching(request.only, checks), ids_matching(request.skip, checks)
        waivers = load_waivers(request.waivers, checks) if request.waivers is not None else {}
        mirrors = named_mirrors(request.mirrors, card)
        left_out = {name: "left out by --only" for name in checks if only and name not in only}
        left_out |= {
            name: "left out by --config" for name, c in checks.items() if c.config not in (None, *configs)
        }
        left_out |= dict.fromkeys(skip, "left out by --skip")
        if len(left_out) == len(checks):
            raise CannotRun("no check is left to run")

        source = open_source(request.source or "", configs).shaped(card.shape)
        _refuse_to_overwrite(request, source)
        reference = None
        wanted = any(c.config in source.configs and c.id not in left_out for c in (COORDINATES, ENERGIES))
        if request.rmd17 is not None and wanted:
            reference = reference_for(request.rmd17, Path(scratch), source, card)
        if is_sample:
            source, card = replace(source, label=SAMPLE_LABEL), replace(card, synthetic=True)
            reference = replace(reference, label=SAMPLE_LABEL) if reference and not own_rmd17 else reference
        context = Context(
            source,
            configs,
            card,
            reference,
            mirrors={} if MIRROR.id in left_out else list_mirrors(mirrors, source),
            waivers=waivers,
            require_complete=request.require_complete or request.gating,
            strict=request.strict,
            gating=request.gating,
            has_baseline=request.baseline is not None,
            keep_all_findings=any(
                given is not None for given in (request.baseline, request.failures, request.sdf)
            ),
            options=() if is_sample else tuple(_options(request, configs, skip, mirrors)),
        )
        yield make_plan(
            context, checks | ({GATHERING.id: GATHERING} if context.has_baseline else {}), left_out
        )


def _options(
    request: Request, configs: tuple[str, ...], skip: Iterable[str], mirrors: Named
) -> Iterator[str]:
    """For the commands that a report suggests."""
    named = [
        ("card", request.card),
        ("rmd17", request.rmd17),
        ("waivers", request.waivers),
        *(("checks", one) for one in source_names(request.checks)),
        *(("config", config) for config in configs if configs != CONFIGS),
        *(("skip", check) for check in sorted(skip)),
        *(("mirror", f"{config}={os.fspath(where)}") for config, where in mirrors.items()),
    ]
    return (f"--{flag}={os.fspath(value)}" for flag, value in named if value is not None)


def _of_the_sample(request: Request, folder: Path) -> Request:
    from checks.sample import build_sample
    from checks.sample.kept import sound_sample

    built = build_sample(folder, request.faults) if request.faults else sound_sample(folder)
    return replace(
        request, source=folder, card=request.card or built.card, rmd17=request.rmd17 or built.rmd17
    )


def open_source(spec: PathLike, configs: tuple[str, ...]) -> Source:
    source = locate(spec).open(configs)
    if not source.configs and not source.unidentified:
        raise CannotRun(f"{source.label} holds no parquet or Arrow data of {', '.join(configs)}")
    return source


def reference_for(rmd17: PathLike, scratch: Path, source: Source, card: Card) -> Reference:
    @cache
    def all_counts() -> list[Mapping[str, int]]:
        tables = [figures.get("frames_per_molecule") for figures in card.figures.values()]
        counts: list[Mapping[str, int]] = [table for table in tables if isinstance(table, Mapping)]
        if "traj_energies" in source.configs:
            table = read_index(source.configs["traj_energies"])[0].table
            counts.append(
                dict(zip(table["mol_type"].to_pylist(), table["n_frames"].to_pylist(), strict=True))
            )
        if "traj_frames" in source.configs:
            counts.append(read_index(source.configs["traj_frames"])[0].value_counts("mol_type"))
        return counts

    return open_reference(
        rmd17, scratch, lambda name: {count for c in all_counts() if (count := c.get(name))}
    )


def _refuse_to_overwrite(request: Request, source: Source) -> None:
    inputs = [file.path for file in (*source.files, *source.unidentified)] + [source.root / "README.md"]
    named = (request.card, request.waivers, request.rmd17, *source_names(request.checks))
    inputs += [Path(path) for path in named if path is not None]
    taken = {os.path.realpath(path) for path in inputs if os.path.exists(path)}
    for output in map(Path, filter(None, (*request.outputs, request.failures, request.sdf, request.remap))):
        if os.path.realpath(output) in taken:
            raise CannotRun(f"{output} is an input of this run, and will not be overwritten")
        if output.is_file() and _holds_data(output):
            raise CannotRun(f"{output} holds a dataset's rows or arrays, and will not be overwritten")


def _holds_data(path: Path) -> bool:
    """Such as a file of the baseline, a mirror, rMD17, or a config that was not selected."""
    schema = probe(path, path.name).schema
    return path.suffix == ".npz" or bool(schema and config_by_columns(schema.names))
