"""Releases, MolBlocks and embeddings made for the tests and the benchmarks."""
