"""Look up the digest of the row, or of the file, that a finding is about."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

import pyarrow as pa

from checks.engine.extracts import Extracts
from schemas.digests import DIGEST_BYTES
from schemas.loading.content import RECORD, TIE, digests_of, digests_table
from schemas.loading.rows import Place, Rows, Span
from schemas.sources.files import DataFile, sha256_of

FEWEST_ROWS_READ = 256
"""Tiny row groups are read several at a time, because opening a file costs more than decoding one."""


class RowDigests:
    """Most findings are in the batch that is being checked. The row of any other is read again.

    For a file from the Hub, which may be gone, the digests come from the `extracts`.
    """

    def __init__(self, files: Iterable[DataFile], extracts: Extracts | None = None) -> None:
        self._extracts = extracts
        self.batch: Rows | None = None
        self._files = {file.name: file for file in files}
        self._recent: tuple[Span, tuple[str, ...], pa.Table] | None = None
        self._read = lru_cache(maxsize=8)(digests_of)
        self._file_digests: dict[str, str | None] = {}

    def of_row(self, place: Place, columns: tuple[str, ...] = ()) -> tuple[str | None, str | None]:
        """Return the digest of the whole row, and that of its kind's own columns together with `columns`.

        Both are None if the place is no row, or if the row cannot be decoded.
        """
        name, row = place.file, place.file_row
        if name is None or row is None or row >= self._files[name].rows:
            return None, None
        if not (self._recent and _holds(self._recent[0], name, row) and self._recent[1] == columns):
            span, table = self._digests_around(self._files[name], row, columns)
            self._recent = span, columns, table
        span, _, table = self._recent
        record, tie = (table[column][row - span.start].as_py() for column in (RECORD, TIE))
        return (None, None) if record is None else (record[:DIGEST_BYTES].hex(), tie.hex())

    def of_file(self, name: str) -> str | None:
        """Return a digest of a data file's bytes. For a file that is not on this machine, it is the Hub's."""
        if (file := self._files.get(name)) and name not in self._file_digests:
            self._file_digests[name] = sha256_of(file.path) or next((one.value for one in file.digests), None)
        return self._file_digests.get(name)

    def _digests_around(self, file: DataFile, row: int, columns: tuple[str, ...]) -> tuple[Span, pa.Table]:
        for span, digests in zip(self.batch.spans, self.batch.digests, strict=True) if self.batch else ():
            if _holds(span, file.name, row):
                return span, digests_table(digests, file, columns)
        if file.remote and self._extracts:
            parts = self._extracts.parts_of(file)
            self._extracts.digests(parts)  # If any are missing, this fetches the file once for all of them.
            part = next(part for part in parts if row < part.stop)
            return part, next(self._extracts.digests([part])).table
        span = _rows_around(file, row)
        return span, self._read(span, columns).table


def _holds(span: Span, name: str, row: int) -> bool:
    return span.file.name == name and span.start <= row < span.stop


def _rows_around(file: DataFile, row: int) -> Span:
    start = 0
    for stop in accumulate(group.rows for group in file.groups):
        if stop - start >= FEWEST_ROWS_READ:
            if stop > row:
                return Span(file, start, stop)
            start = stop
    return Span(file, start, file.rows)
