"""Defects that tests and the fault campaign plant in the sample. Each draws its row and details at random."""

import numpy as np

from checks.sample import Planted
from checks.sample.draft import SEED
from checks.sample.faults import SAMPLE_FAULTS
from tests.faults import chemistry, files, geometry, tables
from tests.faults.fault import FAULTS, fault

__all__ = ["FAULTS", "chemistry", "files", "geometry", "plant", "tables"]

for _name, (_check, _plant) in SAMPLE_FAULTS.items():
    fault(_name, _check, also=["traj_energies.rmd17"] if "energies" in _name else [])(_plant)


def plant(draft, name, seed=SEED):
    found = FAULTS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    return Planted(name, found.check, found.plant(draft, found.config, rng))
