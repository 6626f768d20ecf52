"""`chirality.parents`: the stereoisomers of one parent are the same molecule."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.recorder import Recorder, Totals
from molblocks.ensembles import NONE
from molblocks.graph import skeleton_signature
from schemas.loading.rows import Place


@dataclass
class _Skeletons(Totals):
    rows: list[tuple[str, int, Place]] = field(default_factory=list)
    """For each row: its parent's id, a hash of its heavy atoms and their bonds, and its place."""


PARENTS = Check(
    "chirality.parents",
    unit="rows",
    claim="The stereoisomers of a parent have the same heavy atoms and bonds.",
    warnings={"other-molecule": "A row was filed under the wrong parent, or is another salt or tautomer."},
    judged_at_end=True,
    totals=_Skeletons,
)


@PARENTS.on_batch
def gather_skeletons(batch: Batch, out: Recorder[_Skeletons]) -> None:
    named = batch.rows.present("mol_id")
    batch.count_rows(out, named)
    out.count_unexamined(np.count_nonzero(~named), "some rows have no mol_id")
    for row in np.flatnonzero(named & (batch.typical != NONE)).tolist():
        block = batch.typical[row]
        signature = int(skeleton_signature(batch.blocks.elements(block), batch.blocks.bonds(block)))
        out.totals.rows.append((batch.rows.value("mol_id", row), signature, batch.rows.place(row)))


@PARENTS.at_end
def check_stereoisomers_share_a_skeleton(_: Context, out: Recorder[_Skeletons]) -> None:
    parents: defaultdict[str, list[tuple[int, Place]]] = defaultdict(list)
    for mol_id, signature, place in out.totals.rows:
        parents[mol_id].append((signature, place))
    for members in parents.values():
        usual = Counter(signature for signature, _ in members).most_common(1)[0][0]
        sibling = next(place for signature, place in members if signature == usual)
        for signature, place in members:
            if signature != usual:
                message = (
                    f"its heavy atoms or their bonds are not those of {sibling.name}, of the same parent"
                )
                out.report("other-molecule", message, place)
