"""The geometry axis's reference: RDKit's GetBestRMS between all conformers of a molecule."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from gce_eval.estimators import Array
from molblocks.blocks import HYDROGEN, Blocks
from molblocks.rmsd import superposed_matrix
from molblocks.scanner import scan
from molblocks.symmetry import TooSymmetric, automorphisms


def rmsd_matrices(mol_blocks: pa.Array, counts: Array) -> list[Array | str]:
    """For each molecule, whose `counts` blocks follow one another, its matrix or why it has none."""
    blocks, borders = scan(mol_blocks), np.concatenate([[0], np.cumsum(counts)])
    atom_start, xyz = blocks.molecules.atom_start, blocks.molecules.xyz
    # Nearly always a molecule's blocks differ in coordinates alone; RDKit then reads only the first.
    plain = (
        blocks.ok & ~blocks.declared_2d & (blocks.chemistry == blocks.chemistry[borders[:-1]].repeat(counts))
    )
    plain[np.searchsorted(atom_start, np.flatnonzero(blocks.molecules.elements == HYDROGEN), "right") - 1] = (
        False
    )
    all_plain = np.logical_and.reduceat(plain, borders[:-1]).tolist()
    results: list[Array | str] = []
    with rdBase.BlockLogs():
        for (start, stop), is_plain in zip(pairwise(borders.tolist()), all_plain, strict=True):
            try:
                if is_plain:
                    Chem.SanitizeMol(molecule := _parse(blocks, start))
                    conformers = xyz[atom_start[start] : atom_start[stop]].reshape(stop - start, -1, 3)
                else:
                    molecule, conformers = _merge(blocks, start, stop)
                results.append(superposed_matrix(conformers, automorphisms(molecule)))
            except (ValueError, RuntimeError, TooSymmetric) as error:  # the first two are also RDKit's
                results.append(f"{type(error).__name__}: {error}")
    return results


def _merge(blocks: Blocks, start: int, stop: int) -> tuple[Chem.Mol, Array]:
    """The first conformer's graph, and every conformer's coordinates, without hydrogens."""
    for block in range(start, stop):
        if not blocks.ok[block]:
            cause = blocks.problems[block].detail if block in blocks.problems else "it is missing"
            raise ValueError(f"conformer {block - start} cannot be read: {cause}")
    molecules = [Chem.RemoveHs(_parse(blocks, block)) for block in range(start, stop)]
    if len({molecule.GetNumAtoms() for molecule in molecules}) > 1:
        raise ValueError("Failed to merge conformers: atom counts do not match")  # the toolkit's entry
    if not all(molecule.GetConformer().Is3D() for molecule in molecules):
        raise ValueError("a conformer is not 3D")
    return molecules[0], np.array([molecule.GetConformer().GetPositions() for molecule in molecules])


def _parse(blocks: Blocks, block: int) -> Chem.Mol:
    molecule = Chem.MolFromMolBlock(blocks.text(block), removeHs=False, sanitize=False)
    if molecule is None:
        raise ValueError("RDKit cannot read a conformer")
    return molecule
