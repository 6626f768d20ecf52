"""What the controls and a sensible descriptor score under the default protocol, as a Markdown table.

    python -m benchmarks.evaluator_controls DATASET RMD17

DATASET has `chirality` and `rotation`. RMD17 is a folder of `rmd17_*.npz` files, whose first 1,000 frames
become the trajectories. Each scan is cut into ensembles of the published sizes, because noise scores higher
on few conformers. The last column flags a score on which noise beats a descriptor; `mirror_acc` is exempt,
since all of these models should score chance on it.
"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from rdkit import Chem
from scipy.spatial.distance import pdist

import gce_eval
from gce_eval import results
from gce_eval.arrays import mean_and_median
from tests.builders.evaluator_inputs import rotation_columns, write_config

FRAMES, ATOMS = 1000, 40
WINDOWS = {"window": 900, "n_samples": 3, "legacy_traj_len": FRAMES}


def inverse_distances(molecules):
    """Return 1/r for all pairs among the first 40 atoms, padded with zeros."""
    rows = [1 / pdist(molecule.GetConformer().GetPositions()[:ATOMS]) for molecule in molecules]
    return [np.pad(row, (0, ATOMS * (ATOMS - 1) // 2 - len(row))) for row in rows]


def wide_noise(molecules):
    """Return 1,024 random numbers for each conformer, as many as a large model gives."""
    seeds = (molecule.GetConformer().GetPositions().view(np.uint64) for molecule in molecules)
    return [np.random.default_rng(seed.ravel()).normal(size=1024) for seed in seeds]


MODELS = {
    "`random`": ("control:random", {}),
    "Wide noise": (wide_noise, {}),
    "`pose`": ("control:pose", {}),
    "`shape`": ("control:shape", {}),
    "1/r": (inverse_distances, {}),
    "`pose`, stored": ("control:pose", {"stored_pose": True}),
}


def write_ensembles(dataset, root):
    """Draw 20 ensembles from each scan, of 2 to 20 conformers and 6.5 on average."""
    rng, columns = np.random.default_rng(0), {"mol_blocks": [], "torsion_deg": []}
    for scan in pq.read_table(Path(dataset, "rotation")).to_pylist() * 20:
        chosen = np.sort(rng.permutation(scan["n_conformers"])[: 1 + rng.geometric(1 / 5.7)])
        columns["mol_blocks"].append([scan["mol_blocks"][at] for at in chosen])
        columns["torsion_deg"].append(np.float32(scan["torsion_deg"])[chosen])
    counts = [len(angles) for angles in columns["torsion_deg"]]
    write_config(root, "rotation", rotation_columns(counts, [0] * len(counts)) | columns)


def write_trajectories(rmd17, root):
    blocks, energies = [], {}
    for path in sorted(Path(rmd17).glob("rmd17_*.npz")):
        arrays, molecule = np.load(path), Chem.RWMol()
        for number in arrays["nuclear_charges"]:
            molecule.AddAtom(Chem.Atom(int(number)))
        molecule.AddConformer(Chem.Conformer(molecule.GetNumAtoms()))
        for xyz in arrays["coords"][:FRAMES]:
            molecule.GetConformer().SetPositions(xyz)
            blocks.append(Chem.MolToMolBlock(molecule))
        energies[path.stem] = arrays["energies"][:FRAMES]
    names, numbers = list(energies), np.tile(np.arange(FRAMES, dtype=np.int32), len(energies))
    frames = {"mol_type": np.repeat(names, FRAMES), "frame_idx": numbers, "mol_block": blocks}
    write_config(root, "traj_frames", frames)
    columns = {"mol_type": names, "n_frames": [FRAMES] * len(names), "energies": list(energies.values())}
    write_config(root, "traj_energies", columns)


def means(model, options, dataset):
    with tempfile.TemporaryDirectory() as folder:
        gce_eval.run(model, dataset, folder, extra_metrics=True, **WINDOWS, **options)
        return {
            label: mean_and_median(values)[0]
            for task in results.ROW_FILES
            for label, values in results.read(Path(folder, task)).metrics()
        }


def main(dataset, rmd17):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as root:
        shutil.copytree(Path(dataset, "chirality"), Path(root, "chirality"))
        write_ensembles(dataset, Path(root))
        write_trajectories(rmd17, Path(root))
        columns = [means(*model, root) for model in MODELS.values()]
    print("| Metric |", " | ".join(MODELS), "| |")
    for label in columns[0]:
        metric, row = results.metric_of(label), np.array([column.get(label, np.nan) for column in columns])
        merit = -row if metric.better == "lower" else row
        is_beaten = merit[:3].max() > merit[3:5].min() and label != "mirror_acc"
        verdict = "diagnostic" if metric.is_diagnostic else "NOISE WINS" * bool(is_beaten)
        print(f"| `{label}` |", " | ".join(f"{value:.3f}" for value in row), f"| {verdict} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
