"""The checks whose rules are those of `schemas.TrajFrames` and `schemas.TrajEnergies`."""

import numpy as np

from checks.columns import DUPLICATE, LENGTH_MISMATCH, SPLIT_RUN, model_check, schema_check
from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from checks.trajectories.molecules import energies_of, molecules_in
from schemas.precision import precision_of

SPACING_WINDOW, SPACING_BINS = 0.25, 128
"""kcal/mol. Float32 steps at rMD17's magnitudes are 1/128 to 1/32."""

FRAMES_SCHEMA = schema_check("traj_frames")
ORDER = model_check(
    "traj_frames.order",
    claim="Each molecule is one run of rows, with `frame_idx` counting from 0.",
    errors={**SPLIT_RUN, "out-of-order": "Frames were dropped, repeated or reordered."},
)
ENERGIES_SCHEMA = schema_check("traj_energies")
LENGTHS = model_check(
    "traj_energies.lengths",
    claim="Each molecule has one row, and `n_frames` is the length of `energies`.",
    errors={**LENGTH_MISMATCH, **DUPLICATE},
)
FLOAT64 = model_check(
    "traj_energies.float64",
    claim="The energies have float64 precision: at most 1% survive a float32 round trip, and half or "
    "more are distinct.",
    errors={
        "float32-values": "This is revision 40c6cfa or earlier, or current data that other code cast "
        "to float32. Get the current revision; `3dcs-check cache` finds stale copies.",
        "few-distinct": "The energies were rounded, or cast to float32 and then shifted or converted.",
    },
)


@FLOAT64.on_batch
def measure_energy_spacing(batch: Batch, out: Recorder) -> None:
    """The energies modulo a quarter: float64 values spread evenly, and float32 values fall on a comb."""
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
