"""Learn the columns and row groups of a file on the Hub, without fetching the file where that is possible."""

from dataclasses import replace
from pathlib import Path

from schemas.sources.files import DataFile, Digest, hash_or_refuse, probe, probe_ends
from schemas.sources.hub.repo import PinnedRepo
from threedcs_common.file_heads import HEAD_BYTES

TAIL_BYTES = 1 << 16
MAX_FOOTER_BYTES = 64 << 20
FOOTER_END_BYTES = 8
"""A parquet file ends with the length of its footer in four bytes, and four more that name the format."""


def outline(repo: PinnedRepo, name: str) -> DataFile:
    """Return what `probe` says of a file. Unless the cache has it, that takes two or three ranged requests.

    An Arrow file has no such footer, and a damaged file must be seen whole, so these are downloaded. So is a
    small file that the Hub lists by its Git id, because we know every file by its SHA-256.
    """
    path = repo.root / name
    if path.is_file() or repo.tree is None:
        return probe(path, name)
    listed = repo.tree[name]
    if not repo.missing([name]) or listed.digest.algorithm != "sha256" or listed.size < HEAD_BYTES:
        return _from_whole_file(repo, name, path)
    return _from_ends(repo, DataFile(name, path, listed.size, remote=repo)) or _from_whole_file(
        repo, name, path
    )


def _from_ends(repo: PinnedRepo, file: DataFile) -> DataFile | None:
    tail = repo.read_range(file.name, max(file.size - TAIL_BYTES, 0), file.size)
    head = tail[:HEAD_BYTES] if file.size <= TAIL_BYTES else repo.read_range(file.name, 0, HEAD_BYTES)
    footer_bytes = int.from_bytes(tail[-FOOTER_END_BYTES:][:4], "little") + FOOTER_END_BYTES
    if len(tail) < footer_bytes <= min(file.size, MAX_FOOTER_BYTES):
        tail = repo.read_range(file.name, file.size - footer_bytes, file.size)
    return probe_ends(file, head, tail)


def _from_whole_file(repo: PinnedRepo, name: str, path: Path) -> DataFile:
    with repo.borrowed(name) as here:
        file = replace(probe(here, name), path=path)
        if here == path:
            return file
        is_listed = repo.tree is not None and repo.tree[name].digest.algorithm == "sha256"
        digests = () if is_listed else (Digest("sha256", hash_or_refuse(here), "the Hub"),)
        return replace(file, remote=repo, digests=digests)
