"""Hash the files of a revision, in parallel."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from checks.engine.executor import Executor
from checks.engine.plan import SECONDS_PER_HASHED_BYTE
from schemas.sources.files import DataFile, sha256_of
from schemas.sources.source import Source

BYTES_AT_A_TIME = 1 << 18


class HashedFile(NamedTuple):
    path: Path
    sha256: str


def by_size(files: Iterable[DataFile], digests: Mapping[str, str]) -> dict[int, HashedFile]:
    """Index hashed files by their size, which is the cheapest hint that another file may be a copy."""
    return {file.size: HashedFile(file.path, digests[file.name]) for file in files if file.name in digests}


def digests_of(
    source: Source,
    executor: Executor,
    known: Mapping[str, str],
    lookalikes: Mapping[int, HashedFile] | None = None,
) -> dict[str, str]:
    """Return the SHA-256 of every file that can be opened, hashing those that are not `known` yet.

    A file of the same size as one of the `lookalikes` is first compared with it, which is quicker than
    hashing. An unknown file on the Hub is not fetched, so its digest is taken from the Hub's listing.
    """
    listed = {
        file.name: digest.value
        for file in source.unknown
        for digest in file.digests
        if digest.algorithm == "sha256" and source.repo
    }
    digests = listed | dict(known)
    files = [file for file in (*source.files, *source.unknown) if file.name not in digests]
    found: list[str | None] = []
    if files:
        work = [(file.path, (lookalikes or {}).get(file.size)) for file in files]
        costs = [file.size * SECONDS_PER_HASHED_BYTE for file in files]
        executor.run("hashing", _sha256, work, costs, found.append)
    return digests | {file.name: digest for file, digest in zip(files, found, strict=True) if digest}


def _sha256(work: tuple[Path, HashedFile | None]) -> str | None:
    path, lookalike = work
    return lookalike.sha256 if lookalike and _have_same_bytes(path, lookalike.path) else sha256_of(path)


def _have_same_bytes(first: Path, second: Path) -> bool:
    """Compare two files. `filecmp` reads such small pieces that it is no quicker than hashing."""
    with suppress(OSError):
        if first.is_file():
            with first.open("rb") as one, second.open("rb") as other:
                while (piece := one.read(BYTES_AT_A_TIME)) == other.read(BYTES_AT_A_TIME):
                    if not piece:
                        return True
    return False
