"""MolBlock text to arrays, and the geometry and stereochemistry computed from them.

Internal: nothing here is part of the public API.
"""

__all__: list[str] = []
