"""The checks of the kind `traj_frames`: each frame has its molecule's atoms, and rMD17's coordinates."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.rules.shared.counts import Counts
from checks.rules.shared.geometry import RELAXED, geometry_check
from checks.rules.shared.kind import KindChecks
from checks.rules.shared.structures import BLOCK_ERRORS, BLOCK_WARNINGS, report_faulty_blocks
from checks.rules.shared.trajectories import (
    atoms_of,
    frames_with_right_atoms,
    molecules_in,
    molecules_with_reference,
    names_of_molecules,
    say_if_a_reference_is_missed,
    without_reference,
)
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
            message = f"its atoms are {found:.80}, not {atoms_of(batch.context)[mol_type]:.80}"
            batch.report(out, "atoms-differ", message, row)


COORDINATE_TOLERANCE = 5e-5 + 1e-9
"""The tolerance in Å.

In floating point, a value that ends in 5 at the fifth decimal is slightly more than 5e-5 from its text.
"""

COORDINATES = Check(
    "traj_frames.rmd17",
    unit="rows",
    claim="Each frame's coordinates are within 5e-5 Å of rMD17's.",
    errors={
        "coordinates-differ": "Frames were reordered, centred, aligned, or rounded once more.",
        "no-such-frame": "`frame_idx` holds something else, such as rMD17's `old_indices`.",
    },
    unless=without_reference,
    needs=names_of_molecules,
    end_step=say_if_a_reference_is_missed,
)


@COORDINATES.on_batch
def check_coordinates_are_rmd17s(batch: Batch, out: Recorder) -> None:
    indices, numbered = batch.rows.integers("frame_idx"), batch.rows.present("frame_idx")
    for mol_type, among, reference in molecules_with_reference(batch, out):
        out.count_unexamined(np.count_nonzero(among & ~numbered), "some rows have no frame_idx")
        left = among & numbered
        rows, atoms = frames_with_right_atoms(batch, mol_type, left)
        left[rows] = False
        batch.count_unexamined_blocks(out, left)
        out.count_examined(len(rows))
        frames = reference.frames[mol_type]
        exists = (indices[rows] >= 0) & (indices[rows] < frames)
        for row in rows[~exists].tolist():
            batch.report(
                out, "no-such-frame", f"frame_idx is {indices[row]}, but rMD17 has {frames:,} frames", row
            )
        rows, ours = rows[exists], batch.blocks.molecules.xyz.take(atoms[exists], axis=0)
        theirs = np.asarray(reference.array(mol_type, "coords"))[indices[rows]]
        gaps = np.abs(ours - theirs)
        for at in np.flatnonzero(gaps.max(axis=(1, 2), initial=0) > COORDINATE_TOLERANCE).tolist():
            atom, axis = divmod(int(gaps[at].argmax()), 3)
            message = (
                f"{'xyz'[axis]} of atom {atom} is {ours[at, atom, axis]:.4f}, but rMD17 has "
                f"{theirs[at, atom, axis]:.6f} ({gaps[at, atom, axis]:.2g} Å off)"
            )
            batch.report(
                out, "coordinates-differ", message, int(rows[at]), [atom], value=gaps[at, atom, axis]
            )


@dataclass
class FrameCounts(Counts):
    in_words = "rows, files and frames per molecule"
    table_columns = (("frames_per_molecule", "mol_type"),)

    frames_per_molecule: Counter[str] = field(default_factory=Counter)

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        self.frames_per_molecule.update(batch.rows.value_counts("mol_type"))


# Frames are written from coordinates, and the card does not promise that they have bonds.
GEOMETRY = geometry_check("traj_frames", RELAXED, unit="rows", unbonded="guess")
CHECKS = KindChecks([MOLBLOCKS, GEOMETRY, COORDINATES], counts=FrameCounts)
