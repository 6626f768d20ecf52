"""The checks of the kind `traj_energies`, and the measurements of its `counts` and `float64`."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from checks.rules.shared.counts import Counts
from checks.rules.shared.kind import KindChecks
from checks.rules.shared.trajectories import energies_of, molecules_in
from checks.rules.traj_energies.alignment import ALIGNMENT, FRAMES
from checks.rules.traj_energies.level import LEVEL
from checks.rules.traj_energies.rmd17 import ENERGIES
from schemas.precision import precision_of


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


SPACING_WINDOW, SPACING_BINS = 0.25, 128
"""The modulus in kcal/mol, and the number of bins. At rMD17's magnitudes, float32 steps are 1/128 to 1/32."""


def measure_energy_spacing(batch: Batch, out: Recorder) -> None:
    """Record the energies modulo a quarter. Float64 values spread evenly, and float32 values form a comb."""
    for mol_type, among in molecules_in(batch):
        energies = energies_of(batch.rows, int(among.argmax()))
        energies = energies[np.isfinite(energies)]
        if len(energies):
            precision = precision_of(energies)
            offsets = np.mod(energies, SPACING_WINDOW)
            measured = {
                "energies": precision.count,
                "distinct": precision.distinct,
                "exact_float32": precision.exact_float32,
                "reduced": precision.is_reduced,
                "remainder_histogram": {
                    "modulus": SPACING_WINDOW,
                    "counts": np.histogram(offsets, SPACING_BINS, (0, SPACING_WINDOW))[0].tolist(),
                },
            }
            out.measure(mol_type, measured)


CHECKS = KindChecks(
    [LEVEL, FRAMES, ALIGNMENT, ENERGIES],
    counts=EnergyCounts,
    measurements={"float64": measure_energy_spacing},
)
