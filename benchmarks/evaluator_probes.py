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
from gce_eval.tools.run.probes import PROBES
from tests.evaluator.models import cip_labels, methylenes, places

WIDTH = 64
QUICK = {"unsup_kmax": 2, "window": 30, "n_samples": 1, "window_scheme": "shared"}
QUICK |= {"allow": ["constant-vectors"]}  # Some of the models see only stereocentres.


class Network(torch.nn.Module):
    """One round of messages over interatomic distances.

    It can also be shown `coordinates`, RDKit's chiral `tags`, or a signed volume at each atom. That is the
    volume of its first three `numbered bonds`, of its `ranked bonds`, which ignores the order of atoms, or of
    its wider `shells` of neighbours, which also changes with the conformation.
    """

    def __init__(self, dtype, sees="distances", dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.elements, self.filters = torch.nn.Embedding(119, WIDTH), torch.nn.Linear(16, WIDTH)
        self.extra, self.sees, self.dtype = torch.nn.Linear(3, WIDTH), sees, dtype
        layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.SiLU(), torch.nn.Dropout(dropout)
        self.head = torch.nn.Sequential(*layers, torch.nn.Linear(WIDTH, WIDTH))
        self.rounds = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(5))
        self.tags = torch.nn.Embedding(16, WIDTH)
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
        if self.sees == "tags":
            tags = [torch.tensor([int(atom.GetChiralTag()) for atom in one.GetAtoms()]) for one in molecules]
            atoms = atoms + self.tags(pad_sequence(tags, batch_first=True))
        if self.sees == "numbered bonds":
            volumes = pad_sequence([bond_volumes(one) for one in molecules], batch_first=True).to(self.dtype)
            atoms = atoms + self.extra(volumes[..., None].expand_as(xyz))
        if self.sees == "ranked bonds":
            volumes = pad_sequence([self.ranked_volumes(one) for one in molecules], batch_first=True)
            atoms = atoms + volumes.to(self.dtype)
        if self.sees == "shells":
            axes = torch.einsum("bijc,bijr->birc", bonds.float(), shells[..., 2:7:2])
            atoms = atoms + self.extra(torch.linalg.det(axes).tanh()[..., None].expand_as(xyz).to(self.dtype))
        if self.sees == "coordinates":
            atoms = atoms + self.extra(xyz)
        return (self.head(atoms) * is_atom).sum(dim=1) / is_atom.sum(dim=1)

    def ranked_volumes(self, molecule):
        """Return the signed volume of each atom's neighbours, times the sign of a learnable ranking of them.

        Messages along the bonds give each atom a rank in each channel. Swapping two neighbours changes the
        sign of both the volume and the ranking, so their product ignores the order of atoms.
        """
        bonded = torch.tensor(Chem.GetAdjacencyMatrix(molecule), dtype=torch.float64)
        states = self.elements(torch.tensor([atom.GetAtomicNum() for atom in molecule.GetAtoms()])).double()
        for layer in self.rounds:
            states = states + bonded @ torch.tanh(states @ layer.weight.double())
        xyz = torch.tensor(molecule.GetConformer().GetPositions())
        is_bond, ends = bonded.topk(4)
        # An atom with three bonds is itself the fourth corner, and ranks below all others.
        corners = (xyz[ends] - xyz[:, None]) * is_bond[..., None]
        ranks, (i, j) = torch.where(is_bond[..., None] > 0, states[ends], -1e6), torch.triu_indices(4, 4, 1)
        signs = torch.tanh(1e3 * (ranks[:, i] - ranks[:, j])).prod(dim=1)
        return signs * torch.linalg.det(corners[:, 1:] - corners[:, :1])[:, None]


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
    yield from {"place in the batch": places, "CH2 volumes": methylenes, "CIP labels": cip_labels}.items()
    for dtype in (torch.float32, torch.bfloat16):
        for sees in ("distances", "tags", "numbered bonds", "ranked bonds", "shells", "coordinates"):
            yield f"{sees}, {dtype}", Network(dtype, sees)
        yield f"dropout, {dtype}", Network(dtype, dropout=0.1)


def main(dataset, *tasks):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for task in tasks or ("chirality", "rotation"):
        print(f"{task:<32}", *(f"{name:>10}" for name in ("rounding", *PROBES, "mirror_acc")))
        for name, model in models():
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                scores = gce_eval.run(model, dataset, folder, tasks=[task], batch_size=32, **QUICK)
                config = json.loads(Path(folder, task, "config.json").read_text())
            probes = config["probes"]
            distances = np.array([probes[name] for name in ("rounding", *PROBES)])
            shares = " ".join(f"{share:10.2g}" for share in distances / probes["between_conformers"])
            accuracy = scores[task].summary.to_pylist()[0].get("mirror_acc_mean", np.nan)
            print(
                f"{name:<32} {shares} {accuracy:10.3f}", *(warning["code"] for warning in config["warnings"])
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
