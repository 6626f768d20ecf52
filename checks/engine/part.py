"""A part is the range of rows that one task checks."""

from dataclasses import dataclass, replace

from schemas.loading.rows import Place, Span, place_in
from schemas.sources.files import DataFile


@dataclass(frozen=True)
class Part:
    """The rows of one task. They are of one file, unless the files are tiny.

    A task is not told the names of its files, nor how many rows come before them. Its result therefore holds
    for any file with the same bytes, and a gate can use it for both revisions.
    """

    spans: tuple[Span, ...]

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)

    def unnamed(self) -> list[Span]:
        """Return the spans as a task sees them, with each file's number in this part as its name."""
        return [
            span._replace(file=replace(span.file, name=str(number), first_row=None))
            for number, span in enumerate(self.spans)
        ]

    def at(self, file: DataFile) -> "Part":
        """Return the part with its first file replaced by the same one, which has arrived."""
        return Part((self.spans[0]._replace(file=file), *self.spans[1:]))

    def file(self, number: str) -> DataFile:
        """Return the file that a task knows by this number."""
        return self.spans[int(number)].file

    def locate(self, place: Place) -> Place:
        """Give a place that a task has noted the name of its file, and the row's number in the config."""
        if place.file is None:
            return place
        file = self.file(place.file)
        if place.file_row is None:
            return place._replace(file=file.name)
        return place_in(file, place.file_row, place.key)
