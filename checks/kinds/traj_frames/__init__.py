"""The checks of the kind `traj_frames`."""

from checks.common.geometry import RELAXED, geometry_check
from checks.common.kind import KindChecks
from checks.kinds.traj_frames.counts import FrameCounts
from checks.kinds.traj_frames.molblocks import MOLBLOCKS
from checks.kinds.traj_frames.rmd17 import COORDINATES

# Frames are written from coordinates, and the card does not promise that they have bonds.
GEOMETRY = geometry_check("traj_frames", RELAXED, unit="rows", unbonded="guess")
CHECKS = KindChecks([MOLBLOCKS, GEOMETRY, COORDINATES], counts=FrameCounts)
