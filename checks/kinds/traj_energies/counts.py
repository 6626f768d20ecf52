"""The figures of `traj_energies.counts`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from checks.common.counts import Counts
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder


@dataclass
class EnergyCounts(Counts):
    in_words = "rows, energies, files and frames per molecule"
    table_columns = (("frames_per_molecule", "mol_type"),)

    frames_per_molecule: Counter[str] = field(default_factory=Counter)

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        molecules, lengths = batch.rows.column("mol_type").to_pylist(), np.diff(batch.starts).tolist()
        for mol_type, frames in zip(molecules, lengths, strict=True):
            self.frames_per_molecule[mol_type] += frames
        self.unknown_unless(batch.rows.present("energies"), "frames_per_molecule")

    def figures(self, rows: int) -> dict[str, Any]:
        return super().figures(rows) | {"frames_per_molecule": self.frames_per_molecule}
