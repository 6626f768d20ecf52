from types import SimpleNamespace

import numpy as np
import pytest

from gce_eval import run as run_model
from tests.builders import evaluator_inputs as inputs
from tests.evaluator.command import gce_eval
from threedcs_common import progress

SHARDS = [0] * 4 + [10] * 4 + [2] * 4
FRAMES = 80
SHORT_WINDOWS = {"window": 30, "n_samples": 1, "window_scheme": "shared"}


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """On a slow machine, a step could last long enough to add a line to what a test reads."""
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 1e6)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A small release on disk with embeddings for each axis, and the same in memory."""
    root, rng = tmp_path_factory.mktemp("release"), np.random.default_rng(1)
    keys, counts, chirality = inputs.stereoisomers(rng, 40, width=8)
    columns = {
        "key": keys,
        "mol_id": [key.split("::")[0] for key in keys],
        "en_id": [key.split("::en")[1][0] for key in keys],
        "n_conformers": counts,
        "offset": np.cumsum(counts) - counts,
        "mol_blocks": [["never read"] * count for count in counts],
    }
    inputs.write_config(root, "chirality", columns)
    np.savez(root / "chirality.npz", chirality)

    mol_blocks, torsions, rotation = inputs.biaryls(rng, len(SHARDS), width=8)
    rotation_columns = inputs.rotation_columns([len(angles) for angles in torsions], SHARDS)
    rotation_columns |= {"mol_blocks": mol_blocks, "torsion_deg": torsions}
    inputs.write_config(root, "rotation", rotation_columns, row_group_size=5)
    np.save(root / "rotation.npy", rotation)

    traj, energies = {}, {}
    for name in ("rmd17_naphthalene", "rmd17_toluene"):
        traj[name], energies[name] = inputs.trajectory(rng, FRAMES, width=8)
    write_energies(root, energies)
    np.savez(root / "traj.npz", **traj)
    return SimpleNamespace(
        root=root,
        keys=keys,
        counts=counts,
        chirality=chirality,
        rotation=rotation,
        rotation_columns=rotation_columns,
        per_molecule=np.split(rotation, rotation_columns["n_conformers"].cumsum()[:-1]),
        traj=traj,
        energies=energies,
    )


def write_energies(root, energies):
    values = list(energies.values())
    columns = {"mol_type": list(energies), "n_frames": [len(some) for some in values], "energies": values}
    inputs.write_config(root, "traj_energies", columns)


def sparse_floats(data):
    """Embeddings of the trajectories that hold fractions, and differ in which of their columns are zero."""
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=(FRAMES, 32)).clip(0) for name in data.traj}


def usual_flags(data, task, output):
    """A later flag of the same name overrides these."""
    embeddings = data.root / ("rotation.npy" if task == "rotation" else f"{task}.npz")
    windows = ["--window", 40, "--n-samples", 2, "--legacy-traj-len", FRAMES] if task == "traj" else []
    return [
        "evaluate",
        task,
        "--dataset-dir",
        data.root,
        "--embeddings",
        embeddings,
        "--output-dir",
        output,
        "--overwrite",
        *windows,
    ]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(data, out):
    usual = {"tasks": ["rotation"], "resume": True}
    return lambda model, **options: run_model(model, data.root, out, **usual | options)


@pytest.fixture
def evaluate(data, out):
    return lambda task, *flags: gce_eval(*usual_flags(data, task, out), *flags)
