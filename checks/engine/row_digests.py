"""Look up the digest of the row, or of the file, that a finding is about."""

from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import accumulate

from schemas.loading.parts import Lost, read_span
from schemas.loading.rows import Place, Rows, Span
from schemas.sources.files import DataFile, sha256_of
from schemas.sources.source import Source

FEWEST_ROWS_READ = 256
"""Tiny row groups are read several at a time, because opening a file costs more than decoding one."""


class RowDigests:
    """Most findings are in the batch that is being checked. The row of any other is read again."""

    def __init__(self, source: Source) -> None:
        self.batch: Rows | None = None
        self._files = {file.name: file for file in (*source.files, *source.unidentified, *source.unknown)}
        self._recent: tuple[object, int, list[bytes | None]] = (None, 0, [])
        # Caching a bound method would make a reference cycle, and keep `batch` alive long after its task.
        self._read = lru_cache(maxsize=8)(partial(_read_rows, self._files))
        self.of_file = lru_cache(maxsize=None)(partial(_hash_file, self._files))

    def of_row(self, place: Place, without_smiles: bool = False) -> str | None:
        """Return the row's digest, or None if the place is no row or the row cannot be decoded."""
        name, row = place.file, place.file_row
        if name is None or row is None or row >= self._files[name].rows:
            return None
        for span, digests in zip(self.batch.spans, self.batch.digests, strict=True) if self.batch else ():
            if span.file.name == name and span.start <= row < span.stop:
                return bytes(
                    (digests.without_smiles if without_smiles else digests).rows[row - span.start]
                ).hex()
        recent, start, found = self._recent
        if recent != (name, without_smiles) or not start <= row < start + len(found):
            start, stop = self._rows_around(name, row)
            found = self._read(name, start, stop, without_smiles)
            self._recent = (name, without_smiles), start, found
        digest = found[row - start]
        return digest.hex() if digest else None

    def _rows_around(self, name: str, row: int) -> tuple[int, int]:
        start = 0
        for stop in accumulate(group.rows for group in self._files[name].groups):
            if stop - start >= FEWEST_ROWS_READ:
                if stop > row:
                    return start, stop
                start = stop
        return start, self._files[name].rows


def _hash_file(files: Mapping[str, DataFile], name: str) -> str | None:
    """Return a digest of a data file's bytes. For a file that was not fetched, it is the Hub's."""
    if (file := files.get(name)) is None:
        return None
    return sha256_of(file.path) or next((digest.value for digest in file.digests), None)


def _read_rows(
    files: Mapping[str, DataFile], name: str, start: int, stop: int, without_smiles: bool
) -> list[bytes | None]:
    """Return the digests of these rows of a file, with None for each that cannot be decoded."""
    found: list[bytes | None] = []
    for piece in read_span(Span(files[name], start, stop)):
        if isinstance(piece, Lost):
            found += [None] * piece.span.rows
        else:
            for digests in piece.digests:
                found += (digests.without_smiles if without_smiles else digests).rows.tolist()
    return found
