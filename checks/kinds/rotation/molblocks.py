"""`rotation.molblocks`: each conformer is a well-formed 3D block of its row's molecule, without hydrogens."""

import numpy as np

from checks.common.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    COPY_WARNINGS,
    ROW_ERRORS,
    ROW_WARNINGS,
    check_rows_hold_one_molecule,
    report_copies_within_rows,
)
from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from molblocks.blocks import HYDROGEN

MOLBLOCKS = Check(
    "rotation.molblocks",
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS
    | ROW_WARNINGS
    | {"explicit-hydrogen": "A hydrogen could not be removed; the card counts 11 such blocks."}
    | COPY_WARNINGS,
)


@MOLBLOCKS.on_batch
def check_scans_hold_one_molecule(batch: Batch, out: Recorder) -> None:
    check_rows_hold_one_molecule(batch, out)
    for block in np.flatnonzero(batch.signature.hydrogens).tolist():
        atoms = np.flatnonzero(batch.blocks.elements(block) == HYDROGEN).tolist()
        batch.report(
            out,
            "explicit-hydrogen",
            f"it has {len(atoms)} explicit H, first at atom {atoms[0]}",
            block,
            atoms,
        )
    report_copies_within_rows(batch, out)
