"""Find copies of traj_energies on this machine, and remove the float32 ones that can be fetched again."""

from checks.cache.report import CacheReport, Copy
from checks.cache.scan import scan_caches

__all__ = ["CacheReport", "Copy", "scan_caches"]
