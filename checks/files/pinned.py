"""`files.checksum` and `files.content`: the bytes and the rows are those that the card file pins."""

from pathlib import PurePosixPath

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.recorder import Recorder
from schemas.loading.rows import Place
from schemas.sources.files import DataFile, Digest, hash_file

CHECKSUM = Check(
    "files.checksum",
    unit="files",
    claim="Each file hashes to the digest that the Hub, its name in a cache or the card file gives.",
    errors={
        "mismatch": "Bytes changed on disk or in transit, or the file is from another revision.",
        "unlisted": "The file is not one of the revision that the card file describes, or was written again.",
    },
)
CARD_FILE = "the card file"
NO_DIGEST = "neither the source nor the card file gives a digest"


@CHECKSUM.on_identity
def check_bytes_match_their_digests(identity: Identity, out: Recorder) -> None:
    for config, files in identity.context.source.configs.items():
        listed = identity.context.card.sha256.get(config, {})
        present = {PurePosixPath(file.name).name for file in files.files}
        absent = [name for name in listed if name not in present]
        if absent and not identity.has_the_cards_rows(config):
            for name in absent:
                out.count_unexamined(1, f"the card file has a digest for {name}, which {config} lacks")
            without_digest = lacking(NO_DIGEST)
        elif absent:
            without_digest = skipped("the card file pins files of another format, whose rows are the same")
        else:
            without_digest = skipped(NO_DIGEST)
        for file in files.files:
            if not _check_file(identity, file, out) and not (out.why_not_run and out.why_not_run.lacks_input):
                out.why_not_run = without_digest


def _check_file(identity: Identity, file: DataFile, out: Recorder) -> bool:
    """Compare a file with every digest that is given for it, and say whether anything was given."""
    listed = identity.context.card.sha256.get(file.config, {})
    name, place = PurePosixPath(file.name).name, Place(file.config, file.name)
    digests = [*file.digests, *([Digest("sha256", listed[name], CARD_FILE)] if name in listed else [])]
    # A card's digests of parquet files say nothing about an Arrow copy, nor the other way round.
    is_unlisted = not digests and any(other.endswith(file.path.suffix) for other in listed)
    if not digests and not is_unlisted:
        return False
    if file.name not in identity.sha256:
        out.count_unexamined(1, f"{file.name} cannot be opened")
        return True

    def report(code: str, message: str) -> None:
        same_rows = "; the rows are the same, and only the encoding differs"
        out.report(code, message + same_rows if identity.has_the_cards_rows(file.config) else message, place)

    out.count_examined(1)
    if is_unlisted:
        report("unlisted", f"the card file has digests for {file.config}, but none for {name}")
    for digest in digests:
        is_sha256 = digest.algorithm == "sha256"
        found = identity.sha256[file.name] if is_sha256 else hash_file(file.path, digest.algorithm)
        if found != digest.value:
            report("mismatch", digest.mismatch(found, file.path if digest in file.digests else None))
            break
    return True


def _without_content(context: Context, _: str) -> WhyNotRun | None:
    if any(config in context.card.content for config in context.source.configs):
        return None
    has_file_digests = context.card.sha256 or any(file.digests for file in context.source.files)
    return skipped("the card file gives no content digest" if has_file_digests else NO_DIGEST)


CONTENT = Check(
    "files.content",
    unit="configs",
    claim="Each config has the rows, in the order, that the card file's content digest names.",
    errors={"rows-differ": "The copy is of another revision, or was filtered, reordered or edited."},
    unless=_without_content,
)


@CONTENT.on_identity
def check_rows_match_their_digest(identity: Identity, out: Recorder) -> None:
    for config, files in identity.context.source.configs.items():
        pinned = identity.context.card.content.get(config)
        if pinned is None:
            out.why_not_run = skipped(f"the card file gives no content digest for {config}")
        elif config not in identity.contents and identity.has_the_cards_bytes(config):
            out.count_examined(1)
            out.notes.append(
                f"The rows of {config} were not hashed, because its files have the pinned bytes."
            )
        elif (found := identity.content(config)) is None:
            out.count_unexamined(1, files.shortfall or f"some rows of {config} cannot be decoded")
        else:
            out.count_examined(1)
            if found != pinned:
                message = f"its rows or their order differ: the content digest is {found}, not {pinned}"
                out.report("rows-differ", message, Place(config, key=config), extent=found)
