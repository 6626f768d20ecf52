"""The checks named `files.*`."""

from checks.engine.check import Check
from checks.files.integrity import CHECKSUM, COMPLETE, READABLE
from checks.files.metadata import METADATA
from checks.files.mirror import MIRROR

CHECKS: tuple[Check, ...] = (READABLE, COMPLETE, CHECKSUM, METADATA, MIRROR)
