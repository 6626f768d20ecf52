"""The format of a remap, which says where each conformer of a baseline is in the next revision."""

import pyarrow as pa

FORMAT = 1
STATUSES = ("same", "changed", "added", "removed")
"""`same` means that the old embedding is still right, wherever it moves to."""
IDENTICAL = "identical"
"""The metadata entry that lists the configs which need no remapping, joined by commas."""
SCHEMA = pa.schema(
    {
        "config": pa.string(),
        "key": pa.string(),
        "conformer": pa.int64(),
        "old_index": pa.int64(),
        "new_index": pa.int64(),
        "status": pa.string(),
        "old_key": pa.string(),
        "old_conformer": pa.int64(),
    },
    metadata={"format": str(FORMAT)},
)
"""The indices are places in the flat order, and are null for a conformer that one side lacks.

Remaps of version 0.1.0 do not have `old_key` and `old_conformer`.
"""


def is_remap(schema: pa.Schema) -> bool:
    """Say whether a file is a remap. One with further columns is not, because data could hide in those."""
    has_metadata = {b"format", IDENTICAL.encode()} <= set(schema.metadata or ())
    return has_metadata and {"old_index", "new_index"} <= set(schema.names) <= set(SCHEMA.names)
