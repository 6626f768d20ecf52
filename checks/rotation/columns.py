"""The checks whose rules are those of `schemas.Rotation`."""

from checks.columns import DUPLICATE, LENGTH_MISMATCH, NOT_RUNNING_SUM, SPLIT_RUN, model_check, schema_check

SCHEMA = schema_check("rotation")
KEY = model_check(
    "rotation.key",
    claim="Keys are unique and not blank.",
    errors={**DUPLICATE, "blank": "A missing name was filled with an empty one."},
    warnings={"unusual": "The key was built by other code, or edited."},
)
LENGTHS = model_check(
    "rotation.lengths",
    claim="`n_conformers` is the length of `mol_blocks`, `torsion_deg` and declared columns per conformer.",
    errors=LENGTH_MISMATCH,
)
SHARDS = model_check(
    "rotation.shards",
    claim="Each shard is one run of rows; the shards may come in any order.",
    errors=SPLIT_RUN,
)
OFFSETS = model_check(
    "rotation.offsets",
    claim="`offset` is the sum of `n_conformers` over the earlier rows of the same shard, across files.",
    errors={**NOT_RUNNING_SUM, "global-offsets": "The offsets were computed again over the whole config."},
)
