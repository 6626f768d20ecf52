"""The content digest of a config, which names its rows and their order however they are stored."""

import hashlib
from collections.abc import Iterable, Iterator

from schemas.digests import Digests
from schemas.loading.parts import Lost, read_span
from schemas.loading.rows import Span
from schemas.sources.files import DataFile


class Undecodable(Exception):
    """Some rows cannot be read, so nothing can be said about the content."""

    def __init__(self, lost: Lost) -> None:
        super().__init__(lost)
        self.lost = lost

    def __str__(self) -> str:
        return f"{self.lost.span.file.name} cannot be read: {self.lost.damage.detail}"


def digests_in(span: Span) -> Iterator[Digests]:
    """Yield the digests of these rows, a batch at a time."""
    if span.file.damage and not span.file.rows:
        raise Undecodable(Lost(span, span.file.damage))
    for rows in read_span(span):
        if isinstance(rows, Lost):
            raise Undecodable(rows)
        yield from rows.digests


def content_of(span: Span) -> bytes:
    """Return what these rows add to their config's content digest."""
    return b"".join(digests.content for digests in digests_in(span))


def content_digest(files: Iterable[DataFile]) -> str:
    """Read these files, and return the content digest of their rows."""
    digest = hashlib.sha256()
    for file in files:
        for digests in digests_in(Span(file, 0, file.rows)):
            digest.update(digests.content)
    return digest.hexdigest()
