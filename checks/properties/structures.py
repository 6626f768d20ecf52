"""MolBlocks: well-formed, the same molecule throughout a row and a parent, hydrogens as the card says."""

from collections import Counter, defaultdict

import numpy as np
from rdkit import Chem

from checks.context import Context
from checks.declaration import Stage, check, step
from checks.subjects import Batch
from checks.tally import Tally
from molblocks.blocks import HYDROGEN
from molblocks.ensembles import NONE, earlier_copies
from molblocks.graph import skeleton_signature
from schemas.loading.rows import Place

BLOCK_ERRORS = {
    "malformed": "The text was cut, stripped or edited.",
    "bad-number": "A coordinate is NaN or too large for its columns, or the text was edited.",
    "text-after-end": "An SD file's record, or two molecules, were stored as one block.",
    "no-atoms": "An empty molecule was written after a failure.",
    "not-an-element": "A fragment's attachment point or a query atom was left in.",
    "bond-type": "A dative or otherwise non-standard bond was written.",
    "v3000": "RDKit switches to V3000 for dative bonds, huge coordinates and over 999 atoms.",
    "flat": "A 2D drawing was stored in place of a conformer.",
    "too-large": "The value is not one molecule.",
}
BLOCK_WARNINGS = {"declared-2d": "The writer did not set the header; some readers will drop z."}
ROW_ERRORS = {
    "atoms-differ": "A conformer of another molecule got into the row, or its atoms were renumbered."
}
ROW_WARNINGS = {
    "bonds-differ": "Bonds were perceived from each geometry on its own, or a hydrogen came loose."
}


def symbols(elements: np.ndarray) -> list[str]:
    return [Chem.GetPeriodicTable().GetElementSymbol(number) for number in elements.tolist()]


def report_faulty_blocks(batch: Batch, out: Tally) -> None:
    blocks = batch.blocks
    null = ~blocks.ok
    null[list(blocks.problems)] = False
    out.examine(np.count_nonzero(~null))
    batch.miss_blocks(out, null)
    for block, problem in blocks.problems.items():
        batch.report(out, problem.code, f"the MolBlock is faulty: {problem.detail}", block)
    for block in np.flatnonzero(blocks.ok & blocks.declared_2d).tolist():
        batch.report(out, "declared-2d", "its header says 2D, but its coordinates are 3D", block)


def _heavy_atom_difference(batch: Batch, block: int, typical: int) -> str:
    ours, theirs = (symbols(e[e != HYDROGEN]) for e in map(batch.blocks.elements, (block, typical)))
    other = f"conformer {batch.conformer(typical)}"
    if len(ours) != len(theirs):
        return f"it has {len(ours)} heavy atoms, but {other} has {len(theirs)}"
    at = next(index for index in range(len(ours)) if ours[index] != theirs[index])
    return f"heavy atom {at} is {ours[at]}, but {theirs[at]} in {other}"


@check(
    "chirality.molblocks",
    Stage.BATCH,
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS | ROW_WARNINGS,
)
def check_rows_hold_one_molecule(batch: Batch, out: Tally) -> None:
    report_faulty_blocks(batch, out)
    hydrogens = batch.signature.hydrogens
    for block in np.flatnonzero(batch.blocks.ok & ~batch.like_typical).tolist():
        typical = int(batch.typical[batch.owners[block]])
        other = f"conformer {batch.conformer(typical)}"
        if not batch.usable[block]:
            batch.report(
                out, "atoms-differ", _heavy_atom_difference(batch, block, typical), block, other=typical
            )
        elif hydrogens[block] != hydrogens[typical]:
            message = f"it has {hydrogens[block]} hydrogens, but {other} has {hydrogens[typical]}"
            batch.report(out, "bonds-differ", message, block, other=typical)
        else:
            batch.report(out, "bonds-differ", f"its bonds are not those of {other}", block, other=typical)


@check(
    "rotation.molblocks",
    Stage.BATCH,
    unit="conformers",
    claim="Each conformer is one well-formed V2000 block with 3D coordinates and its row's heavy atoms.",
    errors=BLOCK_ERRORS | ROW_ERRORS,
    warnings=BLOCK_WARNINGS
    | ROW_WARNINGS
    | {
        "explicit-hydrogen": "A hydrogen could not be removed; the card counts 11 such blocks.",
        "same-coordinates": "A conformer was stored twice.",
    },
)
def check_scans_hold_one_molecule(batch: Batch, out: Tally) -> None:
    check_rows_hold_one_molecule(batch, out)
    for block in np.flatnonzero(batch.signature.hydrogens).tolist():
        atoms = np.flatnonzero(batch.blocks.elements(block) == HYDROGEN).tolist()
        batch.report(
            out,
            "explicit-hydrogen",
            f"it has {len(atoms)} explicit H, first at atom {atoms[0]}",
            block,
            atoms,
        )
    copies = earlier_copies(batch.blocks.molecules, batch.starts)
    for block in np.flatnonzero(copies != NONE).tolist():
        message = f"it has the same coordinates as conformer {batch.conformer(copies[block])}"
        batch.report(out, "same-coordinates", message, block, other=int(copies[block]))


@check(
    "chirality.hydrogens",
    Stage.BATCH,
    unit="conformers",
    claim="Hydrogens are explicit.",
    errors={"no-hydrogens": "The block was read and written again with RDKit's default, removeHs=True."},
    warnings={"some-implicit": "A hydrogen was dropped, or a charge or radical was lost."},
)
def check_hydrogens_are_explicit(batch: Batch, out: Tally) -> None:
    out.examine(np.count_nonzero(batch.usable))
    batch.miss_blocks(out, ~batch.usable)
    for block in np.flatnonzero(batch.usable).tolist():
        implicit, explicit = batch.structure(block).implicit_hydrogens(), batch.signature.hydrogens[block]
        if implicit and not explicit:
            batch.report(out, "no-hydrogens", f"it has no hydrogen atoms, but should have {implicit}", block)
        elif implicit:
            batch.report(
                out, "some-implicit", f"{implicit} of its {implicit + explicit} hydrogens are implicit", block
            )


@check(
    "chirality.parents",
    Stage.BATCH,
    unit="rows",
    claim="The stereoisomers of a parent have the same heavy atoms and bonds.",
    warnings={"other-molecule": "A row was filed under the wrong parent, or is another salt or tautomer."},
    gathers=True,
)
def gather_skeletons(batch: Batch, out: Tally) -> None:
    named = batch.rows.present("mol_id")
    batch.count_rows(out, named)
    out.miss(np.count_nonzero(~named), "some rows have no mol_id")
    skeletons = []
    for row in np.flatnonzero(named & (batch.typical != NONE)).tolist():
        block = batch.typical[row]
        signature = int(skeleton_signature(batch.blocks.elements(block), batch.blocks.bonds(block)))
        skeletons.append((batch.rows.value("mol_id", row), signature, batch.rows.place(row)))
    out.add("skeletons", skeletons)


@step(["chirality.parents"], Stage.FINISH)
def check_stereoisomers_share_a_skeleton(_: Context, out: Tally) -> None:
    parents: defaultdict[str, list[tuple[int, Place]]] = defaultdict(list)
    for mol_id, signature, place in out.sums.get("skeletons", []):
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
