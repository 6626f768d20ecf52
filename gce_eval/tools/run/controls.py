"""Built-in models that know nothing of handedness. They show what a score is worth without that knowledge."""

import hashlib

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from gce_eval.arrays import Array
from gce_eval.options import Model


def _random(molecules: list[Chem.Mol]) -> Array:
    """Return noise that is seeded by the coordinates, so that it does not depend on the batch or the job."""
    texts = (molecule.GetConformer().GetPositions().round(6).tobytes() for molecule in molecules)
    seeds = (int.from_bytes(hashlib.sha256(text).digest()[:8]) for text in texts)
    return np.array([np.random.default_rng(seed).standard_normal(64, np.float32) for seed in seeds])


def _pose(molecules: list[Chem.Mol]) -> Array:
    """Return the coordinates of the first atom."""
    return np.array([molecule.GetConformer().GetPositions()[0] for molecule in molecules])


def _shape(molecules: list[Chem.Mol]) -> Array:
    """Return the USR shape descriptor, which is built from distances and so cannot see a mirror image."""
    return np.array([rdMolDescriptors.GetUSR(molecule) for molecule in molecules])


CONTROLS: dict[str, Model] = {"random": _random, "pose": _pose, "shape": _shape}
