"""What the checks of a row's conformers share: well-formed blocks, one molecule, and the counting of rows."""

from collections import defaultdict

import numpy as np

from checks.engine.batch import Batch
from checks.engine.claim import skipped
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from molblocks.blocks import HYDROGEN
from molblocks.constitution import Constitution
from molblocks.elements import symbols_of
from molblocks.ensembles import NONE
from schemas.validation.columns import Mask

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
    "bonds-differ": "Bonds were perceived from each geometry on its own, a charge was lost, "
    "or a hydrogen came loose."
}
COPY_WARNINGS = {"same-coordinates": "A conformer was stored twice: its coordinates agree to four decimals."}
NO_PAIR = "no row has two conformers to compare"


def report_faulty_blocks(batch: Batch, out: Recorder) -> None:
    blocks = batch.blocks
    null = ~blocks.ok
    null[list(blocks.problems)] = False
    out.count_examined(np.count_nonzero(~null))
    batch.count_unexamined_blocks(out, null)
    by_code: dict[str, Mask] = defaultdict(lambda: np.zeros(len(blocks), np.bool_))
    for block, problem in blocks.problems.items():
        by_code[problem.code][block] = True
    for code, marked in by_code.items():
        for block in batch.needing_a_message(out, code, marked):
            batch.report(out, code, f"the MolBlock is faulty: {blocks.problems[block].detail}", block)
    for block in batch.needing_a_message(out, "declared-2d", blocks.ok & blocks.declared_2d):
        batch.report(
            out, "declared-2d", "its header says 2D, but its coordinates are 3D", block, is_drawn=False
        )


def _heavy_atom_difference(batch: Batch, block: int, typical: int) -> str:
    """Describe the first difference between the heavy atoms of two blocks."""
    ours, theirs = (symbols_of(e[e != HYDROGEN]) for e in map(batch.blocks.elements, (block, typical)))
    other = f"conformer {batch.conformer(typical)}"
    if len(ours) != len(theirs):
        return f"it has {len(ours)} heavy atoms, but {other} has {len(theirs)}"
    at = next(index for index in range(len(ours)) if ours[index] != theirs[index])
    return f"heavy atom {at} is {ours[at]}, but {theirs[at]} in {other}"


def check_rows_hold_one_molecule(batch: Batch, out: Recorder) -> None:
    report_faulty_blocks(batch, out)
    hydrogens = batch.signature.hydrogens
    for block in batch.needing_a_message(out, "atoms-differ", batch.blocks.ok & ~batch.usable):
        typical = int(batch.typical[batch.owners[block]])
        batch.report(out, "atoms-differ", _heavy_atom_difference(batch, block, typical), block, other=typical)
    for block in batch.needing_a_message(out, "bonds-differ", batch.usable & ~batch.like_typical):
        typical = int(batch.typical[batch.owners[block]])
        other = f"conformer {batch.conformer(typical)}"
        if hydrogens[block] != hydrogens[typical]:
            message = f"it has {hydrogens[block]} explicit H, but {other} has {hydrogens[typical]}"
            batch.report(out, "bonds-differ", message, block, other=typical)
        else:
            ours, theirs = Constitution.of(batch.blocks, block), Constitution.of(batch.blocks, typical)
            message, atoms = ours.difference_from(theirs, other)
            batch.report(out, "bonds-differ", message, block, atoms, other=typical)


def report_copies_within_rows(batch: Batch, out: Recorder) -> None:
    copies = batch.earlier_copies
    for block in batch.needing_a_message(out, "same-coordinates", copies != NONE):
        message = f"it has the same coordinates as conformer {batch.conformer(copies[block])}"
        batch.report(out, "same-coordinates", message, block, other=int(copies[block]))


def count_compared_rows(batch: Batch, out: Recorder, compared: Mask, among: Mask | None = None) -> None:
    """Count the `compared` rows as examined, and the rows with an unusable block as unexamined.

    Any other row has nothing to compare, and is neither. The caller accounts for the rows outside `among`.
    """
    batch.count_unusable_rows(out, among)
    out.count_examined(np.count_nonzero(compared) - batch.rows_with(compared[batch.owners] & ~batch.usable))


def skip_if_nothing_was_compared(gathered: Gathered, out: Recorder, reason: str = NO_PAIR) -> None:
    """Skip the check if a fully read config had nothing to compare, so that the audit is still complete."""
    has_rows = gathered.context.source.configs[out.check.subject].rows
    if has_rows and gathered.is_whole and not gathered.tallies[out.id].examined:
        out.skip(skipped(reason))
