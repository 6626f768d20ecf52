"""Mirror every chiral molecule of an SD file that has a ring of three or four, under the card's noise.

    python -m benchmarks.small_rings FILE.sdf

Each molecule's key has the labels that RDKit gives its coordinates before the noise. No noisy original may
fail `chirality.cip`, and every mirror image must.

Metal complexes are counted apart, because their centres need not be tetrahedral. Of the 320 conformers of the
dictionary's 32 complexes, 309 mirror images and 34 originals fail.
The two other originals that fail have an epoxide whose centre RDKit misreads in the noiseless geometry.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rdkit import Chem, rdBase

import checks
from checks.sample import recipes
from checks.sample.faults import mirrored
from molblocks.cip import pinned_stereo_settings
from molblocks.elements import IS_METAL
from schemas.keys import chirality_key

DRAWS = 10
IN_SMALL_RING = Chem.MolFromSmarts("[r3,r4]")


def chiral_molecules(path: str) -> Iterator[tuple[Chem.Mol, dict[int, str]]]:
    """Yield the molecules whose labels change in a mirror, and that a V2000 block can hold."""
    for molecule in Chem.ForwardSDMolSupplier(path, removeHs=False):
        if molecule is None or not molecule.HasSubstructMatch(IN_SMALL_RING):
            continue
        xyz = molecule.GetConformer().GetPositions()
        try:
            labels = recipes.cip_labels(molecule, xyz)
            is_chiral = labels != recipes.cip_labels(molecule, xyz * [-1, 1, 1])
        except RuntimeError:
            continue  # It is a cage beyond the labeller's bound.
        if is_chiral and "V3000" not in recipes.block_of(molecule, xyz):
            yield molecule, labels


def outcomes(keys: list[str], blocks: list[str]) -> Counter[str]:
    """Audit one conformer in each row, and count the rows by the worst of their findings on a label."""
    with tempfile.TemporaryDirectory() as scratch:
        rows, failures = Path(scratch, "chirality/train.parquet"), Path(scratch, "failures.parquet")
        rows.parent.mkdir()
        pq.write_table(pa.table({"key": keys, "mol_blocks": [[block] for block in blocks]}), rows)
        checks.audit(scratch, card="none", only=["chirality.cip"], failures=failures, jobs=1)
        findings = pq.read_table(failures).to_pylist()
    worst = {found["row"]: found["code"] for found in findings if found["code"] == "flat-centre"}
    worst |= {found["row"]: "error" for found in findings if found["level"] == "error"}
    return Counter(worst.get(row, "neither") for row in range(len(keys)))


def has_bond_to_metal(molecule: Chem.Mol) -> bool:
    return any(atom.GetDegree() and IS_METAL[atom.GetAtomicNum()] for atom in molecule.GetAtoms())


def measure(name: str, molecules: list[tuple[Chem.Mol, dict[int, str]]]) -> None:
    rng, keys, blocks = np.random.default_rng(0), [], []
    for number, (molecule, labels) in enumerate(molecules):
        for draw in range(DRAWS):
            noisy = rng.normal(molecule.GetConformer().GetPositions(), recipes.NOISE)
            keys.append(chirality_key(f"CHEMBL{number}", draw, labels))
            blocks.append(recipes.block_of(molecule, noisy))
    print(f"{len(molecules):,} molecules {name}, {len(keys):,} conformers")
    if molecules:
        print("  originals:", dict(outcomes(keys, blocks)))
        print("  mirror images:", dict(outcomes(keys, list(map(mirrored, blocks)))))


def main(path: str) -> None:
    with pinned_stereo_settings(), rdBase.BlockLogs():
        molecules = list(chiral_molecules(path))
    # A ligand bound side-on makes rings of three with its metal, and centres that are not tetrahedral.
    measure("without a bond to a metal", [one for one in molecules if not has_bond_to_metal(one[0])])
    measure("with one", [one for one in molecules if has_bond_to_metal(one[0])])


if __name__ == "__main__":
    main(sys.argv[1])
