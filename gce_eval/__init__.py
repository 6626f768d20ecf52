"""Score molecular embeddings on the geometry, chirality and energy axes of 3DCS."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that --help waits for neither pandera nor RDKit.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
