"""Return freed memory to the system."""

import pyarrow as pa


def release_unused_memory() -> None:
    """Arrow and NumPy each keep what they free, where the other cannot use it, so their peaks add up."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # This trims the C library's heap, which NumPy allocates from.
