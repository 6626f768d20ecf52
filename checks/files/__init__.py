"""The checks named `files.*`, which judge a release's files and its README rather than its rows."""

from checks.engine.check import Check
from checks.files.integrity import COMPLETE, READABLE
from checks.files.metadata import METADATA
from checks.files.mirror import MIRROR
from checks.files.pinned import CHECKSUM, CONTENT

CHECKS: tuple[Check, ...] = (READABLE, COMPLETE, CHECKSUM, CONTENT, METADATA, MIRROR)
