"""The checks of the kind `traj_energies`."""

from checks.common.kind import KindChecks
from checks.kinds.traj_energies.alignment import ALIGNMENT
from checks.kinds.traj_energies.counts import EnergyCounts
from checks.kinds.traj_energies.float64 import measure_energy_spacing
from checks.kinds.traj_energies.frames import FRAMES
from checks.kinds.traj_energies.rmd17 import ENERGIES

CHECKS = KindChecks(
    [FRAMES, ALIGNMENT, ENERGIES], counts=EnergyCounts, measurements={"float64": measure_energy_spacing}
)
