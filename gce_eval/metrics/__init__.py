"""What each metric is, in NumPy. The loops that must be compiled are in `kernels`."""
