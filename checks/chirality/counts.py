"""`chirality.counts`."""

import pyarrow.compute as pc

from checks.counts import Counts, counts_check
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from schemas.keys import ACHIRAL


def count_parents(batch: Batch, out: Recorder[Counts]) -> None:
    rows, counts = batch.rows, out.totals
    counts.rows_per_parent.update(rows.value_counts("mol_id"))
    counts.unknown_unless(rows.present("mol_id"), "parents", "stereoisomers_per_parent")
    counts.achiral += pc.sum(pc.ends_with(rows.column("key"), f"_{ACHIRAL}")).as_py() or 0
    counts.unknown_unless(rows.present("key"), "achiral")


COUNTS = counts_check(
    "chirality",
    "rows, conformers, files, parents and their stereoisomers, achiral and single-conformer rows",
    count_parents,
)
