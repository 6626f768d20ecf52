"""Compile the evaluator's kernels before the tests run, so that not each of their workers has to."""

import numpy as np

import gce_eval
from tests.builders import evaluator_inputs as inputs

if __name__ == "__main__":
    rng = np.random.default_rng(1)
    keys, counts, of_parents = inputs.stereoisomers(rng, 4, width=8)
    mol_blocks, torsions, of_scans = inputs.biaryls(rng, 4, width=8)
    of_frames, energies = inputs.trajectory(rng, 80, width=8)
    windows = {"window": 30, "n_samples": 1, "window_scheme": "shared"}
    for version in ("paper", "v2"):
        gce_eval.evaluate_chirality(of_parents, keys, counts, metric_version=version)
        gce_eval.evaluate_rotation(of_scans, mol_blocks, torsions, metric_version=version)
        gce_eval.evaluate_traj({"any": of_frames}, {"any": energies}, metric_version=version, **windows)
