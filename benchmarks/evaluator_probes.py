"""The probe distances and `mirror_acc` of RDKit descriptors and small PyTorch networks.

    python -m benchmarks.evaluator_probes DATASET [chirality] [rotation] [traj]

PyTorch must be installed; it is no dependency of the project. Each distance is printed as a share of the
distance between conformers of one molecule.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors as descriptors
from torch.nn.utils.rnn import pad_sequence

import gce_eval

WIDTH = 64
QUICK = {"unsup_kmax": 2, "window": 30, "n_samples": 1, "window_scheme": "shared"}


class Network(torch.nn.Module):
    """One round of messages over interatomic distances.

    It can also be shown `coordinates`, the signed volume of each atom's `bonds`, or that of its wider
    `shells` of neighbours, which also changes with the conformation.
    """

    def __init__(self, dtype, sees="distances", dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.elements, self.filters = torch.nn.Embedding(119, WIDTH), torch.nn.Linear(16, WIDTH)
        self.extra, self.sees, self.dtype = torch.nn.Linear(3, WIDTH), sees, dtype
        layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.SiLU(), torch.nn.Dropout(dropout)
        self.head = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTH, WIDTH))
        self.to(dtype)

    def forward(self, molecules):
        xyz = [torch.tensor(one.GetConformer().GetPositions(), dtype=self.dtype) for one in molecules]
        numbers = [torch.tensor([atom.GetAtomicNum() for atom in one.GetAtoms()]) for one in molecules]
        xyz, numbers = pad_sequence(xyz, batch_first=True), pad_sequence(numbers, batch_first=True)
        is_atom, bonds = numbers[..., None] > 0, xyz[:, :, None] - xyz[:, None]
        shells = torch.exp(-((bonds.norm(dim=-1, keepdim=True) - torch.linspace(0, 8, 16)) ** 2))
        shells, atoms = shells * is_atom[:, None], self.elements(numbers)
        messages = self.filters(shells.to(self.dtype)) * (atoms * is_atom)[:, None]
        atoms = atoms + messages.sum(dim=2) / 4
        if self.sees == "bonds":
            volumes = pad_sequence([bond_volumes(one) for one in molecules], batch_first=True).to(self.dtype)
            atoms = atoms + self.extra(volumes[..., None].expand_as(xyz))
        if self.sees == "shells":
            axes = torch.einsum("bijc,bijr->birc", bonds.float(), shells[..., 2:7:2])
            atoms = atoms + self.extra(torch.linalg.det(axes).tanh()[..., None].expand_as(xyz).to(self.dtype))
        if self.sees == "coordinates":
            atoms = atoms + self.extra(xyz)
        return (self.head(atoms) * is_atom).sum(dim=1) / is_atom.sum(dim=1)


def bond_volumes(molecule):
    """Return the signed volume of each atom's first three bonds, or 0 if it has fewer."""
    xyz, volumes = molecule.GetConformer().GetPositions(), torch.zeros(molecule.GetNumAtoms())
    for at, atom in enumerate(molecule.GetAtoms()):
        if len(neighbours := [one.GetIdx() for one in atom.GetNeighbors()]) >= 3:
            volumes[at] = np.linalg.det(xyz[neighbours[:3]] - xyz[at])
    return volumes


def described_by(function, change=lambda rows: rows):
    def model(molecules):
        for molecule in molecules:
            Chem.SanitizeMol(molecule)
        return change(np.nan_to_num([function(molecule) for molecule in molecules]))

    return model


def models():
    rng = np.random.default_rng(0)
    for name in ("GetUSR", "GetUSRCAT", "CalcWHIM", "CalcAUTOCORR3D", "CalcRDF"):
        yield name, described_by(getattr(descriptors, name))
    yield "USR, noise of 1e-3", described_by(descriptors.GetUSR, lambda rows: rng.normal(rows, 1e-3))
    yield "USR, dropout", described_by(descriptors.GetUSR, lambda rows: rows * (rng.random(rows.shape) > 0.1))
    yield "control:pose", "control:pose"
    for dtype in (torch.float32, torch.bfloat16):
        for sees in ("distances", "bonds", "shells", "coordinates"):
            yield f"{sees}, {dtype}", Network(dtype, sees)
        yield f"dropout, {dtype}", Network(dtype, dropout=0.1)


def main(dataset, *tasks):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for task in tasks or ("chirality", "rotation"):
        print(f"{task:<28}  rounding  repeated    turned  mirrored  mirror_acc")
        for name, model in models():
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                scores = gce_eval.run(model, dataset, folder, tasks=[task], batch_size=32, **QUICK)
                config = json.loads(Path(folder, task, "config.json").read_text())
            probes = config["probes"]
            distances = (probes[name] for name in ("rounding", "repeated", "turned", "mirrored"))
            shares = "".join(f"{distance / probes['between_conformers']:10.2g}" for distance in distances)
            accuracy = scores[task].summary.to_pylist()[0].get("mirror_acc_mean", np.nan)
            print(f"{name:<28}{shares}{accuracy:12.3f}", *(warning["code"] for warning in config["warnings"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
