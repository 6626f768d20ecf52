"""`rotation.torsions`: the scan angles, against the coordinates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.recorder import Recorder, Totals
from molblocks.ensembles import NONE
from molblocks.torsions import fit_inter_ring_dihedrals

TOLERANCE = 35.0
"""Degrees. xtb's default restraint lets a valid scan lag by 32°, and shuffled angles stray 136° or more."""
GRID_STEP, GRID_TOLERANCE = 2.5, 0.01


@dataclass
class _Angles(Totals):
    finite: int = 0
    on_grid: int = 0


TORSIONS = Check(
    "rotation.torsions",
    unit="rows",
    claim="Some dihedral about an inter-ring bond follows `torsion_deg` within 35°, up to sign and a "
    "constant.",
    warnings={
        "not-followed": "The angles and the conformers were reordered apart, or the angles are in radians.",
        "no-inter-ring-bond": "The molecule is no bi-aryl, or its bonds were perceived wrongly.",
    },
    widespread=("not-followed",),
    totals=_Angles,
)


@TORSIONS.on_batch
def check_angles_describe_the_conformers(batch: Batch, out: Recorder[_Angles]) -> None:
    stated = batch.rows.lists("torsion_deg")
    angles = stated.values.to_numpy(zero_copy_only=False)
    finite = np.isfinite(angles)
    out.totals.finite += int(np.count_nonzero(finite))
    steps = angles[finite] / GRID_STEP
    out.totals.on_grid += int(np.count_nonzero(np.abs(steps - np.rint(steps)) * GRID_STEP <= GRID_TOLERANCE))

    aligned = stated.lengths == np.diff(batch.starts)
    aligned[stated.owners[~finite]] = False
    batch.count_rows(out, aligned)
    out.count_unexamined(np.count_nonzero(~aligned), "some rows lack a finite angle for each conformer")
    by_block = np.zeros(len(batch.blocks))
    by_block[aligned[batch.owners]] = angles[aligned[stated.owners]]
    counted = batch.usable & aligned[batch.owners]
    fit = fit_inter_ring_dihedrals(
        batch.blocks.molecules, batch.starts, batch.typical, counted, by_block, TOLERANCE
    )
    out.rows_at_risk += int(np.count_nonzero(fit.atoms[:, 0] != NONE))
    for row in np.flatnonzero(fit.misfit > TOLERANCE).tolist():
        code, message, atoms = "no-inter-ring-bond", "no acyclic bond joins two rings", []
        if np.isfinite(fit.misfit[row]):
            code, atoms = "not-followed", fit.atoms[row].tolist()
            message = (
                f"the best inter-ring dihedral, atoms {'-'.join(map(str, atoms))}, strays "
                f"{fit.misfit[row]:.1f}° from torsion_deg; the limit is {TOLERANCE:.0f}°"
            )
        out.report(
            code,
            message,
            batch.rows.place(row),
            depict=partial(batch.depiction, batch.typical[row], atoms),
            value=fit.misfit[row],
        )


@TORSIONS.at_end
def measure_grid_share(_: Context, out: Recorder[_Angles]) -> None:
    if out.totals.finite:
        out.measurements["share_on_grid"] = out.totals.on_grid / out.totals.finite
