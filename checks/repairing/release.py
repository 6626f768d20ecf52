"""Write a mended copy of a release. If any step fails, nothing is written."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from checks.auditing.request import outline_source, reference_for
from checks.options import PathLike
from checks.repairing.descriptions import ConfigTotals, update_readme, update_saved_info, update_saved_state
from checks.repairing.edits import Edits, drop_listed_keys
from checks.repairing.files import mend_file
from checks.repairing.findings import FailuresFile, drop_findings, expected_keys, rekey_rows
from checks.repairing.further_columns import further_aligned_columns
from checks.repairing.mending import MendedSoFar, Mender
from checks.reports.next_steps import FLOAT32, RECOMPUTED
from schemas.card import Card
from schemas.loading.groups import Oversized
from schemas.loading.parts import read_index
from schemas.loading.rows import unusable_columns
from schemas.models import model_for
from schemas.sources import locate_with_card
from schemas.sources.files import DECODE_ERRORS, brief, probe
from schemas.sources.own_files import FOLDER, OWN_CARD, OWN_WAIVERS
from schemas.sources.rmd17.reference import Reference
from schemas.sources.source import ConfigFiles, Location, Source
from threedcs_common.errors import CannotRun
from threedcs_common.output import new_folder, write_text


@dataclass(frozen=True)
class Repair:
    """The result of `repair`. The sentences in `changed` and `not_mended` are for people, and may change."""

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
    codes: Iterable[str] | None = None,
    rekey: PathLike | None = None,
) -> Repair:
    """Write a mended copy of `source` to `out`. The keyword arguments are the flags of `3dcs-check repair`.

    If this raises `schemas.CannotRun`, nothing was written.
    """
    drop, rekey = (path and os.path.expanduser(path) for path in (drop, rekey))
    chosen = [code.strip().lower() for code in ([codes] if isinstance(codes, str) else codes or ())]
    if chosen and (drop is None or not _is_failures_file(drop)):
        raise CannotRun("--code chooses among the findings of a failures file, so it needs --drop FAILURES")
    target, result = Path(out).expanduser(), Repair()
    if (root := Path(source).expanduser()).is_dir() and target.resolve().is_relative_to(root.resolve()):
        raise CannotRun(f"{target} lies inside the source, which is never written to")
    location, declared = locate_with_card(source, card)
    with tempfile.TemporaryDirectory(prefix="3dcs-check-") as scratch, new_folder(target) as draft:
        opened = _whole_source(location)
        edits = _edits_for(opened, declared, drop, chosen, rekey)
        reference = None if rmd17 is None else reference_for(rmd17, Path(scratch), opened, declared)
        result.not_mended.extend(dict.fromkeys(reference.problems.values()) if reference else ())
        _copy_the_rest(opened, draft, result)
        totals = {
            config: _mend_config(files, draft, edits, reference, result)
            for config, files in opened.configs.items()
        }
        _describe_again(opened, draft, totals, result)
        _carry_own_files(location, draft, result)
    result.not_mended.extend(dict.fromkeys(edits.remarks))
    # Errors with these codes were either mended or are listed in `not_mended` already.
    mended = {*RECOMPUTED, "length-mismatch", *(FLOAT32 if reference else ())}
    for (check, code), count in edits.remaining_errors().items():
        if code not in mended:
            is_left_out = chosen and code not in chosen
            why = "--code does not name it" if is_left_out else "dropping conformers does not mend this"
            result.not_mended.append(f"{check} {code} ({count:,}): {why}")
    return result


def _is_failures_file(path: PathLike) -> bool:
    """Tell a failures file from a list of keys. A pipe is a list of keys, and is left unread."""
    file = Path(path)
    return file.suffix == ".parquet" or (file.is_file() and probe(file, file.name).schema is not None)


def _edits_for(
    source: Source, card: Card, drop: PathLike | None, codes: list[str], rekey: PathLike | None
) -> Edits:
    edits = Edits()
    if drop is None and rekey is None:
        return edits
    indexes = {
        config: read_index(files)[0]
        for config, files in source.configs.items()
        if "offset" in model_for(config, files.shape).types()
    }
    new_keys = {} if rekey is None else expected_keys(FailuresFile(rekey, source, card, indexes), edits)
    if drop is not None and _is_failures_file(drop):
        drop_findings(FailuresFile(drop, source, card, indexes), codes, new_keys, edits)
    elif drop is not None:
        drop_listed_keys(drop, indexes, edits)
    for config, index in indexes.items():
        if wanted := {row: key for (owner, row), key in new_keys.items() if owner == config}:
            rekey_rows(source.configs[config], index, wanted, edits)
    return edits


def _whole_source(location: Location) -> Source:
    """Open the source, and refuse it if any rows are missing, since offsets depend on all earlier rows."""
    configs = list(location.shape.configs)
    source = outline_source(location, configs)
    for config, files in source.configs.items():
        columns = set().union(*map(unusable_columns, files.files))
        problems = [files.shortfall, *(fault.message for fault in files.faults)]
        problems += [f"its column {name!r} is missing or has another type" for name in sorted(columns)]
        if problem := next(filter(None, problems), None):
            raise CannotRun(f"{config} cannot be repaired: {problem}")
    if source.unidentified:
        raise CannotRun(f"{source.unidentified[0].name} is unreadable, so the release cannot be repaired")
    return location.open(configs) if location.is_remote else source


def _copy_the_rest(source: Source, draft: Path, result: Repair) -> None:
    data = {file.name for file in source.files}
    names = [name for name in source.names if not name.startswith(f"{FOLDER}/")]
    for name in {*names, *data}:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
    for name in (name for name in names if name not in data and not Path(name).match("cache-*.arrow")):
        if (source.root / name).is_file():
            shutil.copyfile(source.root / name, draft / name)
        else:
            result.not_mended.append(f"{name} was not copied: it is not on this machine")


def _carry_own_files(location: Location, draft: Path, result: Repair) -> None:
    """Copy the release's card file and waivers. Its manifest and remap are about the old revision alone."""
    for name in (OWN_CARD, OWN_WAIVERS):
        if carried := location.own_file(name):
            write_text(draft / name, carried.text)
    if result.rewritten and (draft / OWN_CARD).exists():
        result.not_mended.append(f"{OWN_CARD} still describes the source; replace it with a new card file")


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (*DECODE_ERRORS, Oversized) as error:
        raise CannotRun(f"{name} cannot be repaired: {brief(error)}") from None


def _mend_config(
    files: ConfigFiles, draft: Path, edits: Edits, reference: Reference | None, result: Repair
) -> ConfigTotals:
    own, progress, written = edits.configs[files.config], MendedSoFar(), []
    with _decoding(files.config):
        further = further_aligned_columns(files, edits.remarks) if own.shortens_rows else []
    mender = Mender(model_for(files.config, files.shape), own, further, reference)
    for file in files.files:
        with _decoding(file.name):
            outcome, progress = mend_file(file, draft / file.name, mender, progress)
        written.append(outcome)
        if file.rows and not outcome.rows:
            result.not_mended.append(f"{file.name} is left without rows, which `datasets` 5.0 cannot load")
        if outcome.is_changed:
            result.rewritten.append(file.name)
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
        {field.name: field.type for field in probe(draft / files.files[0].name, "").schema or ()},
    )


def _describe_again(source: Source, draft: Path, totals: dict[str, ConfigTotals], result: Repair) -> None:
    if source.readme and source.readme.has_yaml:
        try:
            if source.readme.problem:
                raise ValueError(source.readme.problem)
            of_parquet = {config: one for config, one in totals.items() if source.configs[config].is_parquet}
            if update_readme(draft / "README.md", source.readme.declared, of_parquet):
                result.rewritten.append("README.md")
                result.changed.append("README.md: dataset_info brought up to date; its prose is as it was")
        except (ValueError, yaml.YAMLError) as error:
            result.not_mended.append(f"README.md was copied as it is: {brief(error)}")
    for config, files in source.configs.items():
        for name, update in (("dataset_info.json", update_saved_info), ("state.json", update_saved_state)):
            path = Path(files.files[0].name).with_name(name)
            if totals[config].is_changed and not files.is_parquet and (draft / path).is_file():
                with _decoding(path.as_posix()):
                    update(draft / path, totals[config])
                result.rewritten.append(path.as_posix())
