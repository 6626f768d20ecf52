"""64-bit signatures for telling structures apart inside kernels. Not cryptographic."""

from typing import Any

import numpy as np

from molblocks.jit import inlined

SEED = np.uint64(0x243F6A8885A308D3)


@inlined
def mix(state: Any, value: Any) -> np.uint64:
    """Fold an integer into a signature. Each step is a bijection, so one changed value always shows."""
    product = (np.uint64(state) ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(29))
