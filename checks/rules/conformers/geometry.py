"""`conformers.geometry`: the rules on shape as errors, and two more on radicals and fragments.

A release has neither of those two, because the published one holds salts and radicals.
"""

from dataclasses import replace

import numpy as np

from checks.engine.batch import Batch
from checks.engine.claim import WIDESPREAD
from checks.engine.recorder import Recorder
from checks.engine.results import Level
from checks.rules.shared.geometry import SHAPED, Ratios, geometry_check, report_impossible_molecules
from checks.rules.shared.shape_rules import named
from molblocks.graph import count_fragments, fragment_roots
from molblocks.valence import Valences
from schemas.validation.columns import Mask

_SHARED = geometry_check("conformers", SHAPED)
_WARNINGS = {
    "no-bonds": _SHARED.causes["no-bonds"],
    "radical": "Hydrogens were stripped but the valence fields were kept, or a charge or a bond was lost.",
}
_ERRORS = {code: cause for code, cause in _SHARED.causes.items() if code not in (*_WARNINGS, WIDESPREAD)}
_ERRORS["disconnected"] = "The molecule fell apart, or the record holds two. A salt or a hydrate only warns."
GEOMETRY = replace(_SHARED, errors=_ERRORS, warnings=_WARNINGS, widespread=())


@GEOMETRY.on_batch
def check_conformers_are_possible(batch: Batch, out: Recorder[Ratios]) -> None:
    judged, valences = report_impossible_molecules(SHAPED, "accept lone atoms", batch, out)
    _report_radicals(batch, out, valences, judged)
    _report_fragments(batch, out, valences, judged)


def _report_radicals(batch: Batch, out: Recorder, valences: Valences, among: Mask) -> None:
    starts = batch.blocks.molecules.atom_start
    counts = np.diff(np.searchsorted(np.flatnonzero(valences.is_radical), starts))
    for block in batch.needing_a_message(out, "radical", among & (counts > 0), counts.astype(float)):
        atoms = np.flatnonzero(valences.is_radical[starts[block] : starts[block + 1]]).tolist()
        message = f"{named(batch.blocks, block, atoms[:1])} has unpaired electrons"
        message += f" (the first of {len(atoms)} such atoms)" if len(atoms) > 1 else ""
        batch.report(out, "radical", message, block, atoms, value=len(atoms))


def _report_fragments(batch: Batch, out: Recorder, valences: Valences, among: Mask) -> None:
    blocks = batch.blocks
    counts, neutral = count_fragments(blocks.molecules._replace(charges=valences.charges))
    by_level: dict[Level, Mask] = {"error": neutral > 1, "warning": (counts > 1) & (neutral <= 1)}
    values = counts.astype(float)
    for level, marked in by_level.items():
        for block in batch.needing_a_message(out, "disconnected", among & marked, values, level):
            roots = fragment_roots(len(blocks.elements(block)), blocks.bonds(block))
            firsts, sizes = np.unique(roots, return_counts=True)
            atoms = np.flatnonzero(roots == firsts[sizes.argmin()]).tolist()
            first = named(blocks, block, atoms[:1])
            message = f"it has {counts[block]} fragments, and the smallest holds {first}"
            if level == "error":
                message += f"; {neutral[block]} are uncharged and hold carbon, so it is no salt or hydrate"
            batch.report(out, "disconnected", message, block, atoms, value=counts[block], level=level)
