"""Keep a run's outputs from replacing its inputs, or anybody's data."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from checks.options import FLAGS, Options, PathLike
from schemas.sources.files import DataFile, probe
from schemas.sources.layout import is_data_file
from schemas.sources.local.folder import files_under
from schemas.sources.naming import kind_by_columns
from schemas.sources.own_files import OWN_CARD, OWN_WAIVERS
from schemas.sources.served import SIDE_FILES
from schemas.sources.source import Source
from threedcs_common.errors import CannotRun
from threedcs_common.output import refuse_unwritable
from threedcs_common.user_code import source_name

DESCRIPTIONS = ("README.md", "dataset_info.json", "dataset_dict.json", "state.json", *SIDE_FILES)
"""The files beside a release's data that `datasets` reads."""
FAILURES_COLUMNS = {"check", "code", "message"}


def refuse_bad_outputs(options: Options) -> None:
    """Refuse an output that cannot be written now, rather than after the run."""
    seen: dict[str, str] = {}
    for name, path in options.outputs.items():
        refuse_unwritable(path)
        if (other := seen.setdefault(os.path.realpath(path), name)) != name and not path.is_char_device():
            raise CannotRun(f"{FLAGS[other].name} and {FLAGS[name].name} both name {path}")


def refuse_to_overwrite(options: Options, source: Source, mirrors: Iterable[PathLike] = ()) -> None:
    """Raise `CannotRun` if an output names a file that the run reads, or that holds a dataset's values."""
    existing = [output for output in options.outputs.values() if output.is_file()]
    if not existing:
        return
    inputs = set(map(os.path.realpath, _inputs(options, source, mirrors)))
    for output in existing:
        if os.path.realpath(output) in inputs:
            raise CannotRun(f"{output} is an input of this run, and will not be overwritten")
        if output.name == "README.md" and output.read_bytes().startswith(b"---"):
            raise CannotRun(f"{output} is a dataset's card, and will not be overwritten")
        if output.suffix == ".npz" or kind_by_columns(_columns(probe(output, output.name))):
            raise CannotRun(f"{output} holds a dataset's rows or arrays, and will not be overwritten")


def without_own_outputs(source: Source, options: Options) -> Source:
    """Stop counting the failures file that this run is about to replace as unexamined data of the source."""
    outputs = {os.path.realpath(output) for output in options.outputs.values()}
    return replace(
        source, unknown=tuple(file for file in source.unknown if os.path.realpath(file.path) not in outputs)
    )


def _inputs(options: Options, source: Source, mirrors: Iterable[PathLike]) -> Iterator[PathLike]:
    yield from (file.path for file in (*source.files, *source.unidentified))
    yield from (source.root / name for name in ("README.md", OWN_CARD, OWN_WAIVERS))
    yield from _files_of_release(source.root, source.names)
    other_releases = list(filter(None, [options.baseline, *mirrors]))
    for folder in (Path(os.path.expanduser(release)) for release in other_releases):
        if folder.is_dir():
            yield from (
                folder / OWN_CARD,
                folder / OWN_WAIVERS,
                *_files_of_release(folder, files_under(folder)[0]),
            )
    named = [options.card, *options.waivers, options.rmd17, *other_releases]
    yield from map(os.path.expanduser, filter(None, [*named, *map(source_name, options.checks)]))


def _files_of_release(root: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a release's data files and descriptions, but no output that an earlier run left among them."""
    for name in names:
        path = root / name
        if path.name in DESCRIPTIONS or (is_data_file(name) and path.is_file() and not _is_our_output(path)):
            yield path


def _is_our_output(path: Path) -> bool:
    file = probe(path, path.name)
    return file.is_remap or _columns(file) >= FAILURES_COLUMNS


def _columns(file: DataFile) -> set[str]:
    return set(file.schema.names if file.schema else ())
