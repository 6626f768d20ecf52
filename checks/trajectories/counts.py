"""`traj_frames.counts` and `traj_energies.counts`."""

import numpy as np

from checks.counts import Counts, counts_check
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder


def count_frames(batch: Batch, out: Recorder[Counts]) -> None:
    out.totals.frames_per_molecule.update(batch.rows.value_counts("mol_type"))


def count_energies(batch: Batch, out: Recorder[Counts]) -> None:
    for mol_type, frames in zip(
        batch.rows.column("mol_type").to_pylist(), np.diff(batch.starts).tolist(), strict=True
    ):
        out.totals.frames_per_molecule[mol_type] += frames
    out.totals.unknown_unless(batch.rows.present("energies"), "frames_per_molecule")


FRAMES_COUNTS = counts_check("traj_frames", "rows, files and frames per molecule", count_frames)
ENERGIES_COUNTS = counts_check(
    "traj_energies", "rows, energies, files and frames per molecule", count_energies
)
