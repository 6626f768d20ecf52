"""Audit and gate a 3DCS release, and find float32 copies of its energies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from checks.auditing.audit import audit
    from checks.auditing.conformers import audit_conformers
    from checks.auditing.show import show
    from checks.auditing.waive import waive
    from checks.cache.scan import scan_caches
    from checks.engine.results import CheckResult, Finding
    from checks.gating.gate import gate
    from checks.pinning.require import require
    from checks.repairing.release import repair
    from checks.reports.report import Report, load_report
    from checks.rules.user_checks import row_check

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
_HOMES = {
    "CheckResult": "engine.results",
    "Finding": "engine.results",
    "Report": "reports.report",
    "audit": "auditing.audit",
    "audit_conformers": "auditing.conformers",
    "gate": "gating.gate",
    "load_report": "reports.report",
    "repair": "repairing.release",
    "require": "pinning.require",
    "row_check": "rules.user_checks",
    "scan_caches": "cache.scan",
    "show": "auditing.show",
    "waive": "auditing.waive",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
