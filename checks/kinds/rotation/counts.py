"""The figures of `rotation.counts`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from checks.common.counts import Counts
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder


@dataclass
class RotationCounts(Counts):
    in_words = "rows, conformers, files, rows per shard and blocks with an explicit hydrogen"
    table_columns = (("rows_per_shard", "shard"),)

    rows_per_shard: Counter[int] = field(default_factory=Counter)
    blocks_with_hydrogen: int = 0

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        self.rows_per_shard.update(batch.rows.value_counts("shard"))
        self.blocks_with_hydrogen += int(np.count_nonzero(batch.signature.hydrogens))
        # A faulty block leaves the total unknown, unless it is waived: then it counts as having no hydrogen.
        unread = out.spare()
        batch.count_unexamined_blocks(unread, ~batch.blocks.ok)
        if unread.unexamined > unread.unexamined_waived:
            self.unknown["blocks_with_hydrogen"] += 1

    def figures(self, rows: int) -> dict[str, Any]:
        own = {"blocks_with_hydrogen": self.blocks_with_hydrogen, "rows_per_shard": self.rows_per_shard}
        return super().figures(rows) | own
