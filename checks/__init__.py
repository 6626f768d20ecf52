"""Audit and gate a 3DCS release, and find float32 copies of its energies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from checks.auditing import audit
    from checks.cache import scan_caches
    from checks.gating import gate
    from checks.report import CheckResult, Finding, Report, load_report

__all__ = ["CheckResult", "Finding", "Report", "audit", "gate", "load_report", "scan_caches"]

# Imported on first use, so that a command's --help does not wait for RDKit and numba.
_HOMES = {"audit": "auditing", "gate": "gating", "scan_caches": "cache"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'report')}"), name)
