"""The checks of the kind `conformers`."""

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.rules.conformers.duplicates import DUPLICATES
from checks.rules.conformers.geometry import GEOMETRY
from checks.rules.conformers.smiles import SMILES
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
    "text-after-end": "The `$$$$` between two records is missing, or a whole record was stored as a block.",
    "bond-type": "The writer used a type of its own, or type 0 for a bond that only V3000 can hold.",
    "too-large": "The record is a crystal lattice, a polymer or a whole protein.",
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


CHECKS = KindChecks([MOLBLOCKS, GEOMETRY, DUPLICATES, SMILES])
