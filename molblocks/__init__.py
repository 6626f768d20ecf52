"""Parse MolBlocks into arrays, and compute geometry and stereochemistry from them.

Nothing here is part of the public API.
"""

__all__: list[str] = []
