"""The checks named `chirality.*`."""

from checks.chirality.cip import CIP
from checks.chirality.columns import KEY, LENGTHS, OFFSETS, SCHEMA
from checks.chirality.counts import COUNTS
from checks.chirality.molblocks import HYDROGENS, MOLBLOCKS
from checks.chirality.noise import NOISE
from checks.chirality.parents import PARENTS
from checks.chirality.rigid import RIGID
from checks.chirality.rmsd import RMSD
from checks.duplicates import duplicates_check
from checks.engine.check import Check
from checks.geometry import NOISY, geometry_check

CHECKS: tuple[Check, ...] = (
    SCHEMA,
    KEY,
    LENGTHS,
    OFFSETS,
    COUNTS,
    MOLBLOCKS,
    geometry_check("chirality", NOISY),
    duplicates_check("chirality"),
    HYDROGENS,
    PARENTS,
    CIP,
    RMSD,
    RIGID,
    NOISE,
)
