"""The checks of the kind `conformers`."""

from checks.common.duplicates import duplicates_check
from checks.common.geometry import SCANNED, geometry_check
from checks.common.kind import KindChecks
from checks.kinds.conformers.molblocks import MOLBLOCKS
from checks.kinds.conformers.smiles import SMILES

GEOMETRY = geometry_check("conformers", SCANNED, unbonded="accept lone atoms")
CHECKS = KindChecks([MOLBLOCKS, GEOMETRY, duplicates_check("conformers"), SMILES])
