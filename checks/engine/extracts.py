"""What the tasks take from the files for later steps, so that no file has to be read twice."""

import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal, TypeVar

from checks.engine.feeding import Job, run_jobs
from checks.engine.spill import SpilledBytes
from schemas.loading.content import SpanDigests, digests_of
from schemas.loading.parts import Index, index_of, joined_index, plan_parts
from schemas.loading.rows import Span
from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles, Source
from threedcs_common.parallel import Executor

Extract = Literal["sha256", "index", "digests", "signatures", "cells", "flagged"]
Value = TypeVar("Value")

SECONDS_PER_DECODED_BYTE = 3e-9


@dataclass(frozen=True)
class Needs:
    """What a run, or the last step of a check, will ask for. Each field names configs."""

    batches: Collection[str] = ()
    """The configs whose batches a check gets, beside those of its own."""
    index: Collection[str] = ()
    sha256: Collection[str] = ()
    content: Collection[str] = ()
    """The configs whose content digest is computed."""
    signatures: Collection[str] = ()
    """The configs whose rows get the signatures by which a gate compares two revisions."""
    flagged: Collection[str] = ()
    """The configs whose conformers with findings are written out."""

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(*({*getattr(self, one.name), *getattr(other, one.name)} for one in fields(self)))

    @property
    def configs(self) -> set[str]:
        return {config for one in fields(self) for config in getattr(self, one.name)}


class Extracts:
    """The extracts of one source, which wait on disk. Whatever no task took is read when it is asked for."""

    def __init__(self, source: Source, executor: Executor) -> None:
        self._source, self._executor, self._values = source, executor, SpilledBytes()
        self._numbers: dict[tuple[Extract, str, int, int], int] = {}

    def keep(self, what: Extract, span: Span, value: object) -> None:
        self._numbers[what, span.file.name, span.start, span.stop] = len(self._values)
        self._values.append(pickle.dumps(value))

    def has(self, what: Extract, span: Span) -> bool:
        return (what, span.file.name, span.start, span.stop) in self._numbers

    def get(self, what: Extract, span: Span) -> Any:
        return pickle.loads(self._values.read(self._numbers[what, span.file.name, span.start, span.stop]))

    def index(self, files: ConfigFiles, beside_keys: Collection[str] | None = None) -> Index:
        """Return the config's index or, with `beside_keys`, only its keys and the named columns."""
        whole_files = [Span(file, 0, file.rows) for file in files.files]
        return joined_index(files, self._of_spans("index", whole_files, index_of), beside_keys)

    def digests(self, parts: Sequence[Span]) -> Iterator[SpanDigests]:
        """Yield the digests of the rows of each part."""
        return self._of_spans("digests", parts, digests_of)

    def parts_of(self, file: DataFile) -> list[Span]:
        return [part for part in plan_parts(self._source.configs[file.config]) if part.file.name == file.name]

    def _of_spans(
        self, what: Extract, spans: Sequence[Span], read: Callable[[Span], Value]
    ) -> Iterator[Value]:
        if unread := [span for span in spans if not self.has(what, span)]:
            jobs = [Job(span, span.file, span.stored_bytes * SECONDS_PER_DECODED_BYTE) for span in unread]
            values = run_jobs(self._executor, f"reading {unread[0].file.config}", partial(_read, read), jobs)
            for value, span in zip(values, unread, strict=True):
                self.keep(what, span, value)
        return (self.get(what, span) for span in spans)


def _read(read: Callable[[Span], Value], job: Job[Span]) -> Value:
    return read(job.work._replace(file=job.file or job.work.file))
