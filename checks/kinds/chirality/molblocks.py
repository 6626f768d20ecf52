"""`chirality.molblocks` and `chirality.hydrogens`: each conformer is well-formed and has its hydrogens."""

import numpy as np

from checks.common.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    ROW_ERRORS,
    ROW_WARNINGS,
    check_rows_hold_one_molecule,
)
from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder

MOLBLOCKS = Check(
    "chirality.molblocks",
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS | ROW_WARNINGS,
)
MOLBLOCKS.on_batch(check_rows_hold_one_molecule)

HYDROGENS = Check(
    "chirality.hydrogens",
    unit="conformers",
    claim="Hydrogens are explicit.",
    errors={"no-hydrogens": "The block was read and written again with RDKit's default, removeHs=True."},
    warnings={"some-implicit": "A hydrogen was dropped, or a charge or radical was lost."},
    widespread=("some-implicit",),
)


@HYDROGENS.on_batch
def check_hydrogens_are_explicit(batch: Batch, out: Recorder) -> None:
    out.count_examined(np.count_nonzero(batch.usable))
    batch.count_unexamined_blocks(out, ~batch.usable)
    out.rows_at_risk += batch.rows_with(batch.usable & (batch.signature.hydrogens > 0))
    for block in np.flatnonzero(batch.usable).tolist():
        implicit, explicit = batch.structure(block).implicit_hydrogens(), batch.signature.hydrogens[block]
        # A structural formula leaves hydrogens out, so a drawing would show nothing wrong.
        if implicit and not explicit:
            message = f"it has no hydrogen atoms, but should have {implicit}"
            batch.report(out, "no-hydrogens", message, block, is_drawn=False)
        elif implicit:
            message = f"{implicit} of its {implicit + explicit} hydrogens are implicit"
            batch.report(out, "some-implicit", message, block, is_drawn=False)
