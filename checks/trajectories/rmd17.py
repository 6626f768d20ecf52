"""`traj_frames.rmd17` and `traj_energies.rmd17`: the release against the files that it was made from."""

from collections.abc import Iterator

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.trajectories.molecules import Floats, energies_of, frames_with_right_atoms, molecules_in
from schemas.configs import MOL_TYPES
from schemas.model.columns import Mask
from schemas.sources.rmd17 import Reference

COORDINATE_TOLERANCE = 5e-5 + 1e-9
"""Å. A value that ends in 5 at the fifth decimal is a hair over 5e-5 from its text, in floating point."""
UNITS = {"eV": 0.0433641, "hartree": 0.00159360, "kJ/mol": 4.184, "meV": 43.3641}
"""Per kcal/mol."""


def _without_reference(context: Context) -> WhyNotRun | None:
    return None if context.reference else lacking("no rMD17 reference was named (--rmd17)")


def _with_reference(batch: Batch, out: Recorder) -> Iterator[tuple[str, Mask, Reference]]:
    """The molecules that can be compared. The rows of rMD17's others, and of unknown ones, are unexamined."""
    reference, molecules = batch.context.reference, dict(molecules_in(batch))
    assert reference is not None
    known = sum(map(np.count_nonzero, molecules.values()))
    out.count_unexamined(len(batch.rows) - known, "some rows name no known molecule")
    for mol_type, among in molecules.items():
        if mol_type not in MOL_TYPES:
            out.why_not_run = skipped("rMD17 does not have the molecules that the card file declares")
        elif mol_type in reference.frames:
            yield mol_type, among, reference
        elif mol_type in reference.problems:
            out.cannot_run(reference.problems[mol_type])
            out.count_unexamined(np.count_nonzero(among), "the reference is bad")
        else:
            out.count_unexamined(np.count_nonzero(among), f"the reference has no {mol_type}.npz")


COORDINATES = Check(
    "traj_frames.rmd17",
    unit="rows",
    claim="Each frame's coordinates are within 5e-5 Å of rMD17's.",
    errors={
        "coordinates-differ": "Frames were reordered, centred, aligned, or rounded once more.",
        "no-such-frame": "`frame_idx` holds something else, such as rMD17's `old_indices`.",
    },
    unless=_without_reference,
)


@COORDINATES.on_batch
def check_coordinates_are_rmd17s(batch: Batch, out: Recorder) -> None:
    indices, numbered = batch.rows.integers("frame_idx"), batch.rows.present("frame_idx")
    for mol_type, among, reference in _with_reference(batch, out):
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


ENERGIES = Check(
    "traj_energies.rmd17",
    unit="rows",
    claim="The energies equal rMD17's, bit for bit.",
    errors={
        "float32-cast": "This is revision 40c6cfa or earlier, or current data that other code cast "
        "to float32.",
        "other-unit": "The energies were converted from kcal/mol.",
        "shifted": "A mean or a minimum was subtracted.",
        "reordered": "The energies were sorted or shuffled apart from the frames.",
        "old-energies": "rMD17's `old_energies`, those of the original MD17, were taken for `energies`.",
        "length-differs": "Frames were dropped or added.",
        "values-differ": "Values were edited, rounded, or passed through text.",
    },
    unless=_without_reference,
)


@ENERGIES.on_batch
def check_energies_are_rmd17s(batch: Batch, out: Recorder) -> None:
    rows, present = batch.rows, batch.rows.present("energies")
    for mol_type, among, reference in _with_reference(batch, out):
        out.count_unexamined(np.count_nonzero(among & ~present), "some rows have no energies")
        theirs = np.asarray(reference.array(mol_type, "energies"))
        for row in np.flatnonzero(among & present).tolist():
            out.count_examined(1)
            ours = energies_of(rows, row)
            if len(ours) != len(theirs):
                message = f"it has {len(ours):,} energies, but rMD17 has {len(theirs):,}"
                out.report("length-differs", message, rows.place(row))
            elif len(unequal := np.flatnonzero(ours.view(np.uint64) != theirs.view(np.uint64))):
                code, cause = _how_they_differ(ours, theirs, reference.array(mol_type, "old_energies"))
                first = int(unequal[0])
                values = f"it is {float(ours[first])!r}, but rMD17 has {float(theirs[first])!r}"
                out.report(
                    code,
                    f"{values}; {len(unequal):,} of {len(ours):,} differ{cause}",
                    rows.place(row),
                    first,
                    value=ours[first] - theirs[first],
                )


def _how_they_differ(ours: Floats, theirs: Floats, old: Floats | None) -> tuple[str, str]:
    if np.array_equal(ours, theirs.astype(np.float32)):
        return "float32-cast", ": they are rMD17's, cast to float32"
    if old is not None and (np.array_equal(ours, old) or np.array_equal(ours, old.astype(np.float32))):
        return "old-energies", ": they are rMD17's old_energies"
    if np.array_equal(np.sort(ours), np.sort(theirs)):
        return "reordered", ": they are rMD17's, in another order"
    with np.errstate(all="ignore"):
        shifts, factors = ours - theirs, ours / theirs
        if len(ours) > 1 and np.ptp(shifts) < min(1e-6, 1e-3 * abs(shifts[0])):
            return "shifted", f": they are rMD17's, shifted by {shifts[0]:+.6g}"
        if len(ours) > 1 and np.ptp(factors) < 1e-6 * abs(factors[0]) and abs(factors[0] - 1) > 1e-3:
            mix_ups = {f" ({name})": size for name, size in UNITS.items()}
            mix_ups |= {
                f" (taken for {name}, and converted to kcal/mol again)": 1 / size
                for name, size in UNITS.items()
            }
            unit = "".join(name for name, size in mix_ups.items() if abs(factors[0] / size - 1) < 1e-4)
            return "other-unit", f": they are rMD17's times {factors[0]:.6g}{unit}"
    return "values-differ", ""
