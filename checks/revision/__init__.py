"""The checks named `revision.*`, and the comparison with a baseline that they rest on."""

from checks.engine.check import Check
from checks.revision.compatible import COMPATIBLE
from checks.revision.regressions import REGRESSIONS

CHECKS: tuple[Check, ...] = (COMPATIBLE, REGRESSIONS)
