"""`<config>.duplicates`: no row is another row under a second key."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.recorder import Recorder, Totals
from molblocks.ensembles import NONE
from schemas.loading.parts import read_index
from schemas.validation.values import first_occurrences


@dataclass
class _Structures(Totals):
    signatures: list[NDArray[np.uint64]] = field(default_factory=list)
    """Of each decoded row, a batch at a time; 0 for one that is not judged."""
    places: list[tuple[str, int, int]] = field(default_factory=list)
    """Where those rows are: a file's name, and a range of its rows."""


def duplicates_check(kind: str) -> Check[_Structures]:
    return Check(
        f"{kind}.duplicates",
        claim="No row has the atoms and coordinates of another.",
        unit="rows",
        warnings={"same-structure": "A join or a cache gave one molecule's conformers to several keys."},
        widespread=("same-structure",),
        totals=_Structures,
        judged_at_end=True,
        batch_step=_gather_signatures,
        end_step=check_rows_differ,
    )


def _gather_signatures(batch: Batch, out: Recorder[_Structures]) -> None:
    batch.count_rows(out)
    # A sum, so that the order of a row's conformers makes no difference.
    sums = np.cumsum(
        np.concatenate([[np.uint64(0)], batch.geometry_signatures * (batch.signature.heavy_atoms | 1)])
    )
    judged = batch.typical != NONE
    judged[batch.owners[~batch.usable]] = False
    out.rows_at_risk += int(np.count_nonzero(judged))
    out.totals.signatures.append(np.where(judged, np.diff(sums[batch.starts]), 0))
    out.totals.places += [(span.file.name, span.start, span.stop) for span in batch.rows.spans]


def check_rows_differ(context: Context, out: Recorder[_Structures]) -> None:
    signatures = np.concatenate([np.zeros(0, np.uint64), *out.totals.signatures])
    ordered = np.sort(signatures[signatures != 0])
    if not (ordered[1:] == ordered[:-1]).any():
        return
    # Only now are the keys worth reading.
    index, _ = read_index(context.source.configs[out.check.subject])
    rows = np.concatenate([index.positions(*place) for place in out.totals.places])
    first = first_occurrences(pa.array(signatures, mask=(signatures == 0) | (rows < 0)))
    repeats = np.flatnonzero(first != np.arange(len(first)))
    for at in (repeats[number] for number in out.worth_wording("same-structure", repeats)):
        earlier = index.place(int(rows[first[at]]))
        message = f"it has the atoms and coordinates of {earlier.name} ({earlier.key!s:.120})"
        out.report("same-structure", message, index.place(int(rows[at])))
