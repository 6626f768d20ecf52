"""`files.readable`, `files.complete` and `files.checksum`: every file is there, and sound."""

from pathlib import PurePosixPath

from checks.engine.check import Check
from checks.engine.claim import lacking, skipped
from checks.engine.context import Context, WaiverScope
from checks.engine.inputs import HashedFile
from checks.engine.recorder import Recorder
from checks.files.undeclared import advice_to_declare
from schemas.loading.parts import Lost
from schemas.loading.rows import Place, place_in
from schemas.sources.files import Digest, hash_file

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


@READABLE.on_damage
def report_damaged_rows(lost: Lost, out: Recorder) -> None:
    out.report(*lost.damage, place_in(lost.span.file, lost.span.start))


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
        out.report(
            "not-read", "this folder was not read, and the verdict does not cover it", Place(None, folder)
        )
    # An audit of some configs makes no claim on the rest of the source; a gate does.
    for file in context.source.unknown if context.gating or context.covers_all_configs else ():
        key, owner = file.config or file.name, f"the config {file.config}" if file.config else "no config"
        message = f"{file.name} belongs to {owner}, and no check knows its rules"
        message += f"; {advice_to_declare(file, context.source)}"
        out.report("unknown-file", message, Place(None, file.name, key=key))
        out.count_unexamined(
            1, f"{key} was not examined", WaiverScope(COMPLETE.id, "unknown-file", key, file.name)
        )


CHECKSUM = Check(
    "files.checksum",
    unit="files",
    claim="Each file hashes to the digest that the Hub, its name in a cache or the card file gives.",
    errors={
        "mismatch": "Bytes changed on disk or in transit, or the file is from another revision.",
        "unlisted": "The file is not one of the revision that the card file describes.",
    },
)


@CHECKSUM.on_file
def check_bytes_match_their_digest(hashed: HashedFile, out: Recorder) -> None:
    file, listed = hashed.file, hashed.context.card.sha256.get(hashed.file.config, {})
    name, place = PurePosixPath(file.name).name, Place(file.config, file.name)
    digests = [*file.digests, *([Digest("sha256", listed[name], "the card file")] if name in listed else [])]
    # A card's digests of parquet files say nothing about an Arrow copy, nor the other way round.
    unlisted = not digests and any(other.endswith(file.path.suffix) for other in listed)
    without_file = _digests_without_a_file(hashed.context)
    if file.name == hashed.context.source.configs[file.config].files[0].name:  # Once for each config.
        for other in without_file.get(file.config, ()):
            out.count_unexamined(1, f"the card file has a digest for {other}, which {file.config} lacks")
    if not digests and not unlisted:
        why = "neither the source nor the card file gives a digest"
        out.why_not_run = lacking(why) if without_file else skipped(why)
    elif hashed.sha256 is None:
        out.count_unexamined(1, f"{file.name} cannot be opened")
    else:
        out.count_examined(1)
        if unlisted:
            out.report("unlisted", f"the card file has digests for {file.config}, but none for {name}", place)
        for digest in digests:
            found = hashed.sha256 if digest.algorithm == "sha256" else hash_file(file.path, digest.algorithm)
            if found != digest.value:
                download = file.path if digest in file.digests else None
                out.report("mismatch", digest.mismatch(found, download), place)
                break


def _digests_without_a_file(context: Context) -> dict[str, list[str]]:
    """By config, the names that the card file pins and the source does not have."""
    without_file = {}
    for config, files in context.source.configs.items():
        present = {PurePosixPath(file.name).name for file in files.files}
        if absent := [name for name in context.card.sha256.get(config, ()) if name not in present]:
            without_file[config] = absent
    return without_file
