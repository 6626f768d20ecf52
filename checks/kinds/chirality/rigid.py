"""`chirality.rigid`: a molecule without a rotatable bond has only one conformer."""

from functools import partial

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from molblocks.ensembles import NONE
from molblocks.graph import has_rotatable_bond

RIGID = Check(
    "chirality.rigid",
    unit="rows",
    claim="A stereoisomer with no rotatable bond has exactly one conformer.",
    errors={"several-conformers": "Conformers came from another generator, or from far more noise."},
)


@RIGID.on_batch
def check_rigid_molecules_have_one_conformer(batch: Batch, out: Recorder) -> None:
    batch.count_rows(out)
    sizes = np.diff(batch.starts)
    for row in np.flatnonzero((sizes > 1) & (batch.typical != NONE)).tolist():
        blocks = batch.usable_blocks(row)
        if not any(
            has_rotatable_bond(batch.blocks.elements(block), batch.blocks.bonds(block)) for block in blocks
        ):
            message = (
                f"it has {sizes[row]} conformers, but no acyclic single bond between two non-terminal "
                "heavy atoms"
            )
            out.report(
                "several-conformers",
                message,
                batch.rows.place(row),
                depict=partial(batch.depiction, blocks[0]),
            )
