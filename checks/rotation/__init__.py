"""The checks named `rotation.*`."""

from checks.engine.check import Check
from checks.rotation.columns import KEY, LENGTHS, OFFSETS, SCHEMA, SHARDS
from checks.rotation.counts import COUNTS
from checks.rotation.molblocks import MOLBLOCKS
from checks.rotation.torsions import TORSIONS

CHECKS: tuple[Check, ...] = (SCHEMA, KEY, LENGTHS, SHARDS, OFFSETS, COUNTS, MOLBLOCKS, TORSIONS)
