"""Write a mended copy of a release: whole, or not at all."""

import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from checks.options import PathLike
from checks.repairing.descriptions import ConfigTotals, update_readme, update_saved_info
from checks.repairing.drops import Drops, read_drops
from checks.repairing.files import mend_file
from checks.repairing.mending import MendedSoFar, Mender
from checks.reports.next_steps import FLOAT32, RECOMPUTED
from checks.runs.request import open_source, reference_for
from checks.runs.shapes import further_columns_of
from schemas.card import Card, load_card
from schemas.errors import CannotRun
from schemas.loading.expansion import Oversized
from schemas.loading.parts import read_index
from schemas.loading.rows import unusable_columns
from schemas.models import model_for
from schemas.sources.files import DECODE_ERRORS, brief
from schemas.sources.rmd17 import Reference
from schemas.sources.source import ConfigFiles, Source
from schemas.support.output import new_folder


@dataclass(frozen=True)
class Repair:
    """What `repair` did. `changed` and `not_mended` are for people: do not parse them."""

    rewritten: list[str] = field(default_factory=list)
    """The files whose bytes differ from the source's."""
    changed: list[str] = field(default_factory=list)
    not_mended: list[str] = field(default_factory=list)


def repair(
    source: PathLike,
    out: PathLike,
    *,
    drop: PathLike | None = None,
    rmd17: PathLike | None = None,
    card: PathLike | None = None,
) -> Repair:
    """The arguments are the flags of `3dcs-check repair`. `schemas.CannotRun` leaves nothing at `out`."""
    target, declared, result = Path(out), load_card(card or "none"), Repair()
    if Path(source).is_dir() and target.resolve().is_relative_to(Path(source).resolve()):
        raise CannotRun(f"{target} lies inside the source, which is never written to")
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch, new_folder(target) as draft:
        opened = _whole_source(source, declared)
        droppable = (
            files
            for files in opened.configs.values()
            if "offset" in model_for(files.config, files.shape).types()
        )
        sizes = {file.name: file.size for file in opened.files}
        drops = (
            Drops()
            if drop is None
            else read_drops(drop, {files.config: read_index(files)[0] for files in droppable}, sizes)
        )
        reference = None if rmd17 is None else reference_for(rmd17, Path(scratch), opened, declared)
        result.not_mended.extend(dict.fromkeys(reference.problems.values()) if reference else ())
        _copy_the_rest(opened, draft, result)
        totals = {
            config: _mend_config(files, draft, drops, reference, result)
            for config, files in opened.configs.items()
        }
        _describe_again(opened, draft, totals, result)
    # These were mended, or are in `not_mended` already.
    mended = {*RECOMPUTED, "length-mismatch", *(FLOAT32 if reference else ())}
    for (check, code), count in drops.remaining_errors().items():
        if code not in mended:
            result.not_mended.append(f"{check} {code} ({count:,}): dropping conformers does not mend this")
    return result


def _whole_source(spec: PathLike, card: Card) -> Source:
    """Offsets can only be recomputed from all of a config's rows."""
    source = open_source(spec, list(card.shape.configs), card.shape)
    for config, files in source.configs.items():
        columns = set().union(*map(unusable_columns, files.files))
        problems = [files.shortfall, *(fault.message for fault in files.faults)]
        problems += [f"its column {name!r} is missing or has another type" for name in sorted(columns)]
        if problem := next(filter(None, problems), None):
            raise CannotRun(f"{config} cannot be repaired: {problem}")
    if source.unidentified:
        raise CannotRun(f"{source.unidentified[0].name} is unreadable, so the release cannot be repaired")
    return source


def _copy_the_rest(source: Source, draft: Path, result: Repair) -> None:
    data = {file.name for file in source.files}
    for name in {*source.names, *data}:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
    for name in (name for name in source.names if name not in data and not Path(name).match("cache-*.arrow")):
        if (source.root / name).is_file():
            shutil.copyfile(source.root / name, draft / name)
        else:
            result.not_mended.append(f"{name} was not copied: it is not on this machine")


def _mend_config(
    files: ConfigFiles, draft: Path, drops: Drops, reference: Reference | None, result: Repair
) -> ConfigTotals:
    # A further column with an item for each conformer must lose the same items, declared or not.
    declared = {column.name: column for column in files.shape.columns if column.config == files.config}
    columns = {column.name: column for column in further_columns_of(files)} | declared
    model = model_for(files.config, replace(files.shape, columns=tuple(columns.values())))
    mender, progress, written = (
        Mender(model, drops.conformers[files.config], model.aligned_columns(), reference),
        MendedSoFar(),
        [],
    )
    for file in files.files:
        try:
            outcome, progress = mend_file(file, draft / file.name, mender, progress)
        except (*DECODE_ERRORS, Oversized) as error:
            raise CannotRun(f"{file.name} cannot be repaired: {brief(error)}") from None
        written.append(outcome)
        if file.rows and not outcome.rows:
            result.not_mended.append(f"{file.name} is left without rows, which `datasets` 5.0 cannot load")
        result.rewritten.extend([file.name] * outcome.is_changed)
    if files.rows and not sum(one.rows for one in written):
        raise CannotRun(f"that would drop every row of {files.config}")
    for lines, counts in ((result.changed, progress.changes), (result.not_mended, progress.left)):
        lines.extend(f"{files.config}: {what}: {count:,}" for what, count in counts.items() if count)
    return ConfigTotals(
        sum(one.rows for one in written),
        sum(one.decoded_bytes for one in written),
        sum((draft / file.name).stat().st_size for file in files.files),
        any(one.is_changed for one in written),
        any(one.is_widened for one in written),
    )


def _describe_again(source: Source, draft: Path, totals: dict[str, ConfigTotals], result: Repair) -> None:
    if source.readme and source.readme.has_yaml:
        try:
            if source.readme.problem:
                raise ValueError(source.readme.problem)
            if update_readme(
                draft / "README.md", {c: one for c, one in totals.items() if source.configs[c].is_parquet}
            ):
                result.rewritten.append("README.md")
                result.changed.append("README.md: dataset_info brought up to date; its prose is as it was")
        except (ValueError, yaml.YAMLError) as error:
            result.not_mended.append(f"README.md was copied as it is: {brief(error)}")
    for config, files in source.configs.items():
        name = Path(files.files[0].name).with_name("dataset_info.json")
        if totals[config].is_changed and not files.is_parquet and (draft / name).is_file():
            update_saved_info(draft / name, totals[config])
            result.rewritten.append(name.as_posix())
