"""`traj_frames.molblocks`: each frame is a well-formed 3D block with its molecule's atoms in order."""

import numpy as np

from checks.common.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    report_faulty_blocks,
)
from checks.common.trajectories import atoms_of, frames_with_right_atoms, molecules_in
from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from molblocks.elements import symbols_of

MOLBLOCKS = Check(
    "traj_frames.molblocks",
    unit="rows",
    claim="Each frame is one well-formed V2000 block with 3D coordinates and all atoms, "
    "in rMD17's or the declared order.",
    errors=BLOCK_ERRORS
    | {"atoms-differ": "Hydrogens were removed, atoms renumbered, or molecules mixed up."},
    warnings=BLOCK_WARNINGS,
)


@MOLBLOCKS.on_batch
def check_frames_have_their_molecules_atoms(batch: Batch, out: Recorder) -> None:
    report_faulty_blocks(batch, out)
    for mol_type, among in molecules_in(batch):
        wrong = among & batch.blocks.ok
        wrong[frames_with_right_atoms(batch, mol_type, among)[0]] = False
        for row in np.flatnonzero(wrong).tolist():
            found = "".join(symbols_of(batch.blocks.elements(row)))
            batch.report(
                out,
                "atoms-differ",
                f"its atoms are {found:.80}, not {atoms_of(batch.context)[mol_type]:.80}",
                row,
            )
