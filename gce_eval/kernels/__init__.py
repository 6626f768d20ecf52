"""Loops that numba compiles. Code belongs here only if it beats NumPy and SciPy several times over."""
