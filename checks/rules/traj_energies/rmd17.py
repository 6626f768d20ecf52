"""`traj_energies.rmd17`: compare the energies with the rMD17 files that they were taken from."""

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.rules.shared.trajectories import (
    energies_of,
    molecules_with_reference,
    names_of_molecules,
    say_if_a_reference_is_missed,
    without_reference,
)
from molblocks.blocks import Floats

UNITS = {"eV": 0.0433641, "hartree": 0.00159360, "kJ/mol": 4.184, "meV": 43.3641}
"""The value of 1 kcal/mol in each unit."""
MIX_UPS = UNITS | {
    f"taken for {name}, and converted to kcal/mol again": 1 / size for name, size in UNITS.items()
}
"""The factor by which each mistake about the unit multiplies the energies."""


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
    worst={"float32-cast": np.abs, "values-differ": np.abs},
    unless=without_reference,
    needs=names_of_molecules,
    end_step=say_if_a_reference_is_missed,
)


@ENERGIES.on_batch
def check_energies_are_rmd17s(batch: Batch, out: Recorder) -> None:
    rows, present = batch.rows, batch.rows.present("energies")
    for mol_type, among, reference in molecules_with_reference(batch, out):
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
                message = f"{values}; {len(unequal):,} of {len(ours):,} differ{cause}"
                out.report(code, message, rows.place(row), first, value=ours[first] - theirs[first])


def _how_they_differ(ours: Floats, theirs: Floats, old: Floats | None) -> tuple[str, str]:
    """Recognise a common mistake. Return its finding code, and the words to add to the message."""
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
            unit = "".join(
                f" ({name})" for name, size in MIX_UPS.items() if abs(factors[0] / size - 1) < 1e-4
            )
            return "other-unit", f": they are rMD17's times {factors[0]:.6g}{unit}"
    return "values-differ", ""
