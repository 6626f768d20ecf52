"""The checks of the kind `conformers`."""

from dataclasses import replace

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import WIDESPREAD
from checks.engine.recorder import Recorder
from checks.rules.conformers.duplicates import DUPLICATES
from checks.rules.conformers.smiles import SMILES
from checks.rules.shared.geometry import SHAPED, geometry_check
from checks.rules.shared.kind import KindChecks
from checks.rules.shared.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    COPY_WARNINGS,
    ROW_ERRORS,
    ROW_WARNINGS,
    check_rows_hold_one_molecule,
    report_copies_within_rows,
)

_BLOCK_ERRORS = {code: cause for code, cause in BLOCK_ERRORS.items() if code != "v3000"} | {
    "text-after-end": "The `$$$$` between two records is missing, or a whole SD record was stored as a block."
}

MOLBLOCKS = Check(
    "conformers.molblocks",
    unit="conformers",
    claim="Each conformer is one well-formed V2000 or V3000 block, is no 2D drawing, and has its "
    "row's heavy atoms.",
    errors=_BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS | ROW_WARNINGS | COPY_WARNINGS,
)


@MOLBLOCKS.on_batch
def check_blocks_are_conformers(batch: Batch, out: Recorder) -> None:
    check_rows_hold_one_molecule(batch, out)
    report_copies_within_rows(batch, out)


def _failing_what_is_impossible(check: Check) -> Check:
    """Make errors of the warnings on shape and valence. Only a 3DCS release may have them and be valid."""
    errors = {code: cause for code, cause in check.causes.items() if code not in ("no-bonds", WIDESPREAD)}
    warnings = {
        "no-bonds": check.causes["no-bonds"],
        "disconnected": "The record is a salt or a complex, or a fragment came loose.",
    }
    return replace(check, errors=errors, warnings=warnings, widespread=())


GEOMETRY = _failing_what_is_impossible(geometry_check("conformers", SHAPED, unbonded="accept lone atoms"))
CHECKS = KindChecks([MOLBLOCKS, GEOMETRY, DUPLICATES, SMILES])
