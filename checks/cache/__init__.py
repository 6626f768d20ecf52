"""Find copies of traj_energies on this machine, and remove the float32 ones that can be fetched again."""
