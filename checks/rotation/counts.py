"""`rotation.counts`."""

import numpy as np

from checks.counts import Counts, counts_check
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder, Totals


def count_shards_and_hydrogens(batch: Batch, out: Recorder[Counts]) -> None:
    out.totals.rows_per_shard.update(batch.rows.value_counts("shard"))
    out.totals.blocks_with_hydrogen += int(np.count_nonzero(batch.signature.hydrogens))
    unread = Recorder(out.check, Totals(), out.waivers)  # Waived blocks count as having no hydrogen.
    batch.count_unexamined_blocks(unread, ~batch.blocks.ok)
    if unread.unexamined > unread.unexamined_waived:
        out.totals.unknown["blocks_with_hydrogen"] += 1


COUNTS = counts_check(
    "rotation",
    "rows, conformers, files, rows per shard and blocks with an explicit hydrogen",
    count_shards_and_hydrogens,
)
