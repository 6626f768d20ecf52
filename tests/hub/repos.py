"""Small repositories in the layout that `push_to_hub` writes."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from schemas.dataset import MOL_TYPES

REPO = "EscheWang/3dcs"
ENERGIES = "traj_energies/train-00000-of-00001.parquet"
FRAMES = [f"traj_frames/train-0000{number}-of-00002.parquet" for number in range(2)]


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def energies(dtype=np.float64, frames=50, seed=0):
    """Always declared float64, as in the legacy revision."""
    values = np.random.default_rng(seed).normal(-406_000, 6, (len(MOL_TYPES), frames))
    rows = list(values.astype(dtype).astype(np.float64))
    return pa.table({"mol_type": MOL_TYPES, "n_frames": [frames] * len(MOL_TYPES), "energies": rows})


def frames(mol_type):
    indices = pa.array(range(3), pa.int32())
    return pa.table({"mol_type": [mol_type] * 3, "frame_idx": indices, "mol_block": ["unread"] * 3})


def readme(folders, **more):
    """`folders` maps a config's name to its folder."""
    configs = [
        {"config_name": config, "data_files": [{"split": "train", "path": f"{folder}/train-*"}]}
        for config, folder in folders.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': configs, **more})}---\n".encode()


def release(dtype=np.float64):
    return {
        "README.md": readme({"traj_energies": "traj_energies", "traj_frames": "traj_frames"}),
        ENERGIES: parquet(energies(dtype)),
        **{name: parquet(frames(mol_type)) for name, mol_type in zip(FRAMES, MOL_TYPES, strict=False)},
    }


def mirror(files, config):
    own = {name.replace(config, "data"): data for name, data in files.items() if name.startswith(config)}
    return {"README.md": readme({"default": "data"}), **own}
