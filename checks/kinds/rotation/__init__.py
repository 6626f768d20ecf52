"""The checks of the kind `rotation`."""

from checks.common.duplicates import duplicates_check
from checks.common.geometry import SCANNED, geometry_check
from checks.common.kind import KindChecks
from checks.kinds.rotation.counts import RotationCounts
from checks.kinds.rotation.molblocks import MOLBLOCKS
from checks.kinds.rotation.torsions import TORSIONS

CHECKS = KindChecks(
    [MOLBLOCKS, geometry_check("rotation", SCANNED), duplicates_check("rotation"), TORSIONS],
    counts=RotationCounts,
)
