"""From a user's request to a list of tasks."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from checks.context import Context
from checks.declaration import Check, Omission, Stage
from checks.properties.mirrors import list_mirrors, named_mirrors
from checks.registry import CHECKS, checks_named
from checks.tally import Tally
from checks.tasks import PART_STAGES, Task
from checks.waivers import load_waivers
from schemas.card import Card, load_card
from schemas.configs import configs_named
from schemas.errors import CannotRun
from schemas.loading.parts import plan_parts, read_narrow
from schemas.sources import locate
from schemas.sources.rmd17 import Reference, unpack_reference
from schemas.sources.source import Source

PathLike = str | os.PathLike[str]
Mirrors = Mapping[str, PathLike] | Iterable[str]

SECONDS_PER_STORED_BYTE = {"chirality": 2e-7, "rotation": 2.5e-9, "traj_frames": 4e-9, "traj_energies": 2e-8}
SECONDS_PER_HASHED_BYTE = 7e-10
SECONDS_PER_NARROW_ROW = 1e-6


@dataclass(frozen=True)
class Request:
    source: PathLike
    configs: Iterable[str] | None = None
    card: PathLike = "published"
    rmd17: PathLike | None = None
    mirrors: Mirrors = ()
    only: Iterable[str] = ()
    skip: Iterable[str] = ()
    waivers: PathLike | None = None
    require_complete: bool = False
    gating: bool = False
    has_baseline: bool = False
    keep_all_findings: bool = False
    outputs: Iterable[PathLike] = ()
    """Files that the caller will write, none of which may be an input."""


@dataclass(frozen=True)
class Plan:
    context: Context
    tasks: tuple[Task, ...]
    omitted: Mapping[str, Omission]
    skip: tuple[str, ...]
    require_complete: bool

    def opening_tally(self, check_id: str) -> Tally:
        """What is known of a check before any task runs."""
        context, check = self.context, CHECKS[check_id]
        tally = Tally(check_id, context.waivers, context.keep_all_findings)
        tally.omission = self.omitted.get(check_id)
        if check.config and not tally.omission:
            files = context.source.configs[check.config]
            if files.shortfall and not files.is_excerpt:
                # How many rows the file held is unknown.
                tally.miss(1, files.shortfall)
        return tally


@contextmanager
def planned(request: Request) -> Iterator[Plan]:
    """The plan is valid inside the block, which keeps the unpacked reference on disk."""
    # Mistakes in what was typed come first, before anything is downloaded.
    configs, card = configs_named(request.configs), load_card(request.card)
    only, skip = checks_named(request.only), checks_named(request.skip)
    waivers = load_waivers(request.waivers) if request.waivers is not None else {}
    mirrors = named_mirrors(request.mirrors, card)
    left_out = {check_id: "left out by --only" for check_id in CHECKS if only and check_id not in only}
    left_out |= {
        name: "left out by --config" for name, c in CHECKS.items() if c.config not in (None, *configs)
    }
    left_out |= dict.fromkeys(skip, "left out by --skip")
    if len(left_out) == len(CHECKS):
        raise CannotRun("no check is left to run")

    source = open_source(request.source, configs)
    _refuse_to_overwrite(request, source)
    with ExitStack() as stack:
        reference = None
        wanted = [c for c in source.configs if f"{c}.rmd17" in CHECKS and f"{c}.rmd17" not in left_out]
        if request.rmd17 is not None and wanted:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="3dcs-check-")))
            reference = _reference(request.rmd17, scratch, source, card)
        context = Context(
            source,
            configs,
            card,
            reference,
            {} if "files.mirror" in left_out else list_mirrors(mirrors, source),
            waivers,
            request.gating,
            request.has_baseline,
            request.keep_all_findings,
        )
        yield make_plan(context, left_out, request.require_complete)


def open_source(spec: PathLike, configs: tuple[str, ...]) -> Source:
    source = locate(spec).open(configs)
    if not source.configs and not source.unidentified:
        raise CannotRun(f"{source.label} holds no parquet or Arrow data of {', '.join(configs)}")
    return source


def make_plan(context: Context, left_out: Mapping[str, str], require_complete: bool = False) -> Plan:
    omitted = {check_id: Omission(False, reason) for check_id, reason in left_out.items()}
    for check in CHECKS.values():
        if check.id not in omitted and (omission := _omission(check, context)):
            omitted[check.id] = omission
    active = [check for check in CHECKS.values() if check.id not in omitted]
    tasks = tuple(task for task in _tasks(context.source, active) if task.checks)
    return Plan(context, tasks, omitted, tuple(name for name in CHECKS if name in left_out), require_complete)


def _omission(check: Check, context: Context) -> Omission | None:
    if check.config and check.config not in context.source.configs:
        return Omission(True, f"the source has no {check.config}")
    return check.unless(context) if check.unless else None


def _tasks(source: Source, active: list[Check]) -> Iterator[Task]:
    def having(config: str | None, *stages: Stage) -> tuple[str, ...]:
        return tuple(c.id for c in active if c.config in (None, config) and any(s in c.steps for s in stages))

    for check in active:
        if Stage.RELEASE in check.steps:
            yield Task(f"release-{check.id}", (check.id,))
    for config, files in source.configs.items():
        yield Task(config, having(config, Stage.CONFIG), config, cost=files.rows * SECONDS_PER_NARROW_ROW)
    for config, files in source.configs.items():
        for number, part in enumerate(plan_parts(files)):
            stored = sum(group.stored_bytes for group in part.file.groups) * part.rows / part.file.rows
            cost = stored * SECONDS_PER_STORED_BYTE[config]
            yield Task(f"{config}-part{number}", having(config, *PART_STAGES), config, part, cost)
    # Last, because they are short and fill the gaps.
    for config, files in source.configs.items():
        for number, file in enumerate(files.files):
            cost = file.size * SECONDS_PER_HASHED_BYTE
            yield Task(f"{config}-file{number}", having(config, Stage.FILE), config, file, cost)


def _reference(rmd17: PathLike, scratch: Path, source: Source, card: Card) -> Reference:
    @cache
    def all_counts() -> list[Mapping[str, int]]:
        tables = [figures.get("frames_per_molecule") for figures in card.figures.values()]
        counts: list[Mapping[str, int]] = [table for table in tables if isinstance(table, Mapping)]
        if "traj_energies" in source.configs:
            table = read_narrow(source.configs["traj_energies"])[0].table
            counts.append(
                dict(zip(table["mol_type"].to_pylist(), table["n_frames"].to_pylist(), strict=True))
            )
        if "traj_frames" in source.configs:
            found = read_narrow(source.configs["traj_frames"])[0].column("mol_type").value_counts()
            counts.append(Counter({entry["values"]: entry["counts"] for entry in found.to_pylist()}))
        return counts

    if rmd17 == "download":
        from schemas.sources.rmd17_download import download_rmd17

        rmd17 = download_rmd17()
    return unpack_reference(
        Path(rmd17).expanduser(),
        scratch,
        lambda name: {count for c in all_counts() if (count := c.get(name))},
    )


def _refuse_to_overwrite(request: Request, source: Source) -> None:
    inputs = [file.path for file in (*source.files, *source.unidentified)] + [source.root / "README.md"]
    inputs += [Path(path) for path in (request.card, request.waivers, request.rmd17) if path is not None]
    taken = {os.path.realpath(path) for path in inputs if os.path.exists(path)}
    for output in request.outputs:
        if os.path.realpath(output) in taken:
            raise CannotRun(f"{output} is an input of this run, and will not be overwritten")
