"""Generated inputs of a realistic size and mix, for the evaluator's benchmarks and tests."""

from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rdkit import Chem
from rdkit.Chem import rdDistGeom, rdMolTransforms

# Stereoisomers per parent, from the dataset card.
PARENTS = {1: 61, 2: 1148, 3: 121, 4: 682, 5: 1891}
RINGS = ("c1ccc({})cc1", "c1cc({})ncc1", "c1sc({})cc1", "c1c(C)cc({})cc1C", "c1ccc2cc({})ccc2c1")
GROUPS = ("C(F)(F)F", "[N+](=O)[O-]", "C(=O)O", "OCC", "C(=O)NC", "Cl", "C(N)=N")


def trajectory(rng, frames, width=128):
    """Embeddings that partly follow energies of rMD17's size and spread."""
    latent = rng.normal(size=(frames, 8))
    rows = 1 + 0.05 * latent @ rng.normal(size=(8, width)) + 0.01 * rng.normal(size=(frames, width))
    return rows.astype(np.float32), -4e5 + 4 * latent[:, 0] + 4 * rng.normal(size=frames)


def stereoisomers(rng, parents, width=128):
    """Keys, conformer counts and embeddings. As on the card: 34% have one conformer, and the mean is 3.5."""
    keys, counts, rows = [], [], []
    sizes = rng.choice(list(PARENTS), parents, p=np.array(list(PARENTS.values())) / sum(PARENTS.values()))
    for parent, size in enumerate(sizes):
        # A parent's stereoisomers are alike in flexibility, which gives some parents 100 conformers.
        typical = 1 if rng.random() < 0.34 else 1 + rng.geometric(1 / 3.85)
        centre, separation = rng.normal(size=width), rng.uniform(0, 0.15)
        for isomer in range(size):
            count = 1 if typical == 1 else int(np.clip(typical + rng.integers(-1, 2), 2, 20))
            keys.append(f"CHEMBL{parent}::en{isomer}_A1:R")
            counts.append(count)
            rows.append(centre + separation * rng.normal(size=width) + 0.1 * rng.normal(size=(count, width)))
    return keys, counts, np.concatenate(rows).astype(np.float32)


def biaryls(rng, molecules, width=128):
    """MolBlocks, torsions and embeddings of bi-aryls with 2 to 20 conformers, 6.5 on average."""
    halves = [ring.format(group) for ring, group in product(RINGS, GROUPS)]
    mol_blocks, torsions = [], []
    for _ in range(molecules):
        first, second = rng.choice(halves, 2)
        molecule = Chem.AddHs(Chem.MolFromSmiles(f"c9{first[1:]}.c9{second[1:]}"))
        rdDistGeom.EmbedMolecule(molecule, randomSeed=int(rng.integers(1 << 30)))
        molecule = Chem.RemoveHs(molecule)
        conformer, dihedral = (
            molecule.GetConformer(),
            molecule.GetSubstructMatch(Chem.MolFromSmarts("a:a-a:a")),
        )
        angles = rng.choice(np.arange(-180, 180, 2.5), min(20, 1 + rng.geometric(1 / 5.7)), replace=False)
        blocks = []
        for angle in angles:
            rdMolTransforms.SetDihedralDeg(conformer, *dihedral, angle)
            conformer.SetPositions(
                conformer.GetPositions() + rng.normal(0, 0.01, (molecule.GetNumAtoms(), 3))
            )
            blocks.append(Chem.MolToMolBlock(molecule))
        mol_blocks.append(blocks)
        torsions.append(angles.astype(np.float32))
    turns = np.deg2rad(np.concatenate(torsions))[:, None] * rng.integers(1, 3, width)
    rows = 2 + np.cos(turns + rng.uniform(0, 6, width)) + 0.3 * rng.normal(size=turns.shape)
    return mol_blocks, torsions, rows.astype(np.float32)


def write_config(root, config, columns, **options):
    (root / config).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), root / config / "train-00000-of-00001.parquet", **options)


def rotation_columns(counts, shards):
    """The narrow columns, for rows that are grouped by shard."""
    counts, shards = np.asarray(counts), np.asarray(shards)
    starts = counts.cumsum() - counts
    _, first, runs = np.unique(shards, return_index=True, return_inverse=True)
    return {
        "key": [f"{row}-R0B0G0_1-R0B0G0_0_1" for row in range(len(counts))],
        "shard": shards.astype(np.int32),
        "n_conformers": counts.astype(np.int32),
        "offset": starts - starts[first][runs],
    }
