"""Turn a user's request into a plan: read their files, open the source and fetch the references."""

import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from checks.common.rmd17 import without_reference
from checks.engine.executor import Executor
from checks.engine.plan import Plan, make_plan
from checks.engine.report import Command
from checks.files.mirror import MIRROR
from checks.files.pinned import CONTENT
from checks.options import Options, PathLike
from checks.registry import release_checks
from checks.reports.next_steps import SAMPLE_LABEL
from checks.revision.gathering import GATHERING
from checks.runs.mirrors import Named, list_mirrors, named_mirrors
from checks.runs.outputs import refuse_to_overwrite, without_own_outputs
from checks.runs.selection import Selection, select_checks
from checks.user_checks import source_names
from schemas.card import Card, load_card
from schemas.errors import CannotRun
from schemas.loading.conformer_files import holds_other_conformers, is_sd_file
from schemas.loading.parts import read_index
from schemas.shape import Shape
from schemas.sources import locate
from schemas.sources.local.naming import config_by_folder, folder_of
from schemas.sources.rmd17.reference import Reference, open_reference
from schemas.sources.source import Source


@dataclass(frozen=True)
class Request:
    """A run on a release, as the commands, the pytest plugin and the Python functions ask for it."""

    source: PathLike | None
    """The release to check. None stands for the sample, with its card file and its stand-ins for rMD17."""
    options: Options = field(default_factory=lambda: Options())
    command: Command = "audit"
    faults: Sequence[str] = ()
    """The defects to plant in the sample."""
    wants_content: bool = False
    """Whether the report must have the content digest of every config."""


def executor_for(options: Options) -> Executor:
    return Executor(options.get("jobs"), options.get("scheduler"))


@contextmanager
def planned(request: Request, card: Card | None = None) -> Iterator[Plan]:
    """Plan the run. The plan is valid inside the block, which keeps the sample and the reference on disk."""
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        is_sample, own_rmd17 = request.source is None, request.options.get("rmd17")
        request = _of_the_sample(request, Path(scratch, "sample")) if is_sample else request
        options = request.options
        # Whatever the user typed is checked first, so that a mistake is reported before any download.
        card = card or load_card(options.get("card") or "published")
        configs = card.shape.configs_named(options.get("configs"))
        selection = select_checks(release_checks(card.shape), card.shape, configs, options)
        mirrors = named_mirrors(options.get("mirrors") or (), card)

        source = open_source(request.source or "", configs, card.shape)
        refuse_to_overwrite(options, source, mirrors.values())
        if request.command == "audit":  # A gate must see every file that would be released.
            source = without_own_outputs(source, options)
        reference, rmd17 = None, options.get("rmd17")
        if rmd17 is not None and _needs_rmd17(selection, source):
            reference = reference_for(rmd17, Path(scratch), source, card)
        if is_sample:
            source, card = replace(source, label=SAMPLE_LABEL), replace(card, synthetic=True)
            reference = replace(reference, label=SAMPLE_LABEL) if reference and not own_rmd17 else reference
        context = replace(
            selection.context(source, configs, card, request.command, options),
            called_for=_called_for(request, source, card),
            reference=reference,
            content_wanted=_content_wanted(request, source, card, selection),
            mirrors={} if MIRROR.id in selection.left_out else list_mirrors(mirrors, source, card.shape),
            options=() if is_sample else tuple(_as_flags(options, card, configs, selection.skipped, mirrors)),
        )
        gathering = {GATHERING.id: GATHERING} if context.has_baseline else {}
        yield make_plan(context, {**selection.checks, **gathering}, selection.left_out)


def _called_for(request: Request, source: Source, card: Card) -> frozenset[str]:
    """Return the configs that the user, the README or the card file expects the source to have."""
    if request.command == "gate" or request.options.get("require_complete") or request.options.get("configs"):
        return frozenset(card.shape.configs_named(request.options.get("configs")))
    in_readme = source.readme.config_names if source.readme else ()
    in_card = () if is_one_config(source) else (*card.figures, *card.sha256, *card.content)
    return frozenset((*in_readme, *in_card))


def is_one_config(source: Source) -> bool:
    """Say whether the source is one config by itself: its own folder, or a standalone repository."""
    if len(source.configs) != 1:
        return False
    ((config, files),) = source.configs.items()
    has_own_folder = any(config_by_folder(folder_of(file.name), files.shape) for file in files.files)
    return not has_own_folder or config_by_folder(source.repo or source.root.name, files.shape) == config


def _content_wanted(request: Request, source: Source, card: Card, selection: Selection) -> frozenset[str]:
    """Return the configs whose content digest is sure to be needed, so that one pass over the rows serves."""
    if request.wants_content or "manifest" in request.options:
        return frozenset(source.configs)
    return frozenset(
        config
        for config, files in source.configs.items()
        if config in card.content
        and CONTENT.id not in selection.left_out
        and {PurePosixPath(file.name).name for file in files.files} != set(card.sha256.get(config, ()))
    )


def _needs_rmd17(selection: Selection, source: Source) -> bool:
    return any(
        check.unless is without_reference
        and check.config in source.configs
        and name not in selection.left_out
        for name, check in selection.checks.items()
    )


def _as_flags(
    options: Options, card: Card, configs: Sequence[str], skip: Iterable[str], mirrors: Named
) -> Iterator[str]:
    """Yield the flags that repeat this run's inputs, for the commands that a report suggests."""
    named = [
        ("card", options.get("card")),
        ("rmd17", options.get("rmd17")),
        ("waivers", options.get("waivers")),
        *(("checks", one) for one in source_names(options.get("checks") or ())),
        *(("config", config) for config in configs if len(configs) < len(card.shape.configs)),
        *(("skip", check) for check in sorted(skip)),
        *(("mirror", f"{config}={os.fspath(where)}") for config, where in mirrors.items()),
    ]
    return (f"--{flag}={os.fspath(value)}" for flag, value in named if value is not None)


def _of_the_sample(request: Request, folder: Path) -> Request:
    from checks.sample import build_sample
    from checks.sample.kept import sound_sample

    built = build_sample(folder, request.faults) if request.faults else sound_sample(folder)
    return replace(
        request, source=folder, options={"card": built.card, "rmd17": built.rmd17, **request.options}
    )


def open_source(spec: PathLike, configs: Sequence[str], shape: Shape) -> Source:
    source = locate(spec, shape).open(configs)
    if not source.configs and (not source.unidentified or is_sd_file(os.fspath(spec))):
        problem = f"{source.label} holds no parquet or Arrow data of {', '.join(configs)}"
        if not source.repo and holds_other_conformers(source):
            command = shlex.join(["3dcs-check", "conformers", source.label])
            problem += f"; to check conformers that are not a 3DCS release, run: {command}"
        raise CannotRun(problem)
    return source


def reference_for(rmd17: PathLike, scratch: Path, source: Source, card: Card) -> Reference:
    """Open rMD17. A molecule's file must have the official number of frames, or the release's."""

    @cache
    def all_counts() -> list[Mapping[str, int]]:
        tables = [figures.get("frames_per_molecule") for figures in card.figures.values()]
        counts: list[Mapping[str, int]] = [table for table in tables if isinstance(table, Mapping)]
        for config, files in source.configs.items():
            columns = card.shape.kind_of(config).model.types()
            if "n_frames" in columns:
                table = read_index(files)[0].table
                counts.append(
                    dict(zip(table["mol_type"].to_pylist(), table["n_frames"].to_pylist(), strict=True))
                )
            elif "frame_idx" in columns:
                counts.append(read_index(files)[0].value_counts("mol_type"))
        return counts

    return open_reference(
        rmd17, scratch, lambda name: {count for c in all_counts() if (count := c.get(name))}
    )
