"""Open any files of conformers as a source with the single config `conformers`."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from schemas.loading.sd_reader import MAGIC_NUMBERS, open_sd_file
from schemas.loading.table_reader import columns_of_molblocks, open_table
from schemas.models.conformers import Conformers, Names
from schemas.sources.files import DataFile, probe
from schemas.sources.layout import DATA_SUFFIXES, is_data_file
from schemas.sources.local.folder import files_under
from schemas.sources.series import natural_order, number_rows
from schemas.sources.source import ConfigFiles, Source
from threedcs_common.errors import CannotRun, listed

CONFIG = Conformers.traits().name
SD_SUFFIXES = tuple(plain + packed for plain in (".sdf", ".sd", ".mol") for packed in ("", *MAGIC_NUMBERS))
SUFFIXES_IN_WORDS = ".sdf, .mol, .parquet or .arrow (the first two may add .gz, .bz2 or .xz)"
HOLDS_MOLECULES = re.compile(
    r"\.(sdf?|mol2?|mdl|(ext)?xyz|pdb(qt)?|pqr|ent|(mm|b)?cif|mae(gz)?|cml|gro|oeb|oez|sdfgz)"
    r"(\.(gz|bz2|xz|zst|lz4|lzma|zip|7z|z|tar(\.\w+)?))?\Z",
    re.IGNORECASE,
)
"""The names of files that hold conformers, whether we read their format or not."""
COLUMNS_OF_OUTPUTS = ({"row", "verdict", "codes"}, {"check", "code", "message"})
"""The columns by which the `--table` and the `--failures` of an earlier run are recognised."""


def is_sd_file(name: str) -> bool:
    return name.lower().endswith(SD_SUFFIXES)


def _is_read(name: str) -> bool:
    return is_sd_file(name) or name.lower().endswith(DATA_SUFFIXES)


class ConformerFiles(NamedTuple):
    source: Source
    stamps: dict[str, object]
    """The size and the times of each file before it was first read, by its name."""

    def refuse_if_changed(self, files: Iterable[DataFile]) -> None:
        """Raise `CannotRun` unless what has been read from these files so far is all of one version."""
        for file in files:
            if _stamp(file.path) != self.stamps[file.name]:
                raise CannotRun(
                    f"{file.name} changed while it was being checked; run again when it is complete"
                )


def _stamp(path: Path) -> object:
    """Return a value that differs after any write. A program can restore the mtime, but not the ctime."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def open_conformer_files(
    specs: Iterable[str | os.PathLike[str]], names: Names, scratch: Path
) -> ConformerFiles:
    """Open these files and folders. The source is valid while `scratch` exists."""
    labels = [os.fspath(spec) for spec in specs]
    if not labels:
        raise CannotRun("name at least one file of conformers")
    by_real_path = {
        os.path.realpath(_path(name)): name for label in labels for name in _files_named_by(label)
    }
    files, stamps = {}, {}
    for number, name in enumerate(filter(_is_read, by_real_path.values())):
        path = _path(name)
        stamps[name] = _stamp(path)
        try:
            if is_sd_file(name):
                file = open_sd_file(path, name, names, scratch / f"{number}.chunks")
            else:
                file = open_table(path, name, names)
        except OSError as error:
            raise CannotRun(f"cannot read {name}: {error.strerror or error}") from None
        files[number] = replace(file, schema=Conformers.arrow_schema())
    configs = {CONFIG: ConfigFiles(CONFIG, number_rows(CONFIG, files))}
    unread = tuple(name for name in by_real_path.values() if not _is_read(name))
    return ConformerFiles(Source(listed(labels, 3), Path.cwd(), configs, unread=unread), stamps)


def _path(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def _files_named_by(label: str) -> list[str]:
    path = _path(label)
    if not label or not path.exists():
        raise CannotRun(f"there is no file or folder {label!r}")
    if not path.is_dir():
        if not path.is_file() or not _is_read(label):
            raise CannotRun(f"{label} is not a file whose name ends in {SUFFIXES_IN_WORDS}")
        return [label]
    names, unlisted = files_under(path)
    if unlisted:
        raise CannotRun(f"cannot list {os.path.join(label, unlisted[0])}")
    visible = (
        name for name in names if not Path(name).name.startswith(".") and not _is_earlier_output(path / name)
    )
    found = sorted(
        (name for name in visible if HOLDS_MOLECULES.search(name) or is_data_file(name.lower())),
        key=natural_order,
    )
    if not any(map(_is_read, found)):
        raise CannotRun(f"{label} holds no file whose name ends in {SUFFIXES_IN_WORDS}")
    return [os.path.normpath(os.path.join(label, name)) for name in found]


def _is_earlier_output(path: Path) -> bool:
    """Say whether a file is a table of our own verdicts or findings, to which nobody has added MolBlocks."""
    if not is_data_file(path.name.lower()):
        return False
    file = probe(path, path.name)
    columns = set(file.schema.names if file.schema else ())
    return any(ours <= columns for ours in COLUMNS_OF_OUTPUTS) and not columns_of_molblocks(file)


def holds_other_conformers(source: Source) -> bool:
    """Say whether a source in which no config was found has SD files, or a table of MolBlocks."""
    return any(map(is_sd_file, source.names)) or any(map(columns_of_molblocks, source.unknown))
