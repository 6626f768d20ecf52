"""Check, for `chirality.cip`, that a row's conformers agree on E and Z, which keys do not state."""

import numpy as np

from checks.engine.batch import Batch
from checks.engine.recorder import Recorder
from molblocks.torsions import dihedral

CIS_UNDER, TRANS_OVER = 45.0, 135.0
"""A dihedral is cis or trans beyond these angles, in degrees. Between them the bond is too twisted to say."""


def report_mixed_double_bonds(batch: Batch, out: Recorder, row: int) -> None:
    """Report each double bond that is cis in one conformer and trans in another. Blame the rarer form."""
    blocks = np.array([block for block in batch.usable_blocks(row) if batch.like_typical[block]])
    for atoms in batch.structure(blocks[0]).double_bond_dihedrals() if len(blocks) > 1 else ():
        angles = np.abs([dihedral(batch.blocks.xyz(block), *atoms) for block in blocks])
        cis, trans = np.flatnonzero(angles < CIS_UNDER), np.flatnonzero(angles > TRANS_OVER)
        if len(cis) and len(trans):
            odd, usual = (side[0] for side in sorted((cis, trans), key=lambda side: (len(side), -side[0])))
            message = (
                f"the dihedral of atoms {'-'.join(map(str, atoms))}, across a double bond, is "
                f"{angles[odd]:.0f}°, but {angles[usual]:.0f}° in conformer {batch.conformer(blocks[usual])} "
                f"(under {CIS_UNDER:.0f}° and over {TRANS_OVER:.0f}° are two isomers)"
            )
            batch.report(out, "double-bond-differs", message, blocks[odd], atoms[1:3], value=angles[odd])
