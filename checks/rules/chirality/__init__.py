"""The checks of the kind `chirality`, and the figures of `chirality.counts`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from checks.rules.chirality.cip import CIP
from checks.rules.chirality.molecules import HYDROGENS, MOLBLOCKS, PARENTS, RIGID
from checks.rules.chirality.noise import NOISE
from checks.rules.chirality.rmsd import RMSD
from checks.rules.shared.counts import Counts
from checks.rules.shared.duplicates import duplicates_check
from checks.rules.shared.geometry import NOISY, geometry_check
from checks.rules.shared.kind import KindChecks
from schemas.keys import ACHIRAL


@dataclass
class ChiralityCounts(Counts):
    in_words = "rows, conformers, files, parents and their stereoisomers, achiral and single-conformer rows"

    rows_per_parent: Counter[str] = field(default_factory=Counter)
    achiral: int = 0

    def count(self, batch: Batch, out: Recorder) -> None:
        super().count(batch, out)
        rows = batch.rows
        self.rows_per_parent.update(rows.value_counts("mol_id"))
        self.achiral += pc.sum(pc.ends_with(rows.column("key"), f"_{ACHIRAL}")).as_py() or 0
        self.unknown_unless(rows.present("mol_id"), "parents", "stereoisomers_per_parent")
        self.unknown_unless(rows.present("key"), "achiral")
        self.unknown_unless(rows.present("mol_blocks"), "single_conformer_percent")

    def figures(self, rows: int) -> dict[str, Any]:
        return super().figures(rows) | {
            "parents": len(self.rows_per_parent),
            "achiral": self.achiral,
            "single_conformer_percent": 100 * self.conformers_per_row[1] / rows,
            "stereoisomers_per_parent": Counter(self.rows_per_parent.values()),
        }


CHECKS = KindChecks(
    [
        MOLBLOCKS,
        geometry_check("chirality", NOISY),
        duplicates_check("chirality"),
        HYDROGENS,
        PARENTS,
        CIP,
        RMSD,
        RIGID,
        NOISE,
    ],
    counts=ChiralityCounts,
)
