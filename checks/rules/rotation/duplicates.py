"""`rotation.duplicates`: each molecule has one row."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from checks.engine.batch import Batch
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from checks.rules.shared.duplicates import (
    NOT_JUDGED,
    GatheredRows,
    Structures,
    duplicates_check,
    gather_signatures,
    report_repeats,
)
from molblocks.ensembles import NONE
from molblocks.graph import skeleton_signatures
from schemas.loading.rows import Place

MOLECULE = "check_molecule"


def gather_molecules(batch: Batch, out: Recorder[Structures]) -> None:
    signatures, is_read = np.full(len(batch.rows), NOT_JUDGED, np.uint64), batch.typical != NONE
    signatures[is_read] = skeleton_signatures(batch.blocks.molecules, batch.typical[is_read])
    gather_signatures(batch, out, **{MOLECULE: pa.array(signatures)})


def check_molecules_differ(structures: Gathered[Structures], out: Recorder) -> None:
    """Warn once for all rows that repeat a molecule, because a combinatorial library may have thousands."""
    gathered, count, first_pairs = GatheredRows(structures), 0, []
    is_copy = report_repeats(gathered, out)
    for repeats, originals in gathered.repeats(MOLECULE):
        # A row that repeats the coordinates too has a finding of its own.
        if len(others := np.flatnonzero(~is_copy[repeats])):
            count += len(others)
            first_pairs.append((repeats[others[0]], originals[others[0]]))
    if count:
        repeat, original = map(gathered.name, min(first_pairs))
        message = (
            f"{count:,} of {gathered.starts[-1]:,} rows hold the molecule of an earlier row; "
            f"the first is {repeat}, which repeats {original}"
        )
        out.report("repeated-molecules", message, Place(out.check.config), value=count, extent=count)


_OF_ANY_KIND = duplicates_check("rotation")
DUPLICATES = replace(
    _OF_ANY_KIND,
    claim=f"{_OF_ANY_KIND.claim} Each molecule has one row.",
    warnings={
        **_OF_ANY_KIND.warnings,
        "repeated-molecules": "The library joined the same two halves under several keys. Molecules are "
        "compared by their heavy atoms and bonds, so stereoisomers count as one.",
    },
    batch_step=gather_molecules,
    end_step=check_molecules_differ,
)
