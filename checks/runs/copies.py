"""Compare a copy of one config, on disk or in memory, with a pinned revision."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

import pyarrow as pa

from checks.common.trajectories import energies_of
from checks.engine.executor import Executor
from checks.runs.pins import Pin
from schemas.digests import Digests
from schemas.loading.content import Undecodable, content_of
from schemas.loading.parts import decodable_rows, plan_parts
from schemas.precision import precision_of
from schemas.sources.files import sha256_of
from schemas.sources.source import ConfigFiles
from schemas.validation.types import convert

Outcome = Literal["same bytes", "same rows", "other rows", "cannot tell"]
SECONDS_PER_BYTE = 3e-9
"""The rough cost of decoding and hashing, which decides whether workers are worth starting."""


class Likeness(NamedTuple):
    outcome: Outcome
    detail: str = ""

    @property
    def is_match(self) -> bool:
        return self.outcome in ("same bytes", "same rows")


class StoredCopy:
    """A config's files. They are hashed, and then decoded, only as far as a comparison needs it."""

    def __init__(
        self, files: ConfigFiles, pins: Sequence[Pin], executor: Executor, problem: str | None
    ) -> None:
        self.files, self._pins, self._executor = files, pins, executor
        self.problem = files.shortfall or problem
        """Why the rows cannot be identified, if they cannot."""
        self._sha256: dict[str, str | None] = {}

    def compare(self, pin: Pin, config: str) -> Likeness:
        """Compare these files with one of the pin's configs."""
        if self.problem:
            return Likeness("cannot tell", self.problem)
        if self._has_bytes(pin.sha256.get(config, {})):
            return Likeness("same bytes")
        needs_content = config in pin.content and pin.rows.get(config, self.files.rows) == self.files.rows
        content = None
        if needs_content:
            # Another pin's word is enough to rule this one out. A match is only ever found by reading.
            is_ruled_out = self._pinned_content() not in (None, pin.content[config])
            content = None if is_ruled_out else self._content
        if self.problem:
            return Likeness("cannot tell", self.problem)
        return compare_rows(self.files.rows, content, pin, config)

    def _has_bytes(self, pinned: Mapping[str, str]) -> bool:
        """Say whether these are the pinned files, in the pinned order."""
        names = [PurePosixPath(file.name).name for file in self.files.files]
        if names != list(pinned):
            return False
        # A copy that was written again differs in its first file, so the rest is hashed only if that agrees.
        for count in (1, len(names)):
            pending = [file for file in self.files.files[:count] if file.name not in self._sha256]
            found: list[str | None] = []
            costs = [file.size * SECONDS_PER_BYTE / 4 for file in pending]
            self._executor.run("hashing", sha256_of, [file.path for file in pending], costs, found.append)
            self._sha256 |= {file.name: digest for file, digest in zip(pending, found, strict=True)}
            if [self._sha256[file.name] for file in self.files.files[:count]] != [
                pinned[n] for n in names[:count]
            ]:
                return False
        return True

    def _pinned_content(self) -> str | None:
        """Return the content digest that a pin gives for these very bytes, if one does."""
        config = self.files.config
        for pin in self._pins:
            if config in pin.content and self._has_bytes(pin.sha256.get(config, {})):
                return pin.content[config]
        return None

    @cached_property
    def _content(self) -> str | None:
        digest, parts = hashlib.sha256(), plan_parts(self.files)
        try:
            costs = [part.stored_bytes * SECONDS_PER_BYTE for part in parts]
            self._executor.run(f"reading {self.files.config}", content_of, parts, costs, digest.update)
        except Undecodable as error:
            self.problem = str(error)
            return None
        return digest.hexdigest()

    @property
    def has_float32_energies(self) -> bool:
        if "energies" not in self.files.shape.kind_of(self.files.config).model.types():
            return False
        batches = decodable_rows(self.files, ["energies"])
        return any(
            precision_of(energies_of(rows, row)).is_reduced for rows in batches for row in range(len(rows))
        )


class LoadedCopy:
    """Rows that a program holds, such as those of a `datasets.Dataset`. They are read once, at the start."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self.rows, self.has_float32_energies = 0, False
        self.columns: list[str] = []
        digest = hashlib.sha256()
        for table in tables:
            self.rows, self.columns = self.rows + len(table), table.column_names
            for batch in table.combine_chunks().to_batches():
                digest.update(Digests(batch).content)
                self.has_float32_energies |= "energies" in self.columns and _is_float32(batch["energies"])
        self._content = digest.hexdigest()

    def compare(self, pin: Pin, config: str) -> Likeness:
        """Compare these rows with one of the pin's configs."""
        return compare_rows(self.rows, self._content, pin, config)


def _is_float32(energies: pa.Array) -> bool:
    try:
        rows = convert(energies, pa.list_(pa.float64())).drop_null()
    except pa.ArrowException:
        return False
    return any(precision_of(row.values.to_numpy(zero_copy_only=False)).is_reduced for row in rows)


def compare_rows(rows: int, content: str | None, pin: Pin, config: str) -> Likeness:
    """Compare by the content digest. Without one, a different number of rows still proves a difference."""
    if content is not None and content == pin.content.get(config):
        return Likeness("same rows")
    if pin.rows.get(config, rows) != rows:
        return Likeness("other rows", f"it has {rows:,} rows, not {pin.rows[config]:,}")
    if config in pin.content:
        return Likeness("other rows", "its values or their order differ")
    if config in pin.sha256:
        return Likeness("cannot tell", "only the bytes of other files are pinned, and no content digest")
    return Likeness("cannot tell", f"no digest is given for {config}")


def compare_with_any(copy: StoredCopy | LoadedCopy, pin: Pin, configs: Sequence[str]) -> Likeness:
    """Compare a copy that could be any of these configs. If none matches, the first one gives the result."""
    for config in configs:
        if (comparison := copy.compare(pin, config)).is_match:
            return comparison if config == configs[0] else comparison._replace(detail=f"as its {config}")
    return copy.compare(pin, configs[0])
