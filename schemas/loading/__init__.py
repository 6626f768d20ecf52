"""Decode a release's files into rows, in bounded memory, for the loaders and for the audit."""
