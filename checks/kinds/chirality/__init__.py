"""The checks of the kind `chirality`."""

from checks.common.duplicates import duplicates_check
from checks.common.geometry import NOISY, geometry_check
from checks.common.kind import KindChecks
from checks.kinds.chirality.cip import CIP
from checks.kinds.chirality.counts import ChiralityCounts
from checks.kinds.chirality.molblocks import HYDROGENS, MOLBLOCKS
from checks.kinds.chirality.noise import NOISE
from checks.kinds.chirality.parents import PARENTS
from checks.kinds.chirality.rigid import RIGID
from checks.kinds.chirality.rmsd import RMSD

CHECKS = KindChecks(
    [
        MOLBLOCKS,
        geometry_check("chirality", NOISY),
        duplicates_check("chirality"),
        HYDROGENS,
        PARENTS,
        CIP,
        RMSD,
        RIGID,
        NOISE,
    ],
    counts=ChiralityCounts,
)
