"""The checks named `files.*`, which judge a release's files and its README rather than its rows."""

from checks.engine.check import Check
from checks.rules.files.integrity import COMPLETE, READABLE
from checks.rules.files.metadata import METADATA
from checks.rules.files.mirror import MIRROR
from checks.rules.files.pinned import CHECKSUM, CONTENT

CHECKS: tuple[Check, ...] = (READABLE, COMPLETE, CHECKSUM, CONTENT, METADATA, MIRROR)
