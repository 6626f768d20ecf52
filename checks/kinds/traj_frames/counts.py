"""The figures of `traj_frames.counts`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from checks.common.counts import Counts
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder


@dataclass
class FrameCounts(Counts):
    in_words = "rows, files and frames per molecule"
    table_columns = (("frames_per_molecule", "mol_type"),)

    frames_per_molecule: Counter[str] = field(default_factory=Counter)

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        self.frames_per_molecule.update(batch.rows.value_counts("mol_type"))

    def figures(self, rows: int) -> dict[str, Any]:
        return super().figures(rows) | {"frames_per_molecule": self.frames_per_molecule}
