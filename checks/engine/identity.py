"""The digests that identify a source: the SHA-256 of its files, and the content digest of its configs.

This is the one place that decides when files and rows are hashed. Nothing is hashed twice.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from checks.engine.extracts import Extracts
from schemas.card import Card, names_within_config
from schemas.loading.content import Undecodable, config_digest
from schemas.sources.files import DataFile, hash_file, sha256_of
from schemas.sources.served import as_served
from schemas.sources.source import Source
from schemas.sources.supply import arriving
from threedcs_common.errors import CannotRun
from threedcs_common.parallel import Executor, worker_count

BYTES_AT_A_TIME = 1 << 18


class Identity:
    def __init__(self, source: Source, executor: Executor) -> None:
        self.source, self.executor = source, executor
        self.served = as_served(source).configs
        """Each config's files in the order in which `load_dataset` serves them, which digests follow."""
        self.known_sha256: dict[str, str] = {}
        """The digests of the files that have been hashed, by name."""
        self.known_content: dict[str, str] = {}
        """The content digests that have been computed, by config."""
        self.extracts = Extracts(source, executor)

    def sha256(self, files: Sequence[DataFile], copy_of: "Identity | None" = None) -> list[str | None]:
        """Return the SHA-256 of each file, or None for one that cannot be opened.

        For a file that is not on this machine, that is the digest which the Hub lists. A file that has the
        size of one that `copy_of` has hashed is first compared with it, which is quicker.
        """
        lookalikes = {file.size: file for file in copy_of.source.files} if copy_of else {}

        def digest_of(file: DataFile) -> str | None:
            is_unfetched = file.remote or (self.source.repo and file in self.source.unknown)
            if is_unfetched and (listed := file.listed("sha256")):
                return listed
            other = lookalikes.get(file.size)
            if copy_of and other and _have_same_bytes(file.path, other.path):
                return copy_of.sha256([other])[0]
            return sha256_of(file.path)

        pending = [file for file in files if file.name not in self.known_sha256]
        # Threads are enough, because hashing releases Python's lock.
        with ThreadPoolExecutor(worker_count(self.executor.jobs)) as pool:
            for done, digest in enumerate(pool.map(digest_of, pending)):
                self.known_sha256 |= {pending[done].name: digest} if digest else {}
                self.executor.progress("hashing", done + 1, len(pending))
        return [self.known_sha256.get(file.name) for file in files]

    def digest(self, file: DataFile, algorithm: str) -> str | None:
        """Return a file's SHA-256, or the Git id by which the Hub lists a small file."""
        if algorithm == "sha256":
            return self.sha256([file])[0]
        if file.remote and (listed := file.listed(algorithm)):
            return listed
        (digest,) = (hash_file(here.path, algorithm) for here in arriving([file]))
        return digest

    def refuse_damaged_downloads(self) -> None:
        """Raise `CannotRun` unless each file has its listed digest, before others are compared with these."""
        for file, found in zip(self.source.files, self.sha256(self.source.files), strict=True):
            for digest in (one for one in file.digests if one.algorithm == "sha256" and one.value != found):
                cause = digest.mismatch(found, file.path) if found else "it cannot be opened"
                raise CannotRun(f"{file.name} of {self.source.label} is damaged: {cause}")

    def has_pinned_bytes(self, config: str, card: Card) -> bool:
        """Say whether the config's files are exactly those that the card file pins, in its order."""
        files, pinned = self.served[config], card.sha256.get(config, {})
        # Older versions gave the files of one name in several folders a single digest, so the rows count too.
        has_pinned_rows = card.figures.get(config, {}).get("rows", files.rows) == files.rows
        if not (pinned and has_pinned_rows) or names_within_config(file.name for file in files.files) != [
            *pinned
        ]:
            return False
        # A copy that was written again differs in its first file, so the rest is hashed only if that agrees.
        digests = list(pinned.values())
        return self.sha256(files.files[:1]) == digests[:1] and self.sha256(files.files) == digests

    def content(self, config: str) -> str:
        """Return the config's content digest, or raise `Undecodable` if rows are missing or unreadable."""
        if shortfall := self.served[config].shortfall:
            raise Undecodable(shortfall)
        if config not in self.known_content:
            self.known_content[config] = config_digest(self.source, config, self.extracts.digests)
        return self.known_content[config]


def _have_same_bytes(first: Path, second: Path) -> bool:
    """Compare two files. `filecmp` reads such small pieces that it is no quicker than hashing."""
    with suppress(OSError):
        if first.is_file() and second.is_file():
            if first.samefile(second):  # The revisions in a Hub cache link to the same blobs.
                return True
            with first.open("rb") as one, second.open("rb") as other:
                while (piece := one.read(BYTES_AT_A_TIME)) == other.read(BYTES_AT_A_TIME):
                    if not piece:
                        return True
    return False
