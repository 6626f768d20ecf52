"""Audit and gate a 3DCS release, and find float32 copies of its energies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from checks.cache import scan_caches
    from checks.engine.report import CheckResult, Finding, Report, load_report
    from checks.repairing.release import repair
    from checks.runs.audit import audit
    from checks.runs.conformers import audit_conformers
    from checks.runs.gate import gate
    from checks.runs.require import require
    from checks.runs.show import show
    from checks.runs.waive import waive
    from checks.user_checks import row_check

__all__ = [
    "CheckResult",
    "Finding",
    "Report",
    "audit",
    "audit_conformers",
    "gate",
    "load_report",
    "repair",
    "require",
    "row_check",
    "scan_caches",
    "show",
    "waive",
]

# These are imported on first use, so that a command's --help waits for neither pandera nor RDKit.
_HOMES = {name: f"runs.{name}" for name in ("audit", "gate", "require", "show", "waive")}
_HOMES |= {
    "audit_conformers": "runs.conformers",
    "repair": "repairing.release",
    "row_check": "user_checks",
    "scan_caches": "cache",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'engine.report')}"), name)
