"""Read back what `--failures` wrote."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from checks.engine.finding_log import SCHEMA, findings_in
from checks.engine.report import FORMAT, Finding
from schemas.errors import CannotRun
from schemas.sources.files import DECODE_ERRORS, brief, open_parquet, probe

LATER_COLUMNS = ("value", "suspect", "like")
"""Failures files of older versions lack these columns."""


def audited_sizes(path: str | os.PathLike[str]) -> dict[str, int]:
    """Of the data files, by name. Empty for a failures file that does not say, or cannot be read."""
    with suppress(*DECODE_ERRORS, TypeError), open_parquet(Path(path)) as file:
        return dict(json.loads((file.schema_arrow.metadata or {}).get(b"file_sizes", "{}")))
    return {}


def read_failures(path: str | os.PathLike[str]) -> Iterator[tuple[str, Finding]]:
    """Each finding with its check's id. The file may have been filtered and saved again."""
    outline, advice = probe(Path(path), str(path)), "`audit` and `gate` write one with --failures"
    if outline.damage or not outline.is_parquet:
        cause = outline.damage.detail if outline.damage else "it is not parquet"
        raise CannotRun(f"{path} is no failures file: {cause}; {advice}")
    try:
        with open_parquet(Path(path)) as file:
            schema = file.schema_arrow
            version = (schema.metadata or {}).get(b"format", b"%d" % FORMAT).decode(errors="replace")
            if version != str(FORMAT):
                raise CannotRun(f"{path} has format {version}, and this version reads format {FORMAT}")
            if missing := [name for name in SCHEMA.names if name not in (*schema.names, *LATER_COLUMNS)]:
                raise CannotRun(f"{path} is no failures file: it has no column {missing[0]!r}; {advice}")
            names = [name for name in SCHEMA.names if name in schema.names]
            for batch in file.iter_batches(columns=names):
                batch = batch.select(names).cast(pa.schema(map(SCHEMA.field, names)))
                if batch["check"].null_count or batch["code"].null_count:
                    raise ValueError("a finding has no check or no code")
                yield from findings_in(batch)
    except DECODE_ERRORS as error:
        raise CannotRun(f"cannot read the failures file {path}: {brief(error)}") from None
