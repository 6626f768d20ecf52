"""The checks named `traj_frames.*` and `traj_energies.*`."""

from checks.engine.check import Check
from checks.geometry import RELAXED, geometry_check
from checks.trajectories.alignment import ALIGNMENT
from checks.trajectories.columns import ENERGIES_SCHEMA, FLOAT64, FRAMES_SCHEMA, LENGTHS, ORDER
from checks.trajectories.counts import ENERGIES_COUNTS, FRAMES_COUNTS
from checks.trajectories.frames import FRAMES
from checks.trajectories.molblocks import MOLBLOCKS
from checks.trajectories.rmd17 import COORDINATES, ENERGIES

CHECKS: tuple[Check, ...] = (
    FRAMES_SCHEMA,
    ORDER,
    FRAMES_COUNTS,
    MOLBLOCKS,
    geometry_check("traj_frames", RELAXED),
    COORDINATES,
    ENERGIES_SCHEMA,
    LENGTHS,
    FLOAT64,
    ENERGIES_COUNTS,
    FRAMES,
    ALIGNMENT,
    ENERGIES,
)
