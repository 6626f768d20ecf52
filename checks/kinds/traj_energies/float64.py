"""The measurements of `traj_energies.float64`. The rule itself is the model's."""

import numpy as np

from checks.common.trajectories import energies_of, molecules_in
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from schemas.precision import precision_of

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
            out.measurements[mol_type] = {
                "energies": precision.count,
                "distinct": precision.distinct,
                "exact_float32": precision.exact_float32,
                "reduced": precision.is_reduced,
                "remainder_histogram": {
                    "modulus": SPACING_WINDOW,
                    "counts": np.histogram(offsets, SPACING_BINS, (0, SPACING_WINDOW))[0].tolist(),
                },
            }
