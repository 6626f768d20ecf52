"""`files.readable` and `files.complete`: every file is there, can be read, and is of a known config."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.engine.review import FindingKey
from schemas.card_shape import flaw_in_config_name
from schemas.kinds import release_kinds
from schemas.loading.parts import Lost
from schemas.loading.rows import Place, place_in
from schemas.sources.files import DataFile
from schemas.sources.source import Source

READABLE = Check(
    "files.readable",
    unit="files",
    claim="Every file decodes, to its last row.",
    errors={
        "empty": "A download or copy never started.",
        "truncated": "A download or copy stopped early.",
        "lfs-pointer": "The repository was cloned without Git LFS.",
        "html": "A server's error or login page was saved under the file's name.",
        "unknown-format": "Another kind of file has this name, or its first bytes are damaged.",
        "damaged": "Bytes changed on disk or in transit.",
        "inaccessible": "A link is broken, or a permission is missing.",
        "oversized": "Some rows are far larger than any molecule needs.",
    },
    warnings={"unread-format": "`conformers` reads only SD files, molfiles and tables. Convert it to SDF."},
)


@READABLE.on_release
def check_files_open(context: Context, out: Recorder) -> None:
    for file in (*context.source.files, *context.source.unidentified):
        out.count_examined(1)
        if file.damage:
            # The records of an SD file can be read up to the damage.
            out.report(
                *file.damage,
                place_in(file, file.rows) if file.rows else Place(file.config or None, file.name),
            )
    for name in context.source.unread:
        message = "it holds molecules in a format that is not read"
        out.report_unexamined("unread-format", message, Place(None, name), f"{name} was not read")


def report_damaged_rows(lost: Lost, out: Recorder) -> None:
    out.report(*lost.damage, place_in(lost.span.file, lost.span.start))


READABLE.damage_step = report_damaged_rows


COMPLETE = Check(
    "files.complete",
    unit="files",
    claim="Each config's numbered files are all there, once, and `train` is its only split.",
    errors={
        "missing-file": "A download or upload is unfinished.",
        "double-file": "Two uploads left a file with the same number.",
        "leftover-file": "An upload with another number of files did not remove the old ones.",
        "other-split": "The data was split, or a stray file was uploaded.",
    },
    warnings={
        "not-read": "A second copy of a config lies deeper in the source, or a folder cannot be listed.",
        "unknown-file": "A config was added, or a stray table lies in the source. Nothing examined it.",
    },
)


@COMPLETE.on_release
def check_series_are_complete(context: Context, out: Recorder) -> None:
    for config, files in context.source.configs.items():
        if files.is_excerpt:
            out.count_unexamined(1, f"{files.shortfall}")
            continue
        out.count_examined(len(files.files))
        for fault in files.faults:
            out.report(fault.code, fault.message, Place(config, fault.file))
    for folder in context.source.passed_over:
        message = "this folder was not read, and the verdict does not cover it"
        out.report_unexamined("not-read", message, Place(None, folder), f"the folder {folder} was not read")
    # An audit of some configs makes no claim on the rest of the source; a gate does.
    for file in context.source.unknown if context.gating or context.covers_all_configs else ():
        key, owner = file.config or file.name, f"the config {file.config}" if file.config else "no config"
        message = f"{file.name} belongs to {owner}, and no check knows its rules"
        message += f"; {advice_to_declare(file, context.source)}"
        place = Place(None, file.name, key=key)
        out.report("unknown-file", message, place)
        out.count_unexamined(1, f"{key} was not examined", FindingKey(COMPLETE.id, "unknown-file", place))


def undeclared_configs(source: Source) -> dict[str, list[DataFile]]:
    """Group the unknown files by the name that their config has in the README, or else by their folder.

    A stray file at the top of the source makes a group of its own.
    """
    groups = defaultdict(list)
    for file in source.unknown:
        groups[config_name_of(file)].append(file)
    return dict(groups)


def config_name_of(file: DataFile) -> str:
    folders = [name for name in PurePosixPath(file.name).parent.parts if name not in ("data", "train")]
    return file.config or "_".join(folders) or file.name


def kind_with_columns(columns: Iterable[str]) -> str | None:
    """Return the kind whose columns are all among these. If several are, return the one that has most."""
    present = set(columns)
    models = {name: set(kind.model.types()) for name, kind in release_kinds().items()}
    fitting = [name for name, own in models.items() if own <= present]
    return max(fitting, key=lambda name: len(models[name]), default=None)


def advice_to_declare(file: DataFile, source: Source) -> str:
    """Say how the file's config could be checked. Its columns come from the README if it was not fetched."""
    name = config_name_of(file)
    info = source.readme.infos.get(name) if source.readme else None
    columns = file.schema.names if file.schema else info and info.features
    kind = kind_with_columns(columns) if columns else "KIND"
    if kind is None or flaw_in_config_name(name, ()):
        return "waive this finding to accept it unexamined"
    return f'to check it, add two lines to the card file: [{name}] and like = "{kind}"'
