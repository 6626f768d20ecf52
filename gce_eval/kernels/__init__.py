"""Compiled loops, kept where they beat NumPy and SciPy several times over."""
