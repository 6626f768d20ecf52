"""Decide which rows can be compared with rMD17, for the checks of both frames and energies."""

from collections.abc import Iterator

import numpy as np

from checks.common.trajectories import molecules_in
from checks.engine.batch import Batch
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from schemas.dataset import MOL_TYPES
from schemas.loading.parts import read_index
from schemas.sources.rmd17.reference import Reference
from schemas.validation.columns import Mask

NO_REFERENCE = "no rMD17 reference was named (--rmd17)"
NOT_IN_RMD17 = skipped("rMD17 does not have the molecules that the card file declares")


def without_reference(context: Context, config: str) -> WhyNotRun | None:
    """Say why a config cannot be compared with rMD17. Declared molecules need no reference."""
    if context.reference:
        return None
    if declared := dict(context.card.shape.molecules):
        files = context.source.configs[config]
        index, lost = read_index(files)
        if not lost and not files.shortfall and set(index.value_counts("mol_type")) <= set(declared):
            return NOT_IN_RMD17
    return WhyNotRun(NO_REFERENCE, lacks_input=context.require_complete)


def molecules_with_reference(batch: Batch, out: Recorder) -> Iterator[tuple[str, Mask, Reference]]:
    """Yield each molecule that can be compared, with its rows. Count the other rows as unexamined."""
    reference, molecules = batch.context.reference, dict(molecules_in(batch))
    assert reference is not None
    known = sum(map(np.count_nonzero, molecules.values()))
    out.count_unexamined(len(batch.rows) - known, "some rows name no known molecule")
    for mol_type, among in molecules.items():
        if mol_type not in MOL_TYPES:
            out.why_not_run = NOT_IN_RMD17
        elif mol_type in reference.frames:
            yield mol_type, among, reference
        elif mol_type in reference.problems:
            out.cannot_run(reference.problems[mol_type])
            out.count_unexamined(np.count_nonzero(among), "the reference is bad")
        else:
            out.count_unexamined(np.count_nonzero(among), f"the reference has no {mol_type}.npz")
