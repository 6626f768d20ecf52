"""Write the remap, which says where each conformer of the baseline is in the candidate."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from checks.comparing.comparison import Comparison
from checks.comparing.conformers import CHUNK, ConformerDiff, rows_of
from checks.comparing.rows import UNMATCHED
from checks.engine.audit import Audit
from schemas import remap
from schemas.validation.columns import Integers
from threedcs_common.output import atomic_write


class Moves(NamedTuple):
    """What became of one config's conformers. Its keys are left on disk, since all configs' would not fit."""

    config: str
    audits: tuple[Audit, Audit]
    """The candidate's audit and the baseline's, which have the keys."""
    starts: tuple[Integers, Integers]
    """The place of each row's first conformer, on both sides."""
    conformers: ConformerDiff

    @classmethod
    def of(cls, comparison: Comparison) -> "Moves":
        assert comparison.matched is not None
        ours, theirs, _, conformers = comparison.matched
        audits = comparison.candidate, comparison.baseline
        return cls(ours.files.config, audits, (ours.starts, theirs.starts), conformers)


def write_remap(path: Path, moves: Iterable[Moves], identical: Collection[str]) -> None:
    schema = remap.SCHEMA.with_metadata(
        remap.SCHEMA.metadata | {remap.IDENTICAL: ",".join(sorted(identical))}
    )
    # The indices rise in steps of one, so storing their differences halves both the time and the size.
    numbers = [field.name for field in schema if field.type == pa.int64()]
    encodings = {
        "column_encoding": dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        "use_dictionary": [name for name in schema.names if name not in numbers],
        "write_statistics": ["config"],
    }
    with (
        atomic_write(path) as stream,
        pq.ParquetWriter(stream, schema, compression="zstd", **encodings) as writer,
    ):
        for table in (table for of_config in moves for table in _tables(of_config)):
            writer.write_table(table)


def _keys(audit: Audit, config: str) -> pa.Array:
    return audit.identity.extracts.index(audit.plan.context.source.configs[config], beside_keys=()).rows.keys


def _tables(moves: Moves) -> Iterator[pa.Table]:
    """Yield the remap's rows: the candidate's conformers in order, and then those that were removed."""
    diff, keys = moves.conformers, [_keys(audit, moves.config) for audit in moves.audits]
    candidate, baseline = zip(keys, moves.starts, strict=True)

    def named(side: tuple[pa.Array, Integers], flat: Integers) -> tuple[pa.Array, pa.Array]:
        """Return each conformer's key and its number in its row. Both are null where `flat` is UNMATCHED."""
        own_keys, starts = side
        rows, is_absent = rows_of(starts, flat), flat == UNMATCHED
        return own_keys.take(pa.array(rows, mask=is_absent)), pa.array(flat - starts[rows], mask=is_absent)

    def table(names: tuple[pa.Array, pa.Array], old: Integers, new: pa.Array, status: Integers) -> pa.Table:
        config, statuses = pa.repeat(moves.config, len(old)), pa.array(remap.STATUSES).take(status)
        columns = [config, *names, pa.array(old, mask=old == UNMATCHED), new, statuses, *named(baseline, old)]
        return pa.table(columns, schema=remap.SCHEMA)

    same, changed, added, removed = range(len(remap.STATUSES))
    for start in range(0, len(diff.is_same), CHUNK):
        old = diff.old_index[start : start + CHUNK].astype(np.int64)
        flat = start + np.arange(len(old))
        status = np.select([diff.is_same[start : start + CHUNK], old == UNMATCHED], [same, added], changed)
        yield table(named(candidate, flat), old, pa.array(flat), status)
    for start in range(0, len(diff.is_removed), CHUNK):
        if len(old := start + np.flatnonzero(diff.is_removed[start : start + CHUNK])):
            yield table(named(baseline, old), old, pa.nulls(len(old), pa.int64()), np.full(len(old), removed))
