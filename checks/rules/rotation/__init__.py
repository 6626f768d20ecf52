"""The checks of the kind `rotation`, and the figures of `rotation.counts`."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from checks.engine.review import FindingKey
from checks.rules.rotation.duplicates import DUPLICATES
from checks.rules.rotation.torsions import TORSIONS
from checks.rules.shared.counts import Counts
from checks.rules.shared.geometry import SHAPED, geometry_check
from checks.rules.shared.kind import KindChecks
from checks.rules.shared.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    COPY_WARNINGS,
    ROW_ERRORS,
    ROW_WARNINGS,
    check_rows_hold_one_molecule,
    report_copies_within_rows,
)
from molblocks.blocks import HYDROGEN
from schemas.card import Figure

MOLBLOCKS = Check(
    "rotation.molblocks",
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS
    | ROW_WARNINGS
    | {"explicit-hydrogen": "A hydrogen could not be removed; the card counts 11 such blocks."}
    | COPY_WARNINGS,
    widespread=("same-coordinates",),
)


@MOLBLOCKS.on_batch
def check_scans_hold_one_molecule(batch: Batch, out: Recorder) -> None:
    check_rows_hold_one_molecule(batch, out)
    for block in batch.needing_a_message(out, "explicit-hydrogen", batch.signature.hydrogens > 0):
        atoms = np.flatnonzero(batch.blocks.elements(block) == HYDROGEN).tolist()
        message = f"it has {len(atoms)} explicit H, first at atom {atoms[0]}"
        batch.report(out, "explicit-hydrogen", message, block, atoms)
    out.count_at_risk(batch.rows_with(batch.blocks.ok & (batch.conformers > 0)))
    report_copies_within_rows(batch, out)


@dataclass
class RotationCounts(Counts):
    in_words = "rows, conformers, files, rows per shard and blocks with an explicit hydrogen"
    table_columns = (("rows_per_shard", "shard"),)

    rows_per_shard: Counter[int] = field(default_factory=Counter)
    blocks_with_hydrogen: int = 0
    unread_blocks: list[FindingKey] = field(default_factory=list)

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        self.rows_per_shard.update(batch.rows.value_counts("shard"))
        self.blocks_with_hydrogen += int(np.count_nonzero(batch.signature.hydrogens))
        # A faulty block leaves the total unknown, unless it is waived: then it counts as having no hydrogen.
        unwaived = (fault for fault in batch.faults_behind(~batch.blocks.ok) if not out.is_waived(fault))
        for fault in islice(unwaived, 1):
            self.unread_blocks.append(fault)
            self.unknown["blocks_with_hydrogen"] += 1

    def blame_for(self, figure: str, stated: Figure, gathered: Gathered[Self]) -> FindingKey | None:
        """Blame the first faulty block. One is enough, since any other unwaived fault fails the run too."""
        if (figure, stated) != ("blocks_with_hydrogen", self.blocks_with_hydrogen):
            return None
        faults = ((part, fault) for part, counts in gathered.by_part() for fault in counts.unread_blocks)
        return next((fault._replace(place=part.locate(fault.place)) for part, fault in faults), None)

    def figures(self, rows: int) -> dict[str, Any]:
        return super().figures(rows) | {"blocks_with_hydrogen": self.blocks_with_hydrogen}


CHECKS = KindChecks(
    [MOLBLOCKS, geometry_check("rotation", SHAPED), DUPLICATES, TORSIONS],
    counts=RotationCounts,
)
