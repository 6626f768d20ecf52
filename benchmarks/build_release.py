"""Build a synthetic release of the published shape, at any scale, outside the checkout.

    python -m benchmarks.build_release DIR --scale 1 --smiles chembl.csv [--plant]

No two blocks have the same coordinates. Molecules do recur, but never within a batch of `chirality`,
the only place where the audit shares work between rows.
"""

import argparse
import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from rdkit import Chem
from rdkit.Chem import rdForceFieldHelpers, rdMolTransforms

from checks.sample import recipes
from checks.sample.recipes import FIRST_PARENT_ID, MAX_CONFORMERS, PARENTS, RINGS, SHARDS
from schemas.card import Card, load_card, render_card
from schemas.dataset import RMD17_LEVELS
from schemas.kinds import KINDS
from tests.builders.block_writer import Templates, posed
from tests.faults.block_edits import overwritten
from threedcs_common.parallel import map_tasks

PUBLISHED = load_card("published").figures
PARENT_POOL, BIARYL_POOL = 400, 2000
GROUPS = (
    "C(=O)NC(C)C", "S(=O)(=O)N(C)C", "OCC(F)(F)F", "C(=O)OCC", "N9CCOCC9", "c9ccccc9", "C(C)(C)C(=O)O",
    "NC(=O)C(F)F", "OC9CCCC9", "CCOC(C)=O", "C(=O)N9CCC9", "CN(C)CC#N",
)  # fmt: skip
LINKERS = (
    "", "C(C)", "C(=O)NC(C)", "C8CCC(CC8)", "Oc8ccc(cc8)", "Cc8ccc(cc8F)", "C(=O)c8ccc(cc8)",
)  # fmt: skip
"""One stands between each ring and its group. They bring a block to the size that the card's files imply:
7.53 GB for ten million blocks is about 750 bytes each, and with Snappy that takes 33 atoms."""
CHUNK_ROWS = 10_000


def sizes_adding_up(total, most, rng):
    """One size per row, from 1 to `most[row]`, skewed towards small ones."""
    sizes = np.minimum(rng.geometric(min(1, len(most) / total), len(most)), most)
    while gap := min(total, most.sum()) - sizes.sum():
        free = np.flatnonzero(sizes < most if gap > 0 else sizes > 1)
        sizes[rng.permutation(free)[: abs(gap)]] += np.sign(gap)
    return sizes


def lists(sizes, values):
    return pa.ListArray.from_arrays(pa.array(np.concatenate([[0], np.cumsum(sizes)]), pa.int32()), values)


def write(folder, config, number, count, chunks, row_group):
    path = folder / config / f"train-{number:05}-of-{count:05}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, KINDS[config].model.arrow_schema()) as writer:
        for chunk in chunks if row_group else [pa.concat_tables(chunks)]:
            writer.write_table(chunk, row_group or len(chunk))


def _parent(task):
    return recipes.stereoisomer_rows("CHEMBL0", task[1], np.random.default_rng(task[0]), attempts=10)


def chirality(folder, options, rng):
    per_parent = PUBLISHED["chirality"]["stereoisomers_per_parent"]
    isomers = rng.permutation(
        [int(k) for k, n in per_parent.items() for _ in range(round(n * options.scale))]
    )
    smiles = list(PARENTS.values())
    if options.smiles:
        with options.smiles.open() as stream:
            smiles = [row["smiles"] for row in csv.DictReader(stream)]
        smiles = [s for s in rng.permutation(smiles) if Chem.MolFromSmiles(s).GetNumHeavyAtoms() <= 50]
    tasks = list(enumerate(map(str, smiles[: min(PARENT_POOL, len(isomers))])))
    pool = [rows for rows in map_tasks(_parent, tasks, jobs=None) if rows]
    rows = [
        (f"CHEMBL{FIRST_PARENT_ID + parent}", str(en_id), source[en_id % len(source)])
        for parent, (count, source) in enumerate(zip(isomers, itertools.cycle(pool)))
        for en_id in range(count)
    ]
    most = np.array([len(source["mol_blocks"]) for *_, source in rows])
    sizes = sizes_adding_up(round(PUBLISHED["chirality"]["conformers"] * options.scale), most, rng)
    templates = Templates(
        [b for (*_, row), n in zip(rows, sizes, strict=True) for b in row["mol_blocks"][:n]]
    )
    chosen = np.arange(sizes.sum())
    still, no_bond = np.zeros(len(templates.xyz), np.bool_), np.tile([0, 1], (len(chosen), 1))
    xyz = posed(templates.xyz, templates.atom_start, chosen, no_bond, still, np.zeros(len(chosen)), 0.0, rng)
    columns = {
        "key": [f"{mol_id}::en{en_id}_{source['key'].partition('_')[2]}" for mol_id, en_id, source in rows],
        "mol_id": [mol_id for mol_id, *_ in rows],
        "en_id": [en_id for _, en_id, _ in rows],
        "n_conformers": sizes,
        "offset": np.cumsum(sizes) - sizes,
        "mol_blocks": lists(sizes, templates.render(chosen, xyz)),
    }
    write(
        folder,
        "chirality",
        0,
        1,
        [pa.table(columns, KINDS["chirality"].model.arrow_schema())],
        options.row_group,
    )
    return {"rows": len(rows), "conformers": int(sizes.sum()), "files": 1, "parents": len(isomers)}


def _biaryl(task):
    seed, (left, right) = task
    smiles = f"c1(-{left.replace('1', '2')}){right[2:]}"
    molecule = recipes.embedded(Chem.MolFromSmiles(smiles), np.random.default_rng(seed), plain=True)
    # A molecule of this size needs more steps than the sample's to relax.
    rdForceFieldHelpers.MMFFOptimizeMolecule(molecule, maxIters=300)
    molecule = Chem.RemoveHs(molecule)
    a, b, c, d = molecule.GetSubstructMatch(recipes.INTER_RING)
    cut = Chem.FragmentOnBonds(molecule, [molecule.GetBondBetweenAtoms(b, c).GetIdx()], addDummies=False)
    side = next(atoms for atoms in Chem.GetMolFrags(cut) if c in atoms)
    return (
        Chem.MolToMolBlock(molecule),
        (b, c),
        np.isin(range(molecule.GetNumAtoms()), side),
        rdMolTransforms.GetDihedralDeg(molecule.GetConformer(), a, b, c, d),
    )


def rotation(folder, options, rng):
    stated = PUBLISHED["rotation"]
    order = sorted(range(SHARDS), key=str)
    shards = np.repeat(
        order, [max(1, round(stated["rows_per_shard"][str(s)] * options.scale)) for s in order]
    )
    sizes = sizes_adding_up(
        round(stated["conformers"] * options.scale), np.full(len(shards), MAX_CONFORMERS), rng
    )
    offsets = np.concatenate([np.cumsum(sizes[shards == s]) - sizes[shards == s] for s in order])
    halves = [
        ring.format(linker + group) for ring, linker, group in itertools.product(RINGS, LINKERS, GROUPS)
    ]
    pairs = rng.choice(halves, (min(BIARYL_POOL, len(shards) // 20 + 1), 2))
    tasks = list(enumerate(pairs.tolist()))
    blocks, bonds, moves, starts = zip(*map_tasks(_biaryl, tasks, jobs=None), strict=True)
    if options.all_faulty:
        blocks = [block.replace("M  END", "") for block in blocks]
    templates, bonds, moves, starts = (
        Templates(blocks),
        np.array(bonds),
        np.concatenate(moves),
        np.array(starts),
    )

    def chunk(rows):
        chosen = np.repeat(rng.integers(len(blocks), size=len(rows)), sizes[rows])
        angles = rng.integers(144, size=len(chosen)) * 2.5 - 180
        xyz = posed(
            templates.xyz, templates.atom_start, chosen, bonds, moves, angles - starts[chosen], 0.02, rng
        )
        if options.half_torn:
            atoms = np.diff(templates.atom_start)[chosen]
            xyz[(np.cumsum(atoms) - atoms)[np.repeat(rows % 2 == 1, sizes[rows])]] += 3
        columns = {
            "key": [f"{r % 48}-R{r % 17}B{r % 5}G{r % 16}_{r % 37}-R1B0G3_0_{r}" for r in rows.tolist()],
            "shard": shards[rows],
            "n_conformers": sizes[rows] + options.all_faulty,
            "offset": offsets[rows],
            "mol_blocks": lists(sizes[rows], templates.render(chosen, xyz)),
            "torsion_deg": lists(sizes[rows], pa.array(angles, pa.float32())),
        }
        if options.all_faulty:
            columns["key"] = ["same"] * len(rows)
        return pa.table(columns, KINDS["rotation"].model.arrow_schema())

    for number, rows in enumerate(np.array_split(np.arange(len(shards)), options.files)):
        chunks = (chunk(rows[at : at + CHUNK_ROWS]) for at in range(0, len(rows), CHUNK_ROWS))
        write(folder, "rotation", number, options.files, chunks, options.row_group)
    per_shard = Counter(map(str, shards.tolist()))
    figures = {"rows": len(shards), "conformers": int(sizes.sum()), "files": options.files}
    return figures | {"blocks_with_hydrogen": 0, "rows_per_shard": per_shard}


def trajectories(folder, options, rng):
    stated = PUBLISHED["traj_frames"]["frames_per_molecule"]
    counts = {mol_type: max(2, round(frames * options.scale)) for mol_type, frames in stated.items()}
    frames, energies = [], []
    (folder / "rmd17").mkdir()
    for mol_type, count in counts.items():
        molecule, arrays = recipes.trajectory(mol_type, count, rng)
        # Over 100,000 frames, the recipe's energies would stray further from their level than real ones do.
        arrays["energies"] = RMD17_LEVELS[mol_type] + (arrays["energies"] - arrays["energies"].mean()) / 2
        np.savez(folder / "rmd17" / f"{mol_type}.npz", **arrays)
        template = Templates([Chem.MolToMolBlock(molecule)])
        blocks = template.render(np.zeros(count, np.int64), arrays["coords"].reshape(-1, 3))
        frames.append(
            pa.table(
                [[mol_type] * count, np.arange(count), blocks],
                schema=KINDS["traj_frames"].model.arrow_schema(),
            )
        )
        energies.append(
            pa.table(
                [[mol_type], [count], [arrays["energies"]]],
                schema=KINDS["traj_energies"].model.arrow_schema(),
            )
        )
    write(folder, "traj_frames", 0, 1, frames, options.row_group)
    write(folder, "traj_energies", 0, 1, [pa.concat_tables(energies)], options.row_group)
    common = {"conformers": sum(counts.values()), "files": 1, "frames_per_molecule": counts}
    return {
        "traj_frames": {"rows": sum(counts.values())} | common,
        "traj_energies": {"rows": len(counts)} | common,
    }


def plant(folder, options):
    """Spoil the last rows of the last file of `rotation`, and list what an audit must find."""
    paths = sorted((folder / "rotation").iterdir())
    table = pa.Table.from_batches(pq.ParquetFile(paths[-1]).iter_batches(1000))
    rows, total = table.slice(len(table) - 3).to_pylist(), sum(pq.read_metadata(p).num_rows for p in paths)
    rows[0]["offset"] += 1
    rows[1]["key"] = pq.read_table(paths[0], columns=["key"])["key"][0].as_py()
    rows[2]["mol_blocks"][-1] = overwritten(rows[2]["mol_blocks"][-1], 5, 20, "       nan")
    table = pa.concat_tables([table.slice(0, len(table) - 3), pa.Table.from_pylist(rows, table.schema)])
    pq.write_table(table, paths[-1], options.row_group or len(table))
    return {"rotation.offsets": total - 3, "rotation.key": total - 2, "rotation.molblocks": total - 1}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--smiles", type=Path, help="a CSV file with a `smiles` column of chiral molecules")
    parser.add_argument("--files", type=int, default=14, help="of rotation")
    parser.add_argument("--row-group", type=int, default=1000, help="rows; 0 makes each file one row group")
    parser.add_argument("--only-rotation", action="store_true")
    parser.add_argument("--plant", action="store_true", help="three faults in the last file")
    parser.add_argument("--all-faulty", action="store_true", help="every rotation row and block is wrong")
    parser.add_argument("--half-torn", action="store_true", help="every other rotation row has warnings")
    options = parser.parse_args(arguments)
    folder, rng = options.folder, np.random.default_rng(0)
    folder.mkdir(parents=True)
    figures = {"rotation": rotation(folder, options, rng)}
    if not options.only_rotation:
        figures |= {"chirality": chirality(folder, options, rng)} | trajectories(folder, options, rng)
    (folder / "card.toml").write_text(render_card(Card("benchmark", synthetic=True, figures=figures)))
    (folder / "planted.json").write_text(json.dumps(plant(folder, options) if options.plant else {}))


if __name__ == "__main__":
    from benchmarks.build_release import main as importable_main  # Workers must be able to import the tasks.

    importable_main()
