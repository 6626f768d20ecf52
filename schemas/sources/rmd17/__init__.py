"""The rMD17 files, with which the trajectories are compared."""
