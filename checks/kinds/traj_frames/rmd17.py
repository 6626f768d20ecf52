"""`traj_frames.rmd17`: compare the coordinates with the rMD17 files that they were taken from."""

import numpy as np

from checks.common.rmd17 import molecules_with_reference, without_reference
from checks.common.trajectories import frames_with_right_atoms
from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder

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
