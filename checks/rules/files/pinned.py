"""`files.checksum` and `files.content`: the bytes and the rows are those that the card file pins."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal, NamedTuple

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.gathered import Gathered
from checks.engine.identity import Identity
from checks.engine.recorder import Recorder
from schemas.card import Card, names_within_config
from schemas.loading.content import Undecodable
from schemas.loading.rows import Place
from schemas.sources.files import DataFile, Digest

CHECKSUM = Check(
    "files.checksum",
    unit="files",
    claim="Each file hashes to the digest that the Hub, its name in a cache or the card file gives.",
    errors={
        "mismatch": "Bytes changed on disk or in transit, or the file is from another revision.",
        "unlisted": "The file is not one of the revision that the card file describes, or was written again.",
    },
    needs=lambda context, _: Needs(sha256=context.source.configs),
    judged_at_end=True,
)
CARD_FILE = "the card file"
NO_DIGEST = "neither the source nor the card file gives a digest"


class Likeness(NamedTuple):
    """How a copy of one config compares with a pinned revision."""

    outcome: Literal["same bytes", "same rows", "other rows", "cannot tell"]
    detail: str = ""

    @property
    def is_match(self) -> bool:
        return self.outcome in ("same bytes", "same rows")


OTHER_VALUES = Likeness("other rows", "its values or their order differ")


def compare_files(identity: Identity, card: Card, config: str) -> Likeness:
    """Compare a config's files with the card's. Their rows are hashed only if their bytes do not decide."""
    if identity.has_pinned_bytes(config, card):
        return Likeness("same bytes")
    return compare_rows(partial(identity.content, config), card, config)


def compare_rows(content: Callable[[], str], card: Card, config: str) -> Likeness:
    """Compare some rows with the card's. `content` computes their content digest."""
    if config not in card.content:
        only_bytes = "only the bytes of other files are pinned, and no content digest"
        return Likeness(
            "cannot tell", only_bytes if config in card.sha256 else f"no digest is given for {config}"
        )
    try:
        is_same = content() == card.content[config]
    except Undecodable as error:
        return Likeness("cannot tell", str(error))
    return Likeness("same rows") if is_same else OTHER_VALUES


def _count_absent(pinned: Collection[str], context: Context, out: Recorder) -> None:
    """Count the pinned configs that the run calls for and the source lacks as unexamined."""
    for config in (one for one in context.configs if one in pinned and one not in context.source.configs):
        out.count_unexamined(config in context.called_for, f"the source has no {config}")


@CHECKSUM.at_end
def check_bytes_match_their_digests(gathered: Gathered, out: Recorder) -> None:
    identity, card = gathered.identity, gathered.context.card
    identity.sha256(identity.source.files)
    _count_absent(card.sha256, gathered.context, out)
    for config, files in identity.source.configs.items():
        names = names_within_config(file.name for file in files.files)
        absent = [name for name in card.sha256.get(config, {}) if name not in names]
        if absent and not _has_pinned_rows(identity, card, config):
            for name in absent:
                out.count_unexamined(1, f"the card file has a digest for {name}, which {config} lacks")
            without_digest = lacking(NO_DIGEST)
        elif absent:
            without_digest = skipped("the card file pins files of another format, whose rows are the same")
        else:
            without_digest = skipped(NO_DIGEST)
        for file, name in zip(files.files, names, strict=True):
            if not _check_file(identity, card, file, name, out):
                out.skip(without_digest)


def _has_pinned_rows(identity: Identity, card: Card, config: str) -> bool:
    return compare_rows(partial(identity.content, config), card, config).is_match


def _check_file(identity: Identity, card: Card, file: DataFile, name: str, out: Recorder) -> bool:
    """Compare a file with every digest that is given for it, and say whether anything was given."""
    place = Place(file.config, file.name)
    listed = card.sha256.get(file.config, {})
    digests = [*file.digests, *([Digest("sha256", listed[name], CARD_FILE)] if name in listed else [])]
    # A card's digests of parquet files say nothing about an Arrow copy, nor the other way round.
    is_unlisted = not digests and any(other.endswith(file.path.suffix) for other in listed)
    if not digests and not is_unlisted:
        return False
    if file.name not in identity.known_sha256:
        out.count_unexamined(1, f"{file.name} cannot be opened")
        return True

    def report(code: str, message: str) -> None:
        same_rows = "; the rows are the same, and only the encoding differs"
        out.report(
            code, message + same_rows if _has_pinned_rows(identity, card, file.config) else message, place
        )

    out.count_examined(1)
    if is_unlisted:
        report("unlisted", f"the card file has digests for {file.config}, but none for {name}")
    for digest in digests:
        if (found := identity.digest(file, digest.algorithm)) != digest.value:
            report("mismatch", digest.mismatch(f"{found}", file.path if digest in file.digests else None))
            break
    return True


def _without_content(context: Context, _: str) -> WhyNotRun | None:
    if any(config in context.card.content for config in context.configs):
        return None
    has_file_digests = context.card.sha256 or any(file.digests for file in context.source.files)
    return skipped("the card file gives no content digest" if has_file_digests else NO_DIGEST)


def _surely_hashed(context: Context, _: str = "") -> Needs:
    """Ask for the content digest of each config whose files cannot be the pinned ones, by their names."""
    card, configs = context.card, context.source.configs
    names = {config: names_within_config(file.name for file in configs[config].files) for config in configs}
    pinned = (config for config in configs if config in card.content)
    return Needs(content=[config for config in pinned if {*names[config]} != {*card.sha256.get(config, ())}])


CONTENT = Check(
    "files.content",
    unit="configs",
    claim="Each config has the rows, in the order, that the card file's content digest names.",
    errors={"rows-differ": "The copy is of another revision, or was filtered, reordered or edited."},
    unless=_without_content,
    needs=_surely_hashed,
    judged_at_end=True,
)


@CONTENT.at_end
def check_rows_match_their_digest(gathered: Gathered, out: Recorder) -> None:
    identity, card = gathered.identity, gathered.context.card
    _count_absent(card.content, gathered.context, out)
    for config in identity.source.configs:
        if config not in card.content:
            out.skip(skipped(f"the card file gives no content digest for {config}"))
            continue
        # Rows that this run hashes anyway are compared, in case the card's digests contradict each other.
        if config in identity.known_content:
            outcome, detail = compare_rows(partial(identity.content, config), card, config)
        else:
            outcome, detail = compare_files(identity, card, config)
        out.count_unexamined(outcome == "cannot tell", detail)
        out.count_examined(outcome != "cannot tell")
        if outcome == "same bytes":
            out.note(f"The rows of {config} were not hashed, because its files have the pinned bytes.")
        elif outcome == "other rows":
            found = identity.content(config)
            message = (
                f"its rows or their order differ: the content digest is {found}, not {card.content[config]}"
            )
            out.report("rows-differ", message, Place(config, key=config), extent=found)
