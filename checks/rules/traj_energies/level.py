"""`traj_energies.level`: the energies are rMD17's totals in kcal/mol, going by their size alone."""

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.recorder import Recorder
from checks.rules.shared.trajectories import NOT_IN_RMD17, atoms_of, energies_of
from checks.rules.traj_energies.rmd17 import MIX_UPS
from molblocks.blocks import Floats
from schemas.dataset import LEVEL_RANGE, RMD17_LEVELS

LEVEL = Check(
    "traj_energies.level",
    unit="rows",
    claim=f"Each rMD17 molecule's energies lie within {LEVEL_RANGE} kcal/mol of its known total energy.",
    errors={"wrong-level": "The energies were converted, negated or shifted, or are another molecule's."},
)


@LEVEL.on_batch
def check_energies_are_at_their_level(batch: Batch, out: Recorder) -> None:
    known = atoms_of(batch.context)
    for row, mol_type in enumerate(batch.rows.column("mol_type").to_pylist()):
        energies = energies_of(batch.rows, row)
        frames = np.flatnonzero(np.isfinite(energies))  # The schema check reports the other values.
        if mol_type not in known or not len(frames):
            out.count_unexamined(1, "some rows lack a known molecule or finite energies")
            continue
        if mol_type not in RMD17_LEVELS:
            out.skip(NOT_IN_RMD17)
            continue
        out.count_examined(1)
        level = RMD17_LEVELS[mol_type]
        gaps = np.abs(energies[frames] - level)
        if len(wrong := frames[gaps > LEVEL_RANGE]):
            message = (
                f"it is {energies[wrong[0]]:,.7g}, but the energies of {mol_type} lie within {LEVEL_RANGE} "
                f"kcal/mol of {level:,}; {len(wrong):,} of {len(energies):,} do not"
            )
            cause = _likely_cause(energies[frames], level) if len(wrong) > len(frames) / 2 else ""
            out.report("wrong-level", message + cause, batch.rows.place(row), int(wrong[0]), value=gaps.max())


@np.errstate(over="ignore", invalid="ignore")
def _likely_cause(energies: Floats, level: float) -> str:
    """Return the words for the unit, sign or shift that would put the energies at the level, if any would."""

    def are_near(values: Floats, centre: float) -> bool:
        return bool(np.abs(values - centre).max() <= LEVEL_RANGE)

    if are_near(-energies, level):
        return ": they are negated"
    for name, factor in MIX_UPS.items():
        if are_near(-np.abs(energies) / factor, level):
            return f": they are {'negated, and ' if energies[0] > 0 else ''}scaled by {factor:.6g} ({name})"
    for other, its_level in RMD17_LEVELS.items():
        if are_near(energies, its_level):
            return f": they are at the level of {other}"
    mean = float(energies.mean())
    return f": they are shifted by about {mean - level:+,.0f}" if are_near(energies, mean) else ""
