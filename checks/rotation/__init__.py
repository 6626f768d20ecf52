"""The checks named `rotation.*`."""

from checks.duplicates import duplicates_check
from checks.engine.check import Check
from checks.geometry import SCANNED, geometry_check
from checks.rotation.columns import KEY, LENGTHS, OFFSETS, SCHEMA, SHARDS
from checks.rotation.counts import COUNTS
from checks.rotation.molblocks import MOLBLOCKS
from checks.rotation.torsions import TORSIONS

CHECKS: tuple[Check, ...] = (
    SCHEMA,
    KEY,
    LENGTHS,
    SHARDS,
    OFFSETS,
    COUNTS,
    MOLBLOCKS,
    geometry_check("rotation", SCANNED),
    duplicates_check("rotation"),
    TORSIONS,
)
