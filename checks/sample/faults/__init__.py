"""Defects that can be planted in the sample. Each draws its row and its details at random."""

from checks.sample.faults import chemistry, files, geometry, tables
from checks.sample.faults.fault import FAULTS

__all__ = ["FAULTS", "chemistry", "files", "geometry", "tables"]
