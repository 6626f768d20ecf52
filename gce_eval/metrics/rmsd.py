"""Compute the geometry axis's reference, which is RDKit's GetBestRMS between all conformers of a molecule."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from gce_eval.arrays import Array
from molblocks.blocks import HYDROGEN, Blocks
from molblocks.rmsd import superposed_matrix
from molblocks.scanner import scan
from molblocks.symmetry import TooSymmetric, automorphisms

# These sanitising steps are skipped for speed, because they neither fail nor change which atoms match.
_SKIPPED_STEPS = (
    Chem.SANITIZE_SETCONJUGATION | Chem.SANITIZE_SETHYBRIDIZATION | Chem.SANITIZE_CLEANUPATROPISOMERS
)


def rmsd_matrices(mol_blocks: pa.Array, counts: Array) -> list[Array | str]:
    """Return each molecule's RMSD matrix, or the reason why it has none. `counts` splits up the MolBlocks."""
    blocks, borders = scan(mol_blocks), np.concatenate([[0], np.cumsum(counts)])
    atom_start, xyz = blocks.molecules.atom_start, blocks.molecules.xyz
    # A molecule's blocks nearly always differ only in their coordinates. RDKit then parses just the first.
    like_first = blocks.chemistry == blocks.chemistry[borders[:-1]].repeat(counts)
    plain = blocks.ok & ~blocks.declared_2d & like_first
    hydrogens = np.flatnonzero(blocks.molecules.elements == HYDROGEN)
    plain[np.searchsorted(atom_start, hydrogens, "right") - 1] = False
    all_plain = np.logical_and.reduceat(plain, borders[:-1]).tolist()
    firsts = iter(mol_blocks.take(borders[:-1][all_plain]).cast(pa.large_binary()).to_pylist())
    results: list[Array | str] = []
    with rdBase.BlockLogs():
        for (start, stop), is_plain in zip(pairwise(borders.tolist()), all_plain, strict=True):
            try:
                if is_plain:
                    Chem.SanitizeMol(molecule := _parse(next(firsts)), Chem.SANITIZE_ALL ^ _SKIPPED_STEPS)
                    conformers = xyz[atom_start[start] : atom_start[stop]].reshape(stop - start, -1, 3)
                else:
                    molecule, conformers = _merge(blocks, start, stop)
                results.append(superposed_matrix(conformers, automorphisms(molecule)))
            except (ValueError, RuntimeError, TooSymmetric) as error:  # RDKit raises the first two.
                results.append(f"{type(error).__name__}: {error}")
    return results


def _merge(blocks: Blocks, start: int, stop: int) -> tuple[Chem.Mol, Array]:
    """Return the first conformer's graph and every conformer's coordinates, all without hydrogens."""
    for block in range(start, stop):
        if not blocks.ok[block]:
            cause = blocks.problems[block].detail if block in blocks.problems else "it is missing"
            raise ValueError(f"conformer {block - start} cannot be read: {cause}")
    molecules = [Chem.RemoveHs(_parse(blocks.text(block))) for block in range(start, stop)]
    if len({molecule.GetNumAtoms() for molecule in molecules}) > 1:
        raise ValueError("Failed to merge conformers: atom counts do not match")  # The toolkit's words.
    if not all(molecule.GetConformer().Is3D() for molecule in molecules):
        raise ValueError("a conformer is not 3D")
    return molecules[0], np.array([molecule.GetConformer().GetPositions() for molecule in molecules])


def _parse(text: str | bytes) -> Chem.Mol:
    molecule = Chem.MolFromMolBlock(text, removeHs=False, sanitize=False)
    if molecule is None:
        raise ValueError("RDKit cannot read a conformer")
    return molecule
