"""The checks of which molecule a `chirality` row holds: `molblocks`, `hydrogens`, `parents` and `rigid`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import skipped
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.rules.shared.structures import (
    BLOCK_ERRORS,
    BLOCK_WARNINGS,
    ROW_ERRORS,
    ROW_WARNINGS,
    check_rows_hold_one_molecule,
)
from molblocks.ensembles import NONE
from molblocks.graph import has_rotatable_bond, skeleton_signature
from schemas.loading.rows import Place

MOLBLOCKS = Check(
    "chirality.molblocks",
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS | ROW_WARNINGS,
)
MOLBLOCKS.on_batch(check_rows_hold_one_molecule)

HYDROGENS = Check(
    "chirality.hydrogens",
    unit="conformers",
    claim="Hydrogens are explicit.",
    errors={"no-hydrogens": "The block was read and written again with RDKit's default, removeHs=True."},
    warnings={"some-implicit": "A hydrogen was dropped, or a charge or radical was lost."},
    widespread=("some-implicit",),
)


@HYDROGENS.on_batch
def check_hydrogens_are_explicit(batch: Batch, out: Recorder) -> None:
    out.count_examined(np.count_nonzero(batch.usable))
    batch.count_unexamined_blocks(out, ~batch.usable)
    out.count_at_risk(batch.rows_with(batch.usable & (batch.signature.hydrogens > 0)))
    for block in np.flatnonzero(batch.usable).tolist():
        implicit, explicit = batch.structure(block).implicit_hydrogens(), batch.signature.hydrogens[block]
        # A structural formula leaves hydrogens out, so a drawing would show nothing wrong.
        if implicit and not explicit:
            message = f"it has no hydrogen atoms, but should have {implicit}"
            batch.report(out, "no-hydrogens", message, block, is_drawn=False)
        elif implicit:
            message = f"{implicit} of its {implicit + explicit} hydrogens are implicit"
            batch.report(out, "some-implicit", message, block, is_drawn=False)


@dataclass
class _Skeletons(Totals):
    rows: list[tuple[str, int, Place]] = field(default_factory=list)
    """The parent's id, a hash of the heavy atoms and their bonds, and the place of each row."""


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
    batch.count_unusable_rows(out, named)
    out.count_unexamined(np.count_nonzero(~named), "some rows have no mol_id")
    is_judged = named & (batch.typical != NONE)
    is_judged[batch.owners[~batch.usable]] = False
    for row in np.flatnonzero(is_judged).tolist():
        block = batch.typical[row]
        signature = int(skeleton_signature(batch.blocks.elements(block), batch.blocks.bonds(block)))
        out.totals.rows.append((batch.rows.value("mol_id", row), signature, batch.rows.place(row)))


@PARENTS.at_end
def check_stereoisomers_share_a_skeleton(gathered: Gathered[_Skeletons], out: Recorder) -> None:
    parents: defaultdict[str, list[tuple[int, Place]]] = defaultdict(list)
    for part, skeletons in gathered.by_part():
        for mol_id, signature, place in skeletons.rows:
            parents[mol_id].append((signature, part.locate(place)))
    families = [members for members in parents.values() if len(members) > 1]
    if parents and gathered.is_whole and not families:
        out.skip(skipped("no parent has two stereoisomers to compare"))
    for members in families:
        out.count_examined(len(members))
        usual = Counter(signature for signature, _ in members).most_common(1)[0][0]
        sibling = next(place for signature, place in members if signature == usual)
        for signature, place in members:
            if signature != usual:
                message = (
                    f"its heavy atoms or their bonds are not those of {sibling.name}, of the same parent"
                )
                out.report("other-molecule", message, place)


RIGID = Check(
    "chirality.rigid",
    unit="rows",
    claim="A stereoisomer with no rotatable bond has exactly one conformer.",
    errors={"several-conformers": "Conformers came from another generator, or from far more noise."},
)


@RIGID.on_batch
def check_rigid_molecules_have_one_conformer(batch: Batch, out: Recorder) -> None:
    batch.count_rows(out)
    sizes = np.diff(batch.starts)
    for row in np.flatnonzero((sizes > 1) & (batch.typical != NONE)).tolist():
        blocks = batch.usable_blocks(row)
        if not any(
            has_rotatable_bond(batch.blocks.elements(block), batch.blocks.bonds(block)) for block in blocks
        ):
            message = (
                f"it has {sizes[row]} conformers, but no acyclic single bond between two non-terminal "
                "heavy atoms"
            )
            depict = partial(batch.depiction, blocks[0])
            out.report("several-conformers", message, batch.rows.place(row), depict=depict)
