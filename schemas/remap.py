"""The remap file: where each conformer of a baseline is in the next revision."""

import pyarrow as pa

FORMAT = 1
STATUSES = ("same", "changed", "added", "removed")
"""`same` means that the old embedding is still right, wherever it moves to."""
IDENTICAL = "identical"
"""In the metadata: the configs that were compared and have no rows here, joined by commas."""
SCHEMA = pa.schema(
    {
        "config": pa.string(),
        "key": pa.string(),
        "conformer": pa.int64(),
        "old_index": pa.int64(),
        "new_index": pa.int64(),
        "status": pa.string(),
    },
    metadata={"format": str(FORMAT)},
)
"""The indices are places in the flat order: null for a conformer that one side lacks."""
