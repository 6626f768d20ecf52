"""The checks whose rules are those of `schemas.Chirality`."""

from checks.columns import DUPLICATE, LENGTH_MISMATCH, NOT_RUNNING_SUM, model_check, schema_check

SCHEMA = schema_check("chirality")
KEY = model_check(
    "chirality.key",
    claim="Keys are unique, read `<mol_id>::en<en_id>_<stereo>`, and agree with `mol_id` and `en_id`.",
    errors={
        "malformed": "The key was built by other code, or edited.",
        "disagrees": "A column was changed or reordered without the keys.",
        "repeated-atom": "Two lists of centres were joined.",
        **DUPLICATE,
        "duplicate-pair": "Two stereoisomers of a parent were given one index.",
    },
)
LENGTHS = model_check(
    "chirality.lengths",
    claim="`n_conformers` is the length of `mol_blocks`, and of each declared column per conformer.",
    errors=LENGTH_MISMATCH,
)
OFFSETS = model_check(
    "chirality.offsets",
    claim="`offset` is the sum of `n_conformers` over all earlier rows.",
    errors=NOT_RUNNING_SUM,
)
