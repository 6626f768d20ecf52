"""Prepare a run on a release: read the user's files, open the source and fetch the references."""

import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from checks.auditing.outputs import refuse_bad_outputs, refuse_to_overwrite, without_own_outputs
from checks.auditing.waivers import named_waivers, waivers_in
from checks.engine.context import Context, Mirror
from checks.engine.extracts import Needs
from checks.engine.plan import Request, Selection
from checks.engine.results import Command
from checks.engine.review import Review, WaiverScope
from checks.options import Options, PathLike
from checks.rules.files.mirror import MIRROR
from checks.rules.registry import release_checks, select_checks
from checks.rules.shared.trajectories import without_reference
from schemas.card import Card, load_card
from schemas.dataset import PUBLISHED_REPO
from schemas.loading.conformer_files import holds_other_conformers, is_sd_file
from schemas.loading.parts import read_index
from schemas.shape import Shape
from schemas.sources import is_hub_id, locate, locate_with_card
from schemas.sources.naming import config_by_folder, folder_of
from schemas.sources.own_files import OWN_WAIVERS
from schemas.sources.rmd17.reference import Reference, open_reference
from schemas.sources.source import Location, Source
from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import TypedFile

Named = Mapping[str, str | os.PathLike[str]]

PUBLISHED = "published"


class Inputs(NamedTuple):
    """A release, and the files that it is held to."""

    location: Location
    card: Card
    waivers: Sequence[TypedFile] = ()
    carried_waivers: Sequence[TypedFile] = ()
    """The waivers that came with a release, which may also be for checks that this run does not have."""


def refuse_bad_options(options: Options) -> None:
    refuse_bad_outputs(options)
    if options.stream and options.scheduler:
        raise CannotRun("--stream cannot be used with --scheduler, whose workers must all see the files")


def located(spec: PathLike, options: Options) -> Inputs:
    """Find a release for an audit, which trusts the card file and the waivers that the release carries."""
    refuse_bad_options(options)
    named, wants_no_others = named_waivers(options.waivers)
    location, card = locate_with_card(spec, options.card, stream=options.stream)
    carried = None if wants_no_others else location.own_file(OWN_WAIVERS)
    return Inputs(location, card, named, [carried] if carried else [])


@contextmanager
def prepared(inputs: Inputs, options: Options, command: Command = "audit") -> Iterator[Request]:
    """Yield what a plan is made from. It is valid inside the block, which keeps rMD17 unpacked."""
    location, card = inputs.location, inputs.card
    configs = card.shape.configs_named(options.configs)
    selection = select_checks(release_checks(card.shape), card.shape, configs, options)
    carried = waivers_in(inputs.carried_waivers, selection.checks, are_carried=True)
    named = waivers_in(inputs.waivers, selection.checks)
    mirrors = named_mirrors(options.mirrors, card)

    source = outline_source(
        location, _configs_read(selection, configs, card) if location.is_remote else configs
    )
    refuse_to_overwrite(options, source, mirrors.values())
    if command == "audit":  # A gate must see every file that would be released.
        source = without_own_outputs(source, options)
    require_complete = options.require_complete or command == "gate"
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch:
        reference = None
        if options.rmd17 is not None and _needs_rmd17(selection, source):
            reference = reference_for(options.rmd17, Path(scratch), source, card)
        context = Context(
            source,
            configs,
            card,
            command,
            reference,
            mirrors={}
            if MIRROR.id in selection.left_out
            else list_mirrors(mirrors, source, card.shape, options.stream),
            called_for=frozenset(configs if require_complete or options.configs else _expected(source, card)),
            require_complete=require_complete,
            strict=options.strict,
            has_baseline=options.baseline is not None,
        )
        needs = Needs(
            content=source.configs if options.manifest else (), flagged=source.configs if options.sdf else ()
        )
        review = replace(
            review_for(options, carried | named), carried=frozenset(carried.keys() - named.keys())
        )
        yield Request(context, selection, review, needs)


def review_for(options: Options, waivers: Mapping[WaiverScope, str]) -> Review:
    """Return how a run must treat its findings, given that some outputs hold every one of them."""
    needs_all = any((options.failures, options.sdf, options.table, options.keep))
    return Review(waivers, needs_all, ("error", "warning") if options.failures else ())


def _expected(source: Source, card: Card) -> list[str]:
    """Return the configs that the README or the card file expects the source to have."""
    in_card = () if _is_one_config(source) else (*card.figures, *card.sha256, *card.content)
    return [*source.configs_in_readme, *in_card]


def _is_one_config(source: Source) -> bool:
    """Say whether the source is one config by itself: its own folder, or a standalone repository."""
    if len(source.configs) != 1:
        return False
    ((config, files),) = source.configs.items()
    has_own_folder = any(config_by_folder(folder_of(file.name), files.shape) for file in files.files)
    return not has_own_folder or config_by_folder(source.repo or source.root.name, files.shape) == config


def _needs_rmd17(selection: Selection, source: Source) -> bool:
    return any(
        check.unless is without_reference
        and check.config in source.configs
        and name not in selection.left_out
        for name, check in selection.checks.items()
    )


def _configs_read(selection: Selection, configs: Sequence[str], card: Card) -> list[str]:
    """Return the configs that the selected checks can read, so that the Hub is not asked about the others."""
    selected = [check for name, check in selection.checks.items() if name not in selection.left_out]
    read = {check.config for check in selected}
    read |= {card.shape.frames_of(check.config) for check in selected if check.config and check.needs}
    return [config for config in configs if config in read or any(not check.config for check in selected)]


def outline_source(location: Location, configs: Sequence[str]) -> Source:
    """Return those of the configs that the location has, or raise `CannotRun` if it has none."""
    source = location.outline(configs)
    if not source.configs and (not source.unidentified or is_sd_file(location.label)):
        problem = f"{source.label} holds no parquet or Arrow data of {', '.join(configs)}"
        if not source.repo and holds_other_conformers(source):
            command = shlex.join(["3dcs-check", "conformers", source.label])
            problem += f"; to check conformers that are not a 3DCS release, run: {command}"
        raise CannotRun(problem)
    return source


def reference_for(rmd17: PathLike, scratch: Path, source: Source, card: Card) -> Reference:
    """Open rMD17. A molecule's file must have the official number of frames, or the release's."""

    @cache
    def counted(config: str) -> Mapping[str, int]:
        rows = read_index(source.configs[config]).rows
        if "n_frames" not in rows.model.types():
            return rows.value_counts("mol_type")
        return dict(
            zip(rows.column("mol_type").to_pylist(), rows.column("n_frames").to_pylist(), strict=True)
        )

    def frames_of(mol_type: str) -> Iterator[int]:
        """Yield the cheapest answers first, since the frames may have to be fetched."""
        stated = (figures.get("frames_per_molecule") for figures in card.figures.values())
        configs = [*card.shape.configs_like("traj_energies"), *card.shape.configs_like("traj_frames")]
        for table in chain(stated, (counted(config) for config in configs if config in source.configs)):
            if isinstance(table, Mapping) and table.get(mol_type):
                yield table[mol_type]

    return open_reference(rmd17, scratch, frames_of)


def named_mirrors(specs: Named | Iterable[str], card: Card) -> Named:
    """Return each config's mirror, given `CONFIG=SOURCE`, `CONFIG=published`, `published` or a mapping."""
    published = {**load_card(PUBLISHED).mirrors, **card.mirrors}
    if isinstance(specs, Mapping):
        pairs = list(specs.items())
    else:
        pairs = []
        for spec in specs:
            config, _, source = spec.partition("=")
            if spec.lower() == PUBLISHED:
                pairs[:0] = [(config, PUBLISHED) for config in published]
            elif source:
                pairs.append((config, source))
            else:
                raise CannotRun(f"a mirror is CONFIG=SOURCE or `{PUBLISHED}`, not {spec!r}")
    mirrors = {}
    for name, where in pairs:
        config = card.shape.config_named(name)
        if where == PUBLISHED and config not in published:
            raise CannotRun(f"{config} has no published mirror; name one with `mirror` in the card file")
        mirrors[config] = published[config] if where == PUBLISHED else where
        if not is_hub_id(mirrors[config]):
            locate(mirrors[config])
    return mirrors


def entry_of(path: Path) -> Path:
    """Resolve the folders of a path but not the file's own link.

    In a Hub cache, a true mirror links to the same blobs as the source, and must not be taken for the source.
    """
    return path.parent.resolve() / path.name


def list_mirrors(named: Named, source: Source, shape: Shape, stream: bool) -> dict[str, Mirror]:
    if (source.repo or "").lower() == PUBLISHED_REPO.lower() and source.revision == "main":
        named = {**load_card(PUBLISHED).mirrors, **named}
    mirrors = {}
    for config in (config for config in source.configs if config in named):
        try:
            location = locate(named[config], shape, stream=stream)
            files = tuple(location.listing(config))
            if not files:
                raise CannotRun(f"it holds no {config} parquet files")
            if entry_of(files[0].path) in {entry_of(file.path) for file in source.configs[config].files}:
                raise CannotRun("it is the source itself")
            mirrors[config] = Mirror(location, files)
        except CannotRun as error:
            mirrors[config] = Mirror(None, problem=f"the mirror {named[config]} cannot be used: {error}")
    return mirrors
